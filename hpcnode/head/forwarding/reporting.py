"""The far site tells a guest's home all that the guest does, and what it has used."""

from dataclasses import dataclass, field

from hpcnode.head.forwarding import hosting, outbox
from hpcnode.head.state.commit import ResultRow, StreamsRow
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import GuestJob
from hpcnode.head.state.records import AttemptRow, Charge
from hpcnode.model import owners
from hpcnode.model.faults import WorkingOn
from hpcnode.model.ranges import RangeSet
from hpcnode.model.since import readable_in
from hpcnode.model.states import Cause, State
from hpcnode.protocol import grid as m
from hpcnode.protocol.node import ResultFile

_INLINE_BYTES = 4096
_MESSAGE_LENGTH = 8000


@dataclass(slots=True)
class _GuestChanges:
    """What one batch did to one guest."""

    tasks: list[TaskEntry] = field(default_factory=list)
    attempts: list[m.AttemptReport] = field(default_factory=list)
    late_cpu_times: list[m.LateCpuTime] = field(default_factory=list)
    outputs: list[StreamsRow] = field(default_factory=list)
    results: list[ResultRow] = field(default_factory=list)


def post_reports(state: HeadState) -> None:
    """Post what this batch did to guests, so that it is committed with the facts themselves."""
    for charge in state.changes.charges:
        user, site = owners.split_guest(charge.owner)
        if site:
            _report_usage(state, charge, owners.to_wire(user), site)
    for job_id, changes in _changes_by_guest(state).items():
        with WorkingOn(job_id):
            _report_job(state, state.jobs.by_id[job_id], changes)


def _changes_by_guest(state: HeadState) -> dict[int, _GuestChanges]:
    guests = state.sites.guests
    found = {job_id: _GuestChanges() for job_id in state.jobs.changed if job_id in guests}
    if not found:
        return found
    for (job_id, _), task in state.jobs.changed_tasks.items():
        if job_id in found:
            found[job_id].tasks.append(task)
    for attempt in state.changes.attempts:
        if attempt.job in found:
            found[attempt.job].attempts.append(_attempt_report(state, attempt))
    for row in state.changes.helped:
        if row.job in found:
            late = m.LateCpuTime(_seconds(row.cpu_seconds), row.task, row.position, row.number)
            found[row.job].late_cpu_times.append(late)
    for output in state.changes.outputs:
        if output.job in guests:
            found.setdefault(output.job, _GuestChanges()).outputs.append(output)
    for result in state.changes.results:
        if result.job in found:
            found[result.job].results.append(result)
    return found


def _report_job(state: HeadState, job: JobEntry, changes: _GuestChanges) -> None:
    """Outputs follow the attempts that they belong to, and the outcome comes last."""
    guest = state.sites.guests[job.id]
    if changes.outputs or changes.results or not job.is_done:
        _post_report(state, job, changes, None)
        for row in changes.outputs:
            _post_output(state, guest, row)
        for _, task, position, number, problem, data in changes.results:
            output = m.AttemptOutput(guest.home_job, task, position, number, b"")
            output.result_file = ResultFile(data, problem)
            outbox.post(state, guest.site, output)
        changes = _GuestChanges()
    if job.is_done and (ending := job.record.ending):
        outcome = m.JobOutcome(ending.state, ending.cause, ending.message[:_MESSAGE_LENGTH], job.id)
        _post_report(state, job, changes, outcome)
        hosting.forget(state, guest)


def _post_output(state: HeadState, guest: GuestJob, row: StreamsRow) -> None:
    output = m.AttemptOutput(guest.home_job, row.task, row.position, row.number, row.streams)
    is_long = len(row.streams) > _INLINE_BYTES
    if is_long:
        output.streams, output.stored_as = b"", row.job
    outbox.post(state, guest.site, output, is_partial=is_long)


def _post_report(
    state: HeadState, job: JobEntry, changes: _GuestChanges, outcome: m.JobOutcome | None
) -> None:
    record, guest = job.record, state.sites.guests[job.id]
    if not (record.nodes_used or outcome):
        return
    report = m.JobReport(
        job=guest.home_job,
        is_running=record.state is not State.QUEUED,
        started_at=(record.started_at or state.now) + state.skew if record.nodes_used else None,
        nodes=record.nodes_used or [],
        cores=record.most_cores,
        tasks=_task_updates(job, job.tasks if outcome else changes.tasks),
        attempts=changes.attempts,
        outcome=outcome,
        late_cpu_times=changes.late_cpu_times,
    )
    outbox.post(state, guest.site, report)


def _task_updates(job: JobEntry, changed: list[TaskEntry]) -> list[m.TaskUpdate]:
    """For these tasks, and for any that has an instance running."""
    leased: dict[int, RangeSet] = {}
    for _, lease in job.leases():
        if not lease.companion:
            leased.setdefault(lease.task, RangeSet()).update(lease.positions)
    running: dict[int, RangeSet] = {}
    if job.run:
        for pool in job.run.pools.values():
            for lease, positions in pool.running():
                running.setdefault(lease.task, RangeSet()).update(positions)
    updates = []
    for task_id in dict.fromkeys([*(task.id for task in changed), *running]):
        progress = job.task(task_id).progress
        finished = RangeSet.span(0, progress.size) - progress.pending
        for others in (leased.get(task_id, RangeSet()), progress.failed, progress.cancelled):
            finished.remove_all(others)
        update = m.TaskUpdate(
            task=task_id,
            finished=finished,
            failed=progress.failed,
            cancelled=progress.cancelled,
            running=running.get(task_id, RangeSet()),
            cause=readable_in(1, progress.cause),
            exit_code=progress.exit_code,
            message=progress.message[:_MESSAGE_LENGTH],
        )
        updates.append(update)
    return updates


def _report_usage(state: HeadState, charge: Charge, user: str, site: str) -> None:
    guest = state.sites.guests.get(charge.job)
    used = m.UsageReport(
        job=guest.home_job if guest else 0,
        user=user,
        project=charge.project,
        node=charge.node,
        hour=charge.hour,
        attempts=charge.attempts,
        cpu_seconds=_seconds(charge.cpu_seconds),
        core_seconds=_seconds(charge.core_seconds),
        gpu_seconds=_seconds(charge.gpu_seconds),
        peak_memory=_count(charge.peak_memory),
    )
    outbox.post(state, site, used)


def _attempt_report(state: HeadState, attempt: AttemptRow) -> m.AttemptReport:
    return m.AttemptReport(
        task=attempt.task,
        position=attempt.position,
        number=attempt.number,
        nodes=attempt.nodes,
        cores=attempt.cores,
        started=max(0.0, attempt.started + state.skew),
        ended=max(0.0, attempt.ended + state.skew),
        cause=readable_in(1, Cause(attempt.cause)),  # Home may be of release 0.1.0.
        exit_code=attempt.exit_code,
        signal=attempt.signal,
        cpu_seconds=_seconds(attempt.cpu_seconds),
        peak_memory=_count(attempt.peak_memory),
        message=attempt.message[:_MESSAGE_LENGTH],
    )


# Values are kept within the wire's bounds: a message that the other side cannot read would block
# all those behind it.


def _seconds(seconds: float) -> float:
    return min(max(0.0, seconds), 1e13)


def _count(count: int) -> int:
    return min(max(0, count), 1 << 60)
