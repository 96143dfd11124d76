"""What each user makes the head's database hold, and what happens past the quotas.

Output and job records have a quota each, so that a job which prints too much stops nothing.
"""

from hpcnode.head.core import transitions
from hpcnode.head.state.commit import ResultRow, StreamsRow
from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import AttemptRow, JobRecord
from hpcnode.head.views import quotas
from hpcnode.model.states import Cause
from hpcnode.protocol import node as wire
from hpcnode.protocol.framing import encode

Streams = tuple[wire.Stream | None, wire.Stream | None]

_END_BYTES = 2048


def charge(
    state: HeadState, record: JobRecord, *, records: int = 0, output: int = 0, ends: int = 0
) -> None:
    """The caller touches the job."""
    of_owner = quotas.stored_for(state, record.owner)
    for stored in (of_owner, record.stored):
        stored.records += records
        stored.output += output
        stored.ends += ends
    state.usage.stored.put(record.owner, of_owner)
    state.usage.free_bytes = max(0, state.usage.free_bytes - max(0, records + output + ends))


# Records of jobs, tasks and attempts.


def keep_attempt(state: HeadState, job: JobEntry, attempt: AttemptRow) -> None:
    state.changes.attempts.append(attempt)
    charge(state, job.record, records=quotas.ROW_BYTES + len(attempt.nodes) + len(attempt.message))


def stop_if_exhausted(state: HeadState, job: JobEntry) -> None:
    """What runs goes on, and the job then waits in its old place."""
    record = job.record
    has_work = job.open_instances and job.may_start_tasks and not record.spec.immediate
    if has_work and quotas.is_exhausted(state, record.owner):
        transitions.move(state, job, Phase.DISPLACING)


def must_wait(state: HeadState, job: JobEntry) -> bool:
    """For a queued job. One that must is looked at again by `wake_waiting`."""
    record = job.record
    if record.spec.immediate or not quotas.is_exhausted(state, record.owner):
        return False
    state.usage.over_quota.setdefault(record.owner, set()).add(job.id)
    return True


def wake_waiting(state: HeadState) -> None:
    for owner in [
        owner for owner in state.usage.over_quota if not quotas.is_exhausted(state, owner)
    ]:
        for job_id in sorted(state.usage.over_quota.pop(owner)):
            if job := state.jobs.by_id.get(job_id):
                state.touch(job)


# Output.


def _size(streams: Streams) -> int:
    return sum(len(stream.head) + len(stream.tail) for stream in streams if stream)


def _end_of(stream: wire.Stream | None, count: int, limit: str) -> wire.Stream | None:
    if stream is None or len(stream.head) + len(stream.tail) <= count:
        return stream
    has_gap = stream.size > len(stream.head) + len(stream.tail)
    last = stream.tail if has_gap else stream.head + stream.tail
    return wire.Stream(b"", last[max(0, len(last) - count) :], stream.size, limit)


def _ends_of(streams: Streams, count: int, limit: str) -> Streams:
    return _end_of(streams[0], count, limit), _end_of(streams[1], count, limit)


def keep_output(
    state: HeadState, job: JobEntry, task: int, position: int, number: int, streams: Streams
) -> None:
    """Store an attempt's output, or else the ends of its streams, or else only their sizes."""
    record, quota = job.record, state.params.output_quota
    stored = quotas.stored_for(state, record.owner)
    allowance = quotas.allowance_of(state, quota, stored.output)
    if stored.output + _size(streams) <= allowance:
        charge(state, record, output=_size(streams))
    else:
        limit = quotas.name_limit(f"output_quota at {state.site_name}", quota, allowance)
        streams = _ends_of(streams, _END_BYTES, limit)
        if (
            stored.ends + _size(streams)
            > quotas.allowance_of(state, quota, stored.ends) * quotas.GRACE
        ):
            streams = _ends_of(streams, 0, limit)
        charge(state, record, ends=_size(streams))
    for stream in streams:
        if stream and stream.cut_by:  # here, or at the site that ran it
            record.output_note = f"Not all output was kept. {quotas.explain_cut(stream.cut_by)}"
    data = encode(streams)
    state.changes.outputs.append(StreamsRow(job.id, task, position, number, data))
    charge(state, record, records=quotas.ROW_BYTES + len(data) - _size(streams))


def keep_result(
    state: HeadState, job: JobEntry, task: int, position: int, number: int, file: wire.ResultFile
) -> None:
    """It counts as output. Past that quota it is worth as much as the end of a stream."""
    record, quota, size = job.record, state.params.output_quota, len(file.data)
    stored = quotas.stored_for(state, record.owner)
    allowance = quotas.allowance_of(state, quota, stored.output)
    if not size or stored.output + size <= allowance:
        charge(state, record, output=size)
    elif stored.ends + size <= quotas.allowance_of(state, quota, stored.ends) * quotas.GRACE:
        charge(state, record, ends=size)
    else:
        limit = quotas.name_limit(f"output_quota at {state.site_name}", quota, allowance)
        problem = f"The result was not kept: the owner's kept output had reached {limit[:200]}."
        file = wire.ResultFile(b"", problem)
    state.changes.results.append(ResultRow(job.id, task, position, number, file.problem, file.data))
    charge(state, record, records=quotas.ROW_BYTES + len(file.problem))


def only_of_cancelled(node: Node, report: wire.Report) -> wire.Report:
    """What may be recorded from the reserve. The node keeps the rest, and repeats it later."""

    def is_cancelled(result: wire.Result) -> bool:
        pool = node.leases.get(result.lease)
        stops = pool.record.leases[result.lease].stops if pool else ()
        return any(result.position in some and cause is Cause.CANCELLED for some, cause, _ in stops)

    results = list(filter(is_cancelled, report.results))
    if len(results) == len(report.results):
        return report
    return wire.Report(wire.NO_SEQUENCE, report.now, results, report.returned)
