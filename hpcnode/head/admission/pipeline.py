"""The checks that every job passes, at submission and at each later change.

In order: the default template for a job that names none, the submission filters, permission
to use the template, its defaults, and its limits. A `CheckedJob` goes in, and an `AdmittedJob`
comes out. Nothing here changes the state.
"""

from contextlib import suppress
from functools import partial

from msgspec import structs

from hpcnode.head.admission import node_limits, submission
from hpcnode.head.admission.offloading import run_check
from hpcnode.head.events.jobs import AdmittedJob
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Caller, may_pass_time_limit
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import check_not_suspended
from hpcnode.head.state.parts.notifications import media_of
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import apps, selection, templates
from hpcnode.head.views.federation import far_apps
from hpcnode.model.checks import templates as rules
from hpcnode.model.checks.checked import CheckedJob, check_new
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.errors import NotPermitted, Refused
from hpcnode.model.execution import local_names
from hpcnode.model.settings.sites import ANY, LOCAL
from hpcnode.model.specs import ORDERING_TERMS, PROGRESS_TERMS, JobSpec
from hpcnode.model.states import Priority, State
from hpcnode.model.terms import changed_terms, terms_of
from hpcnode.model.text import quoted
from hpcnode.model.who import JobNames, names_of

FORECAST = "forecast"  # the action of a job that is only tried out; a filter might count it


def needs_admission(caller: Caller, record: JobRecord, terms: JobSpec) -> bool:
    """Whether these new terms of a submitted job must pass the checks."""
    free = PROGRESS_TERMS
    if caller.is_staff:
        free = free | ({"priority"} if caller.owns(record) else ORDERING_TERMS)
    return not changed_terms(record.spec, terms) <= free


async def admit(
    head: Head,
    caller: Caller,
    checked: CheckedJob,
    existing: JobRecord | None = None,
    action: str = "submit",
) -> AdmittedJob:
    """The job as it may be queued. `action` is what the filter is told."""
    asked, remarks = checked.spec, list[str]()
    _check_notify(head.state, asked, existing)
    if asked.immediate:
        if not caller.admin:
            raise NotPermitted("Only administrators may run a command at once on the nodes.")
        await _check_app_rules(head, asked, caller.name, caller.groups, caller.is_guest)
        return AdmittedJob(checked)  # It joins no queue, and must work when the filter does not.
    owner = existing.owner if existing else caller.name
    # An administrator must be able to clear a node. The suspension then holds the job.
    is_moved = action == "requeue" and caller.admin and caller.name != owner
    if action != "modify" and not is_moved:
        check_not_suspended(head.state.access, owner)
    is_guest = existing.is_guest if existing else caller.is_guest
    spec = asked if is_guest else _directed(head.state, asked)
    submitted = existing if existing and existing.submitted_at is not None else None
    fixed = None
    if submitted and (action == "add" or submitted.state is State.RUNNING):
        fixed = submitted.spec
    is_shared = head.state.params.share_nodes and not submitted
    if head.state.params.submission_filter and action != FORECAST:
        with_defaults = partial(_as_filters_see_it, fixed, checked.stored, is_shared)
        job_id = existing.id if existing else 0
        spec, remarks = await submission.filtered(head, spec, job_id, owner, action, with_defaults)
    spec, unlimited = _with_imposed(caller, existing, asked, spec)
    user = caller
    if existing and not caller.owns(existing):
        user = await callers.owner_of(existing, head.state.config)
    template = templates.in_force(head.state, spec.template)
    if template is not rules.DEFAULT:
        _check_permission(template, owner, user.groups)
    if submitted and spec.priority and (caller.admin or _keeps_priority(submitted.spec, spec)):
        unlimited.add("priority")
    template = _without_limits(template, unlimited)
    if is_shared:
        spec = _shared_by_default(template, spec)
    before = existing.spec if existing else None
    checked = await run_check(
        head, spec.tasks, partial(_under_template, template, checked, spec, before, fixed)
    )
    spec = checked.spec
    if template is not rules.DEFAULT:
        rules.check_release_time(template, spec, head.state.params.node_release_timeout)
        needs = await run_check(head, spec.tasks, partial(node_limits.requirements_in, spec))
        node_limits.check(head.state, template, spec, needs, user)
    groups = tuple(sorted(user.groups))
    if spec.project and not (
        submitted and action != "requeue" and submitted.spec.project == spec.project
    ):
        _check_member(head.state, spec.project, owner, names_of(owner, groups, "", is_guest))
    if spec.immediate:
        raise Refused("A filter or template made the job immediate.", "Tell an administrator.")
    if not (caller.admin or "priority" in unlimited) and spec.priority == asked.priority:
        _check_urgency(template, spec.priority)
    remarks += _find_app(head.state, spec, is_guest)
    await _check_app_rules(head, spec, owner, user.groups, is_guest)
    if spec.site == head.state.site_name:  # so that the core has one spelling to know
        checked = checked.amended(structs.replace(spec, site=LOCAL))
    return AdmittedJob(checked, tuple(remarks), groups)


