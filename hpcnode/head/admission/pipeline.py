"""The checks that every job passes, at submission and at each later change.

In order: the default template for a job that names none, the submission filter, permission to
use the template, its defaults, and its limits. The handler then queues the job.
"""

from typing import TYPE_CHECKING

from msgspec import structs

from hpcnode.head.admission import apps, filters, node_limits, templates
from hpcnode.head.runtime import callers
from hpcnode.head.state.callers import Caller
from hpcnode.head.state.entities import Job
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import far_apps
from hpcnode.model import local_names
from hpcnode.model.checks import templates as rules
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.checks.validation import check_job, check_job_terms, check_task
from hpcnode.model.errors import NotPermitted, Refused
from hpcnode.model.settings.sites import ANY
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Priority, State
from hpcnode.model.terms import terms_of
from hpcnode.model.text import quoted

if TYPE_CHECKING:
    from hpcnode.head.runtime.service import Head

PROGRESS = frozenset({"progress", "progress_message"})


def whole_spec(job: Job) -> JobSpec:
    return structs.replace(job.record.spec, tasks=[task.spec for task in job.tasks])


def changed_terms(old: JobSpec, new: JobSpec) -> set[str]:
    return {name for name in terms_of(JobSpec) if getattr(old, name) != getattr(new, name)}


def needs_admission(caller: Caller, record: JobRecord, terms: JobSpec) -> bool:
    """Whether these new terms of a submitted job must pass the checks."""
    free = PROGRESS | {"priority"} if caller.admin else PROGRESS
    return not changed_terms(record.spec, terms) <= free


async def admit(
    head: "Head",
    caller: Caller,
    spec: JobSpec,
    existing: JobRecord | None = None,
    *,
    action: str = "submit",
    remarks: list[str] | None = None,
) -> JobSpec:
    """The job as it may be queued. `spec` holds all its tasks, old and new.

    What a filter says of a job that it accepts is added to `remarks`.
    """
    if existing and existing.submitted_at is not None and existing.spec.app == spec.app:
        check_job_terms(spec)  # Its tasks have passed before.
    else:
        check_job(spec)
    return await _judge(head, caller, spec, existing, action, remarks)


async def admit_tasks(
    head: "Head", caller: Caller, job: Job, added: list[TaskSpec], remarks: list[str]
) -> JobSpec:
    """The terms of a submitted job, with the added tasks alone, as they may be queued."""
    record, spec = job.record, None
    # Required nodes may take the job past its maximum, so then all its tasks count together.
    has_required_nodes = any(task.required_nodes for task in added) or any(
        requirement.required_nodes for requirement in job.requirements
    )
    is_limited = bool(templates.in_force(head.state, record.spec.template).limits)
    if not (head.state.params.submission_filter or (has_required_nodes and is_limited)):
        # The old tasks have passed. They matter only where one of them meets a minimum size.
        try:
            alone = structs.replace(record.spec, tasks=added)
            spec = await _judge(head, caller, alone, record, "add", remarks, len(added))
        except Refused:
            pass
    if spec is None:
        whole = whole_spec(job)
        whole.tasks += added
        spec = await _judge(head, caller, whole, record, "add", remarks, len(added))
    return structs.replace(spec, tasks=spec.tasks[-len(added) :])


async def _judge(
    head: "Head",
    caller: Caller,
    asked: JobSpec,
    existing: JobRecord | None,
    action: str,
    remarks: list[str] | None,
    new_tasks: int = 0,
) -> JobSpec:
    if asked.immediate:
        if not caller.admin:
            raise NotPermitted("Only administrators may run a command at once on the nodes.")
        apps.check_job(head.state.config, asked, caller.name, caller.groups)
        return asked  # It joins no queue, and must work when the filter does not.
    owner = existing.owner if existing else caller.name
    submitted = existing if existing and existing.submitted_at is not None else None
    is_guest = existing.is_guest if existing else caller.is_guest
    spec = asked if is_guest else _directed(head.state, asked)
    if head.state.params.submission_filter:
        spec = await _filtered(head, spec, existing.id if existing else 0, owner, action, remarks)
    user = caller
    if existing and not caller.owns(existing):
        user = await callers.owner_of(existing, "")
    groups = user.groups
    template = templates.in_force(head.state, spec.template)
    # A priority that an administrator gave the job stays with it, but only in its template.
    is_settled = (
        submitted is not None
        and spec.priority == submitted.spec.priority
        and templates.key_of(spec.template) == templates.key_of(submitted.spec.template)
    )
    if template is rules.DEFAULT:
        spec = structs.replace(spec, template=template.name) if spec.template else spec
        spec = spec.with_its_defaults()
    else:
        _check_permission(template, owner, groups)
        if submitted and spec.priority and (is_settled or caller.admin):
            others = {name: limit for name, limit in template.limits.items() if name != "priority"}
            template = structs.replace(template, limits=others)
        is_fixed = submitted and (action == "add" or submitted.state is State.RUNNING)
        spec = _completed(template, spec, submitted if is_fixed else None, new_tasks)
        rules.check_limits(template, spec)
        rules.check_release_time(template, spec, head.state.params.node_release_timeout)
        node_limits.check(head.state, template, spec, user)
    if spec.immediate:
        raise Refused("A filter or template made the job immediate.", "Tell an administrator.")
    if not (caller.admin or is_settled) and spec.priority == asked.priority:
        _check_urgency(template, spec.priority)
    _check_app(head.state, spec, is_guest, remarks)
    apps.check_job(head.state.config, spec, owner, groups)
    return local_names.marked(asked, spec, existing.spec if existing else None)


