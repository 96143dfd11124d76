"""Home keeps a forwarded job in step with its site's reports, and takes in its results."""

from hpcnode.head.core import lifecycle, remote_jobs, storage, tasks, transitions
from hpcnode.head.core.handlers import on
from hpcnode.head.events.sites import OutputsFetched
from hpcnode.head.forwarding import sending
from hpcnode.head.state.commit import CompanionCpu
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import FetchOutputs, ForwardedJob
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import AttemptRow, Charge, Ending
from hpcnode.head.views import quotas
from hpcnode.head.views.federation import sites
from hpcnode.model import owners
from hpcnode.model.states import Cause, State
from hpcnode.model.views import Usage
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import decode
from hpcnode.protocol.node import Stream
from hpcnode.protocol.requests import Cancel, Instances

_NEVER_STARTED = (Cause.START_FAILED, Cause.NODE_FAULT)
_MOST_NODES = 100_000


def on_report(state: HeadState, sent: ForwardedJob, report: m.JobReport) -> None:
    if sent.outcome:
        return
    job = state.jobs.by_id[sent.job]
    record = job.record
    state.touch(job)
    if report.started_at is not None:
        if not sent.started:
            sent.started = True
            sending.store(state, sent)
        record.started_at = record.started_at or _on_our_clock(state, job, report.started_at)
        nodes = dict.fromkeys([*(record.nodes_used or ()), *report.nodes])
        record.nodes_used = list(nodes)[:_MOST_NODES]
        record.most_cores = max(record.most_cores, report.cores)
    if report.attempts:
        _take_attempts(state, job, report.attempts)
    for late in report.late_cpu_times:
        state.changes.helped.append(
            CompanionCpu(late.cpu_seconds, job.id, late.task, late.position, late.number)
        )
    for update in report.tasks:
        if 1 <= update.task <= len(job.tasks) and job.task(update.task).is_basic:
            _take_update(state, job, job.task(update.task), update)
    mirrored = Phase.RUNNING_REMOTELY if report.is_running else Phase.FORWARDED
    if report.outcome:
        sent.outcome = report.outcome
        sending.store(state, sent)
        if _may_have_outputs(job) and not sites.is_queue(state, sent.site):
            state.effects.append(FetchOutputs(sent))
        else:
            _conclude(state, sent)
    else:
        transitions.move_if_legal(state, job, mirrored)
    if report.attempts and not report.outcome:
        _cancel_if_exhausted(state, job)


def _cancel_if_exhausted(state: HeadState, job: JobEntry) -> None:
    """Another site cannot be made to wait, and would go on sending attempts."""
    record = job.record
    if job.open_instances and not record.ending and quotas.is_exhausted(state, record.owner):
        message = quotas.why_exhausted(state, record.owner)
        ending = Ending(State.CANCELLED, Cause.CANCELLED, message)
        remote_jobs.cancel(state, job, Cancel(Instances(job.id), message), record.owner, ending, {})


def _on_our_clock(state: HeadState, job: JobEntry, moment: float) -> float:
    return max(job.record.submitted_at or 0.0, min(state.now, moment - state.skew))


def _take_attempts(state: HeadState, job: JobEntry, attempts: list[m.AttemptReport]) -> None:
    usage = job.record.usage = job.record.usage or Usage()
    for reported in attempts:
        if not 1 <= reported.task <= len(job.tasks):
            continue
        task, position = job.task(reported.task), reported.position
        progress = task.progress
        if not task.is_basic:
            progress.size = progress.ended = max(progress.size, position + 1)
            if reported.cause is not Cause.SUCCESS:
                progress.failed.add(position)
        elif position >= progress.size:
            continue
        elif reported.cause is not Cause.SUCCESS or position not in progress.pending:
            # It may be requeued, here or anywhere, and its next attempt needs the next number.
            task.retry_counts.attempts.bump(position)
            if task.spec.rerunnable is False and reported.cause not in _NEVER_STARTED:
                task.retry_counts.may_have_started.add(position)
        ended = _on_our_clock(state, job, reported.ended)
        seconds = min(ended, max(0.0, reported.ended - reported.started))
        attempt = AttemptRow(
            job=job.id,
            task=task.id,
            position=position,
            number=reported.number,
            nodes=reported.nodes,
            cores=reported.cores,
            started=ended - seconds,
            ended=ended,
            cause=reported.cause.value,
            exit_code=reported.exit_code,
            signal=reported.signal,
            cpu_seconds=reported.cpu_seconds,
            peak_memory=reported.peak_memory,
            message=reported.message,
        )
        storage.keep_attempt(state, job, attempt)
        usage.longest_seconds = max(usage.longest_seconds, seconds)
        progress.attempts += 1
        progress.started_at = progress.started_at or ended - seconds
        progress.nodes = tuple(dict.fromkeys((*progress.nodes, *reported.nodes.split(","))))[:64]
        state.touch(job, task)