async def admit_tasks(head: Head, caller: Caller, job: JobEntry, added: CheckedJob) -> AdmittedJob:
    """Tasks for a submitted job, and its terms, as they may be queued."""
    record = job.record
    # Required nodes may take the job past its maximum, so then all its tasks count together.
    has_required_nodes = any(task.required_nodes for task in added.new_tasks) or any(
        requirement.required_nodes for requirement in job.requirements
    )
    is_limited = bool(templates.in_force(head.state, record.spec.template).limits)
    if not (head.state.params.submission_filter or (has_required_nodes and is_limited)):
        # The old tasks have passed. They matter only where one of them meets a minimum size.
        with suppress(Refused):
            return await admit(head, caller, added, record, "add")
    return await admit(head, caller, added.after_stored(selection.task_specs(job)), record, "add")


async def admit_guest(head: Head, caller: Caller, spec: JobSpec) -> AdmittedJob:
    """Another site's job, once the terms agreed with that site have been laid on it."""
    # A guest is no administrator. If it still has a high priority, `max_priority` allows that.
    is_urgent = spec.priority is not None and spec.priority.rank > Priority.NORMAL.rank
    asked = structs.replace(spec, priority=None) if is_urgent else spec
    admitted = await admit(
        head, caller, await run_check(head, asked.tasks, partial(check_new, asked))
    )
    if not is_urgent or admitted.spec.priority is not None:
        return admitted
    urgent = admitted.checked.amended(structs.replace(admitted.spec, priority=spec.priority))
    rules.check_limits(templates.in_force(head.state, urgent.spec.template), urgent.spec)
    return AdmittedJob(urgent, admitted.remarks)


def _as_filters_see_it(
    fixed: JobSpec | None, stored: int, is_shared: bool, template: Template, spec: JobSpec
) -> JobSpec:
    """A size that is left open stays so, since a filter would take a bound for a wish."""
    if is_shared:
        spec = _shared_by_default(template, spec)
    if template is rules.DEFAULT:
        return spec
    return _completed(_without_limits(template, set(rules.SIZES)), spec, fixed, stored)


def _shared_by_default(template: Template, spec: JobSpec) -> JobSpec:
    """Unless the job or its template has a word on it."""
    is_decided = spec.exclusive is not None or template.defaults.exclusive is not None
    if is_decided or "exclusive" in template.limits:
        return spec
    return structs.replace(spec, exclusive=False)


def _keeps_priority(old: JobSpec, new: JobSpec) -> bool:
    """A priority that an administrator gave the job stays with it, but only in its template."""
    is_same_template = templates.key_of(new.template) == templates.key_of(old.template)
    return new.priority == old.priority and is_same_template


def _with_imposed(
    caller: Caller, record: JobRecord | None, asked: JobSpec, filtered: JobSpec
) -> tuple[JobSpec, set[str]]:
    """A filter cannot change what was imposed. Also returns the terms that pass the template."""
    if record is None or not (record.imposed or caller.is_staff):
        return filtered, set()
    changed = changed_terms(record.spec, asked)
    imposed = set(record.imposed or ()) - changed
    if caller.is_staff and not caller.owns(record):
        imposed |= changed & ORDERING_TERMS
    if may_pass_time_limit(caller, record):
        imposed |= changed & {"runtime"}
    spec = structs.replace(filtered, **{name: getattr(asked, name) for name in imposed})
    is_same_template = templates.key_of(spec.template) == templates.key_of(record.spec.template)
    return spec, imposed if is_same_template or caller.admin else set()


