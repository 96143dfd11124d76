"""What each user makes the head's database hold, and what happens past the quotas.

Output and job records have a quota each, so that a job which prints too much stops nothing.
"""

from collections.abc import Iterable

from msgspec import structs

from hpcnode.head.state.commit import StreamsRow
from hpcnode.head.state.entities import Job, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Attempt, JobRecord, StoredBytes
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Cause, State, Wait
from hpcnode.model.units import rough_size
from hpcnode.protocol import node as wire
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.types import Reason

Streams = tuple[wire.Stream | None, wire.Stream | None]

# What rows and their indexes take, beside the text that users give.
_JOB_BYTES, _TASK_BYTES, _ROW_BYTES = 600, 150, 100
# Past a quota, this part of it more serves the ends of streams, or jobs already accepted.
_GRACE = 0.25
_END_BYTES = 2048
_FREE_RECORDS = "Forget ended jobs with `hpcnode job delete --record`, or ask an administrator."


def _stored_for(state: HeadState, owner: str) -> StoredBytes:
    return state.usage.stored.get(owner) or StoredBytes()


def _allowance(state: HeadState, quota: int, used: int) -> int:
    """A third of what the others leave: however many users take theirs, there is room for more."""
    return min(quota, (state.usage.free_bytes + used) // 3)


def _name_limit(name: str, quota: int, allowance: int) -> str:
    if allowance == quota:
        return f"{name}, {rough_size(quota)}"
    return f"one user's share of the head's free disk space, {rough_size(allowance)}"


def charge(
    state: HeadState, record: JobRecord, *, records: int = 0, output: int = 0, ends: int = 0
) -> None:
    """The caller touches the job."""
    stored = _stored_for(state, record.owner)
    state.usage.stored.put(record.owner, stored)
    stored.records += records
    stored.output += output
    stored.ends += ends
    record.record_bytes += records
    record.output_bytes += output
    record.end_bytes += ends
    state.usage.free_bytes = max(0, state.usage.free_bytes - max(0, records + output + ends))


# Records of jobs, tasks and attempts.


def size_of_job(state: HeadState, spec: JobSpec, origin: Origin) -> int:
    terms = structs.replace(spec, tasks=[])
    return _JOB_BYTES + len(encode(terms)) + size_of_tasks(state, spec.tasks, origin)


def size_of_tasks(state: HeadState, specs: list[TaskSpec], origin: Origin) -> int:
    return _TASK_BYTES * len(specs) + len(encode(specs)) + state.size_if_new(origin)


def growth(record: JobRecord, terms: JobSpec) -> int:
    return len(encode(terms)) - len(encode(record.spec))


def _records_limit(state: HeadState, owner: str) -> str:
    quota = state.params.record_quota
    allowance = _allowance(state, quota, _stored_for(state, owner).records)
    return _name_limit("record_quota", quota, allowance)


def check_room(state: HeadState, owner: str, size: int) -> None:
    used = _stored_for(state, owner).records
    if size > 0 and used + size > _allowance(state, state.params.record_quota, used):
        raise Refused(
            f"The records of {owner}'s jobs take {rough_size(used)} on the head, and "
            f"{rough_size(size)} more would pass {_records_limit(state, owner)}.",
            _FREE_RECORDS,
        )


def keep_attempt(state: HeadState, job: Job, attempt: Attempt) -> None:
    state.changes.attempts.append(attempt)
    charge(state, job.record, records=_ROW_BYTES + len(attempt.nodes) + len(attempt.message))


def is_exhausted(state: HeadState, owner: str) -> bool:
    """Whether the owner's jobs may start nothing more, since each attempt leaves a record."""
    used = _stored_for(state, owner).records
    return used > _allowance(state, state.params.record_quota, used) * (1 + _GRACE)


def stop_if_exhausted(state: HeadState, job: Job) -> None:
    """What runs goes on, and the job then waits in its old place."""
    record = job.record
    has_work = job.open_instances and job.may_start_tasks and not record.spec.immediate
    if has_work and is_exhausted(state, record.owner):
        record.displaced = True


def must_wait(state: HeadState, job: Job) -> bool:
    """For a queued job. One that must is looked at again by `wake_waiting`."""
    record = job.record
    if record.spec.immediate or not is_exhausted(state, record.owner):
        return False
    state.usage.over_quota.setdefault(record.owner, set()).add(job.id)
    return True


def wake_waiting(state: HeadState) -> None:
    for owner in [owner for owner in state.usage.over_quota if not is_exhausted(state, owner)]:
        for job_id in sorted(state.usage.over_quota.pop(owner)):
            if job := state.jobs.by_id.get(job_id):
                state.touch(job)


def why_exhausted(state: HeadState, owner: str) -> str:
    used = rough_size(_stored_for(state, owner).records)
    return f"The records of {owner}'s jobs take {used}, past {_records_limit(state, owner)}."


def reason_to_wait(state: HeadState, job: Job) -> Reason | None:
    owner = job.record.owner
    if state.usage.disk_is_full:
        return Reason(
            Wait.STORAGE, "the head's disk is full", "Nothing starts while the head's disk is full."
        )
    if job.id in state.usage.over_quota.get(owner, ()):
        return Reason(Wait.STORAGE, "record quota", why_exhausted(state, owner), _FREE_RECORDS)
    return None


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
    state: HeadState, job: Job, task: int, position: int, number: int, streams: Streams
) -> None:
    """Store an attempt's output, or else the ends of its streams, or else only their sizes."""
    record, quota = job.record, state.params.output_quota
    stored = _stored_for(state, record.owner)
    allowance = _allowance(state, quota, stored.output)
    if stored.output + _size(streams) <= allowance:
        charge(state, record, output=_size(streams))
    else:
        limit = _name_limit(f"output_quota at {state.site_name}", quota, allowance)
        streams = _ends_of(streams, _END_BYTES, limit)
        if stored.ends + _size(streams) > _allowance(state, quota, stored.ends) * _GRACE:
            streams = _ends_of(streams, 0, limit)
        charge(state, record, ends=_size(streams))
    for stream in streams:
        if stream and stream.cut_by:  # here, or at the site that ran it
            record.output_note = f"Not all output was kept. {explain_cut(stream.cut_by)}"
    data = encode(streams)
    state.changes.outputs.append(StreamsRow(job.id, task, position, number, data))
    charge(state, record, records=_ROW_BYTES + len(data) - _size(streams))