def _take_update(state: HeadState, job: JobEntry, task: TaskEntry, update: m.TaskUpdate) -> None:
    """An instance keeps its first outcome, so one that was cancelled here stays so."""
    record, progress = job.record, task.progress
    for outcome, positions in (
        (State.FAILED, update.failed),
        (State.CANCELLED, update.cancelled),
        (State.FINISHED, update.finished),
    ):
        cause = update.cause or Cause.SUCCESS
        fresh = positions & progress.pending
        tasks.end(state, job, task, fresh, outcome, cause, update.message, update.exit_code)
    running = record.running_away or {}
    running.pop(task.id, None)
    if positions := update.running & progress.pending:
        running[task.id] = positions
        progress.started_at = progress.started_at or state.now
        state.touch(job, task)
    record.running_away = running or None


@on(OutputsFetched)
def _on_outputs_fetched(state: HeadState, event: OutputsFetched) -> None:
    if sites.is_open(state, event.sent):
        _conclude(state, event.sent, event.trouble)


def _conclude(state: HeadState, sent: ForwardedJob, trouble: str = "") -> None:
    """End a job whose outcome and files are in. `trouble` says why its files are not."""
    assert sent.outcome is not None
    job = sending.close(state, sent)
    record = job.record
    if record.state.has_ended:
        return
    ending = Ending(sent.outcome.state, sent.outcome.cause, sent.outcome.message)
    if trouble:
        message = f"Its files did not come back from site {sent.site}. {trouble}"
        ending = Ending(State.FAILED, Cause.TRANSFER, message)
    elif ending.state is State.FINISHED and (record.failed or record.cancelled):
        ending = lifecycle.verdict(job)
    lifecycle.halt(state, job, ending)


def on_output(state: HeadState, sent: ForwardedJob, output: m.AttemptOutput) -> None:
    job = state.jobs.by_id[sent.job]
    task, position = output.task, output.position
    if not 1 <= task <= len(job.tasks) or position >= job.task(task).progress.size:
        return
    if output.result_file:
        storage.keep_result(state, job, task, position, output.number, output.result_file)
    if output.streams:
        streams = decode(output.streams, tuple[Stream | None, Stream | None])
        storage.keep_output(state, job, task, position, output.number, streams)
    state.touch(job)


def on_usage(state: HeadState, site: str, used: m.UsageReport) -> None:
    """A site can charge only users who have sent it work."""
    sent = sites.find_forwarded(state, site, used.job)
    job = state.jobs.by_id[sent.job] if sent else None
    user = owners.from_wire(used.user)
    if job is None and f"{site} {user}" not in state.sites.forwarded_owners:
        return
    if job:
        number, owner, project = job.payer.job, job.payer.owner, job.payer.project
    else:
        # Charges are summed by job, so one that has no job here needs a number of its own.
        state.counters.sequence += 1
        number, owner, project = -state.counters.sequence, owners.payer_name(user), used.project
    charge = Charge(
        job=number,
        site=site,
        node=used.node,
        hour=used.hour,
        owner=owner,
        project=project,
        attempts=used.attempts,
        cpu_seconds=used.cpu_seconds,
        core_seconds=used.core_seconds,
        gpu_seconds=used.gpu_seconds,
        peak_memory=used.peak_memory,
    )
    state.changes.charges.append(charge)
    if job:
        usage = job.record.usage = job.record.usage or Usage()
        usage.attempts += used.attempts
        usage.cpu_seconds += used.cpu_seconds
        usage.core_seconds += used.core_seconds
        usage.gpu_seconds += used.gpu_seconds
        usage.peak_memory_bytes = max(usage.peak_memory_bytes, used.peak_memory)
        state.touch(job)


def _may_have_outputs(job: JobEntry) -> bool:
    if job.record.spec.app:
        return True
    return any(task.spec.stage_out or task.spec.stdout or task.spec.stderr for task in job.tasks)
