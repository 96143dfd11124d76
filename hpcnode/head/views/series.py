"""Series: jobs of one user that all run on one machine."""

from collections.abc import Mapping

from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import Series


def all_series(state: HeadState) -> Mapping[str, Series]:
    return state.sites.series


def key_of(job: JobEntry) -> str:
    return f"{job.record.owner} {job.record.spec.series}"


def first_of(state: HeadState, job: JobEntry) -> int:
    """The job that this one waits to follow, or 0."""
    series = all_series(state).get(key_of(job))
    return series.first if series and not series.site and series.first != job.id else 0
