"""Why a job cannot be queued or changed as things stand. Nothing here changes the state."""

from collections.abc import Mapping

from msgspec import structs

from hpcnode.head.core import counterparts, demands
from hpcnode.head.core.scheduling import instance_waits
from hpcnode.head.core.sharing import checks as limit_checks
from hpcnode.head.events.jobs import Parents
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import reservations
from hpcnode.head.views.federation import destinations
from hpcnode.model.checks.validation import check_preemptible
from hpcnode.model.errors import BadInput, NotFound, Refused
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.scheduler import planner
from hpcnode.scheduler.demands import requirement_of
from hpcnode.scheduler.types import Requirement


def check_room_for_job(state: HeadState, owner: str) -> None:
    if state.jobs.count_of.get(owner, 0) >= state.params.max_jobs_per_user:
        raise Refused(
            f"{owner} has {state.jobs.count_of[owner]:,} unended jobs, which is the limit.",
            "Wait for some to end, or submit similar ones as one sweep.",
        )


def check_runnable(
    state: HeadState,
    record: JobRecord,
    specs: list[TaskSpec],
    requirements: Mapping[Requirement, int],
    parents: Parents,
) -> None:
    basic = [spec for spec in specs if spec.kind in (None, TaskKind.BASIC)]
    if not basic and not record.spec.run_until_canceled:
        raise Refused("The job has no task to run.", "Add one, or use --run-until-canceled.")
    check_parents(state, record, parents)
    counterparts.check(state, record.spec, basic, parents)
    check_fits(state, record, basic, requirements)
    limit_checks.check_queue_has_room(state, record)


def check_parents(state: HeadState, record: JobRecord, parents: Parents) -> None:
    todo = record.spec.parent_ids
    for other in todo:
        if other not in parents and other != record.id:
            raise NotFound(f"There is no job {other} to wait for.", "See `hpcnode job list`.")
    instance_waits.check(state, record.spec, parents)
    seen: set[int] = set()
    # Only a job that others already wait for can close a circle.
    is_awaited = any(
        record.id in index
        for index in (state.jobs.dependents, state.jobs.followers, state.jobs.awaited_instances)
    )
    while todo and (record.id in todo or is_awaited):
        other = todo.pop()
        if other == record.id:
            raise BadInput(f"Job {record.id} would wait for itself.", "Remove that dependency.")
        if other not in seen and other in state.jobs.by_id:
            seen.add(other)
            todo += [waited for waited, _ in state.jobs.by_id[other].record.waits_for or ()]
            todo += state.jobs.by_id[other].followed or ()


def check_fits(
    state: HeadState,
    record: JobRecord,
    specs: list[TaskSpec],
    requirements: Mapping[Requirement, int],
) -> None:
    check_preemptible(record.spec, specs)
    _check_containers(state, record, specs)
    _check_releases(state, record, specs)
    if record.spec.immediate:
        for spec in specs:
            if len(spec.required_nodes or ()) != 1:
                raise BadInput("Each task of an immediate job needs one required node.")
            state.node((spec.required_nodes or [""])[0])
    elif not record.generation and destinations.must_fit_here(state, record, specs):
        added = (requirement_of(spec, record.memory_share) for spec in specs)
        all_needs = dict.fromkeys((*requirements, *added))
        demand = demands.build(structs.replace(record, avoid=None), all_needs)
        planner.check_fits(demand, state.nodes.approved, state.config.licenses)
        if state.config.limits:
            limit_checks.check_within_limits(state, record, demand)
        if record.spec.reservation:
            reservations.check_job(state, record, demand)


def _check_releases(state: HeadState, record: JobRecord, specs: list[TaskSpec]) -> None:
    """A node that the job already has would ignore the option, and call that success."""
    option = max((spec.newer_option for spec in specs), default="")
    if not option:
        return
    for node in state.nodes.approved.values():
        if (record.id in node.jobs or record.spec.immediate) and not node.knows_newer_options:
            raise Refused(
                f"The release on the node {node.name} is too old for {option}.",
                "Submit the task as a job of its own.",
            )


def _check_containers(state: HeadState, record: JobRecord, specs: list[TaskSpec]) -> None:
    """The scheduler judges the nodes that a job is to get, but not those that it has or names."""
    if not any(spec.container or spec.mount for spec in specs):
        return
    if any(spec.mount and not spec.container for spec in specs):
        raise BadInput("A task has a mount, but no container.", "Name an image with --container.")
    named = {name for spec in specs if spec.container for name in spec.required_nodes or ()}
    for node in state.nodes.approved.values():
        is_bound = record.id in node.jobs or (record.spec.immediate and node.name in named)
        if is_bound and not node.has_container_runtime:
            raise Refused(
                f"The job's node {node.name} has neither Apptainer nor Podman.",
                "Submit the task as a job of its own.",
            )


def refuse_if_ending(state: HeadState, job: JobEntry, remedy: str) -> None:
    record = job.record
    if record.state.has_ended:
        raise Refused(f"Job {job.id} has already ended as {record.state}.", remedy)
    if record.ending or record.is_out_of_time(state.now):
        raise Refused(f"Job {job.id} is ending.", remedy)