def _directed(state: HeadState, spec: JobSpec) -> JobSpec:
    """A job that names no site goes to one that has its application, if home does not."""
    if spec.site or not spec.app or not far_apps.is_only_elsewhere(state, spec.app):
        return spec
    has_default = templates.in_force(state, spec.template).defaults.site
    return spec if has_default else structs.replace(spec, site=ANY)


def _check_app(state: HeadState, spec: JobSpec, is_guest: bool, remarks: list[str] | None) -> None:
    if spec.app and is_guest:
        apps.find(state.config, spec.app)  # It is passed on to no third site.
    elif spec.app:
        said = far_apps.check_job(state, spec)
        if remarks is not None:
            remarks += said


async def _filtered(
    head: "Head", spec: JobSpec, job_id: int, owner: str, action: str, remarks: list[str] | None
) -> JobSpec:
    params = head.state.params
    answer = await filters.ask(
        head,
        filters.Question(
            params.submission_filter, params.submission_filter_timeout, action, spec, job_id, owner
        ),
    )
    if answer.code is None:
        raise Refused(
            f"The submission filter failed, so the job is rejected. {answer.said}".strip(),
            "Tell an administrator.",
        )
    if answer.code not in (0, filters.REWRITTEN):
        said = answer.said or f"It gave exit code {answer.code}, and no reason."
        raise Refused(f"The submission filter rejected the job: {said}")
    if answer.said and remarks is not None:
        remarks.append(f"The submission filter says: {answer.said}")
    if answer.terms is None:
        return spec
    spec = structs.replace(answer.terms, tasks=spec.tasks, secret=spec.secret)
    if not spec.app:
        for task in spec.tasks:
            check_task(task)
    return spec


def _check_permission(template: Template, owner: str, groups: frozenset[str]) -> None:
    if not rules.allows(template, owner, groups, Permission.SUBMIT):
        raise NotPermitted(
            f"{owner} may not submit with the template {quoted(template.name)}.",
            "Name another with --template, or ask an administrator for permission.",
        )


def _completed(
    template: Template, spec: JobSpec, fixed: JobRecord | None, new_tasks: int
) -> JobSpec:
    """With the defaults filled in. Of a `fixed` job, only what is being changed takes them."""
    filled = structs.replace(rules.apply_defaults(template, spec), template=template.name)
    filled = filled.with_its_defaults()
    if fixed:
        untouched = terms_of(JobSpec).keys() - changed_terms(fixed.spec, spec)
        old = len(spec.tasks) - new_tasks
        tasks = [*spec.tasks[:old], *filled.tasks[old:]]
        filled = structs.replace(filled, tasks=tasks, **{n: getattr(spec, n) for n in untouched})
    # A default may not go with what the user gave, such as retries with --no-rerunnable.
    check_job_terms(filled)
    for before, after in zip(spec.tasks, filled.tasks, strict=True):
        if after != before:
            check_task(after, needs_command=False)
    return filled


def _check_urgency(template: Template, priority: Priority | None) -> None:
    """The top two priorities need an administrator's word, which a template can give."""
    if priority is None or priority.rank <= Priority.NORMAL.rank:
        return
    limit = template.limits.get("priority")
    is_bounded = limit is not None and (limit.max is not None or bool(limit.allowed))
    if not is_bounded and priority != template.defaults.priority:
        raise NotPermitted(f"Priority {priority} is for administrators.", "Use Normal or lower.")
