"""Where a job may go at all."""

import re
from collections.abc import Sequence

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views.federation import far_apps
from hpcnode.head.views.federation.sites import is_queue, site_names
from hpcnode.model import owners
from hpcnode.model.errors import NotFound, NotPermitted, Refused, suggest
from hpcnode.model.execution.local_names import without_homes
from hpcnode.model.settings.sites import ANY, LOCAL, is_listed, terms_for
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.terms import given_terms
from hpcnode.model.text import quoted
from hpcnode.protocol.grid import USER_NAME
from hpcnode.protocol.steps import ATTACHED

# These are settled before a job leaves, or mean nothing elsewhere.
HOME_TERMS = (
    *("after", "after_end", "after_failure", "after_start", "hold", "hold_until"),
    *("after_instances", "any_dependency", "site", "template", "notify"),
)
_NAMING_NODES = ("asked_nodes", "excluded_nodes", "node_groups")
_QUEUE_JOB_TERMS = frozenset(
    {*HOME_TERMS, "name", "project", "comment", "cores", "priority", "runtime", "exclusive"}
    | {"fail_dependent_tasks", "job_env", "arch", "os", "progress", "progress_message", "extended"}
)
_QUEUE_TASK_TERMS = frozenset(
    {"name", "command", "script", "env", "clean_env", "cores", "memory", "runtime", "depend"}
    | {"rerunnable", "valid_exit_codes", "sweep", "max_parallel", "stage_in", "stage_out"}
    | {"stdin", "stdout", "stderr", "extended"}
)


def objection(
    state: HeadState, record: JobRecord, specs: Sequence[TaskSpec], site: str
) -> Refused | None:
    spec = record.spec
    if record.is_guest:
        return NotPermitted("A job from another site is not passed on.", "Leave out --site.")
    if owners.ESCAPED_AT in record.owner or not re.match(USER_NAME, owners.to_wire(record.owner)):
        return NotPermitted(f"The name {quoted(record.owner)} cannot be used at another site.")
    if not is_listed(record.owner, terms_for(state.config, site).users):
        return NotPermitted(
            f"{record.owner} may not send jobs to site {site}.",
            f"An administrator lists who may under [sites.{site}] users.",
        )
    if spec.after_each:
        return Refused("A job with --after-each runs only at home.", "Leave out --site.")
    if spec.reservation:
        return Refused("A job in a reservation runs only at home.", "Leave out --site.")
    is_attached = any(ATTACHED in (task.extended or ()) for task in specs)
    if spec.immediate or spec.run_until_canceled or is_attached:
        return Refused(
            "An interactive, immediate or run-until-canceled job runs only at home.",
            "Leave out --site.",
        )
    if is_queue(state, site) and (terms := _beyond_a_queue(spec, specs)):
        return Refused(
            f"Site {site} is another queuing system, and cannot honour {', '.join(terms)}.",
            "Leave that out, or choose another site.",
        )
    return None


def _beyond_a_queue(spec: JobSpec, specs: Sequence[TaskSpec]) -> list[str]:
    own = given_terms(without_homes(spec, for_queue=True))
    found = {name for name, value in own.items() if value} - _QUEUE_JOB_TERMS
    for task in specs:
        own = given_terms(without_homes(task, for_queue=True))
        asked = {n for n, value in own.items() if value not in _SAYING_NOTHING}
        found |= asked - _QUEUE_TASK_TERMS
    return sorted(found)


_SAYING_NOTHING: tuple[object, ...] = (False, "basic", "native", [], {})


def names_nodes(spec: JobSpec, specs: Sequence[TaskSpec]) -> bool:
    """With `--site any` the names that a user gave are taken for home's."""
    own = without_homes(spec)
    return any(getattr(own, name) for name in _NAMING_NODES) or any(
        task.required_nodes and without_homes(task).required_nodes for task in specs
    )


def must_fit_here(state: HeadState, record: JobRecord, specs: Sequence[TaskSpec]) -> bool:
    """Whether the job has nowhere else to go. Raises if it is pinned to where it may not go."""
    spec = record.spec
    if spec.site is None or spec.site == LOCAL or record.state is State.RUNNING:
        return True
    sites = site_names(state)
    if far_apps.must_leave(state, spec) and (having := far_apps.sites_with(state, spec.app)):
        _check_can_leave(state, record, specs, having)
        return False
    if spec.site == ANY:
        return names_nodes(spec, specs) or all(objection(state, record, specs, s) for s in sites)
    if spec.site not in sites:
        raise NotFound(
            f"There is no site {quoted(spec.site)}.", suggest(spec.site, [*sites, ANY, LOCAL])
        )
    if refusal := objection(state, record, specs, spec.site):
        raise refusal
    return False


def _check_can_leave(
    state: HeadState, record: JobRecord, specs: Sequence[TaskSpec], sites: list[str]
) -> None:
    """Home lacks the job's application, so one of these sites must take it."""
    only_there = f"The application {record.spec.app} is only at {', '.join(sites)}."
    if names_nodes(record.spec, specs):
        raise Refused(
            f"{only_there} The job names nodes or node groups, which keeps it here.",
            f"If those are that site's, give --site {sites[0]}.",
        )
    refusals = list(filter(None, (objection(state, record, specs, site) for site in sites)))
    if len(refusals) == len(sites):
        raise type(refusals[0])(f"{only_there} {refusals[0].cause}", refusals[0].remedy)
