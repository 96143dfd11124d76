"""The Unix groups of jobs' owners, which the shell looks up and each job's record keeps."""

from collections.abc import Iterator
from contextlib import contextmanager

from hpcnode.head.core.handlers import on
from hpcnode.head.events.cluster import GroupsFound
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState


@on(GroupsFound)
def _on_groups_found(state: HeadState, event: GroupsFound) -> None:
    for job in state.jobs.by_id.values():
        if not job.record.is_guest and job.record.owner in event.groups:
            set_groups(state, job, event.groups[job.record.owner])


def set_groups(state: HeadState, job: JobEntry, groups: tuple[str, ...]) -> None:
    if job.record.groups != groups:
        job.record.groups, job.stale_demand = groups, True
        state.touch(job)
        state.queue.replan = True


@contextmanager
def as_admitted(state: HeadState, job: JobEntry, groups: tuple[str, ...]) -> Iterator[None]:
    """The checks inside see the owner's groups of today. The job keeps them if it passes."""
    before, job.record.groups = job.record.groups, groups
    try:
        yield
    finally:
        job.record.groups = before
    set_groups(state, job, groups)