def explain_cut(limit: str) -> str:
    return (
        f"The owner's kept output had reached {limit[:200]}. `hpcnode job delete` frees that of "
        "ended jobs, and --stdout FILE keeps everything."
    )


# Deleting.


def check_deletable(job: Job, *, with_record: bool) -> None:
    if not job.record.state.has_ended:
        state = "not submitted" if job.record.state is State.NOT_SUBMITTED else job.record.state
        raise Refused(
            f"Job {job.id} is {state}, and only an ended job can be deleted.",
            f"End it first with `hpcnode job cancel {job.id}`.",
        )
    if with_record and not job.is_done:
        raise Refused(f"Job {job.id} is ending.", f"Delete it after `hpcnode job wait {job.id}`.")


def output_deleted(state: HeadState, job: Job, by: str) -> None:
    charge(state, job.record, output=-job.record.output_bytes, ends=-job.record.end_bytes)
    job.record.output_note = f"Its output and files were deleted by {by}."
    state.touch(job)


def forget(state: HeadState, jobs: list[int], records: Iterable[JobRecord]) -> None:
    """Drop jobs that are done, in the commit that refunds them. A damaged one has no record."""
    for record in records:
        charge(state, record, records=-record.record_bytes)
        charge(state, record, output=-record.output_bytes, ends=-record.end_bytes)
    state.changes.forgotten += jobs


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
