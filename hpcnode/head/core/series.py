"""One user's series of jobs runs on one machine: the one that its first job starts on."""

from hpcnode.head.core import demands, transitions
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import Series
from hpcnode.head.state.records import Ending
from hpcnode.head.views.federation.sites import site_names
from hpcnode.head.views.series import all_series, key_of
from hpcnode.model.errors import Refused
from hpcnode.model.settings.sites import ANY, LOCAL
from hpcnode.model.states import Cause, State
from hpcnode.scheduler.planner import check_fits


def _stands(state: HeadState, job: JobEntry, series: Series) -> bool:
    if not series.site:
        first = state.jobs.by_id.get(series.first)
        return first is not None and key_of(first) == key_of(job) and _may_yet_start(first)
    if series.site == LOCAL:
        return series.node in state.nodes.approved
    return series.site in site_names(state)


def _may_yet_start(job: JobEntry) -> bool:
    record = job.record
    is_held = record.spec.hold or record.waits_for or record.held_until
    return not (record.state.has_ended or is_held)


def site_for(state: HeadState, job: JobEntry) -> str:
    """Where a job that is otherwise free to start may do so; empty while it has to wait."""
    record = job.record
    wanted = record.spec.site or LOCAL
    if not record.spec.series:
        return wanted
    series = all_series(state).get(key_of(job))
    if series is None or not _stands(state, job, series):
        series = Series(job.id, state.now)
        state.sites.series.put(key_of(job), series)
    if not series.site and series.first != job.id:
        state.sites.series_waiting.setdefault(key_of(job), set()).add(job.id)
        return ""
    site = series.site if wanted == ANY and series.site else wanted
    node = series.node if site == LOCAL else ""
    if node != record.series_node:
        record.series_node, job.stale_demand = node, True
        state.touch(job)
    if site == LOCAL and not _fits(state, job):
        return ""
    return site


def _fits(state: HeadState, job: JobEntry) -> bool:
    """A job that its series' machine could never run fails, or it would wait for ever."""
    try:
        check_fits(
            demands.build(job.record, job.requirements), state.nodes.approved, state.config.licenses
        )
    except Refused as refusal:
        message = f"Its series keeps to {job.record.series_node or 'one machine'}. {refusal}"
        transitions.halt_soon(state, job, Ending(State.FAILED, Cause.REJECTED, message))
        return False
    return True


def note(state: HeadState, job: JobEntry) -> None:
    """Called with each job of a series that has changed."""
    record, key = job.record, key_of(job)
    series = all_series(state).get(key)
    if series is None:
        return
    if record.state is not State.QUEUED and record.nodes_used:
        nodes = list(job.run.allocation.held) if job.run else []
        if not series.site or (series.site != LOCAL and series.site != record.away and nodes):
            series.site = record.away or LOCAL
            series.node = "" if record.away else (nodes or record.nodes_used)[-1]
        if job.run and not record.series_node and series.site == LOCAL:
            record.series_node, job.stale_demand = series.node, True
            state.touch(job)
        series.used_at = state.now
        state.sites.series.put(key, series)
    if series.site or not _stands(state, job, series):
        wake_waiting(state, key)


def forget(state: HeadState, job: JobEntry) -> None:
    """The job is done."""
    if series_waiting := state.sites.series_waiting.get(key_of(job)):
        series_waiting.discard(job.id)
        if not series_waiting:
            del state.sites.series_waiting[key_of(job)]


def wake_waiting(state: HeadState, key: str) -> None:
    for job_id in sorted(state.sites.series_waiting.pop(key, ())):
        if waiting := state.jobs.by_id.get(job_id):
            state.touch(waiting)


def review(state: HeadState) -> None:
    """Now and then: forget old series, and free jobs whose machine or first job has gone."""
    for key, series in list(all_series(state).items()):
        is_old = series.used_at < state.now - state.params.keep_ended_jobs
        if is_old if series.site else series.first not in state.jobs.by_id:
            state.sites.series.remove(key)
    for key in list(state.sites.series_waiting):
        first = (
            state.jobs.by_id.get(all_series(state)[key].first) if key in all_series(state) else None
        )
        if first is None or key_of(first) != key:
            wake_waiting(state, key)