def _without_limits(template: Template, terms: set[str]) -> Template:
    if terms.isdisjoint(template.limits):
        return template
    others = {name: limit for name, limit in template.limits.items() if name not in terms}
    return structs.replace(template, limits=others)


def _under_template(
    template: Template,
    asked: CheckedJob,
    filtered: JobSpec,
    before: JobSpec | None,
    fixed: JobSpec | None,
) -> CheckedJob:
    """The job with the template's defaults, within its limits. `before` is its stored terms."""
    if template is rules.DEFAULT:
        spec = structs.replace(filtered, template=template.name) if filtered.template else filtered
        spec = spec.with_its_defaults()
    else:
        spec = _completed(template, filtered, fixed, asked.stored)
    # A default may not go with what the user gave, such as retries with --no-rerunnable.
    checked = asked.amended(local_names.marked(asked.spec, spec, before))
    if template is not rules.DEFAULT:
        rules.check_limits(template, checked.spec)
    return checked


async def _check_app_rules(
    head: Head, spec: JobSpec, owner: str, groups: frozenset[str], is_guest: bool
) -> None:
    check = partial(apps.check_job, head.state.config, spec, owner, groups, is_guest)
    await run_check(head, spec.tasks, check)


def _directed(state: HeadState, spec: JobSpec) -> JobSpec:
    """A job that names no site goes to one that has its application, if home does not."""
    if spec.site or not spec.app or not far_apps.is_only_elsewhere(state, spec.app):
        return spec
    has_default = templates.in_force(state, spec.template).defaults.site
    return spec if has_default else structs.replace(spec, site=ANY)


def _find_app(state: HeadState, spec: JobSpec, is_guest: bool) -> list[str]:
    """Refuse an application that is nowhere within the job's reach. Returns remarks."""
    if not spec.app:
        return []
    if is_guest:
        apps.find(state.config, spec.app)  # It is passed on to no third site.
        return []
    return far_apps.check_job(state, spec)


def _check_notify(state: HeadState, asked: JobSpec, existing: JobRecord | None) -> None:
    """A job that was submitted with it can still be changed when notifications are off."""
    if asked.notify and not media_of(state.config.notify):
        is_submitted = existing is not None and existing.submitted_at is not None
        if not (existing and is_submitted and existing.spec.notify == asked.notify):
            raise Refused(
                "This cluster sends no notifications.",
                "Leave out --notify, or ask an administrator to set up [notify].",
            )


def _check_member(state: HeadState, name: str, owner: str, names: JobNames) -> None:
    project = state.config.projects.get(name)
    if project and project.members is not None and not project.members.matches(names):
        raise NotPermitted(
            f"{owner} is not a member of the project {quoted(name)}, and so may not charge it.",
            "Name another with --project, or ask an administrator.",
        )


def _check_permission(template: Template, owner: str, groups: frozenset[str]) -> None:
    if not rules.allows(template, owner, groups, Permission.SUBMIT):
        raise NotPermitted(
            f"{owner} may not submit with the template {quoted(template.name)}, which "
            f"{rules.rule_against(template, owner, groups)}.",
            "Name another with --template, or ask an administrator for permission.",
        )


def _completed(template: Template, spec: JobSpec, fixed: JobSpec | None, stored: int) -> JobSpec:
    """With the defaults filled in. Given `fixed` terms, only what is being changed takes them."""
    filled = structs.replace(rules.apply_defaults(template, spec), template=template.name)
    filled = filled.with_its_defaults()
    if fixed is None:
        return filled
    untouched = terms_of(JobSpec).keys() - changed_terms(fixed, spec)
    tasks = [*spec.tasks[:stored], *filled.tasks[stored:]]
    return structs.replace(filled, tasks=tasks, **{name: getattr(spec, name) for name in untouched})


def _check_urgency(template: Template, priority: Priority | None) -> None:
    """The top two priorities need an administrator's word, which a template can give."""
    if priority is None or priority.rank <= Priority.NORMAL.rank:
        return
    limit = template.limits.get("priority")
    is_bounded = limit is not None and (limit.max is not None or bool(limit.allowed))
    if not is_bounded and priority != template.defaults.priority:
        raise NotPermitted(f"Priority {priority} is for administrators.", "Use Normal or lower.")
