"""The home site's part: hand a job over, mirror it, and take in its results and its bills.

While `JobRecord.generation` is set, the other site may be running the job. Only that site's
word, a `Declined` or a verdict, clears it. That is why a job never runs in two places.
"""

from msgspec import structs

from hpcnode.head.core import lifecycle, remote_jobs, storage, tasks, transitions
from hpcnode.head.core.handlers import on
from hpcnode.head.events.sites import OutputsFetched
from hpcnode.head.forwarding import outbox
from hpcnode.head.state.commit import CompanionCpu
from hpcnode.head.state.entities import Job, Task
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import Attempt, Charge, Ending
from hpcnode.head.state.sites import FetchOutputs, ForwardedJob
from hpcnode.head.views import quotas, sites
from hpcnode.head.views.destinations import HOME_TERMS
from hpcnode.model import limits, owners
from hpcnode.model.local_names import without_homes
from hpcnode.model.settings.sites import ANY
from hpcnode.model.states import Cause, State
from hpcnode.model.views import Usage
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import decode, encode
from hpcnode.protocol.node import Stream
from hpcnode.protocol.requests import Cancel, Instances

_LARGEST_OFFER = limits.FRAME_BYTES - 2 * limits.MIB
_NEVER_STARTED = (Cause.START_FAILED, Cause.NODE_FAULT)


def _store(state: HeadState, sent: ForwardedJob) -> None:
    state.sites.forwarded.put(str(sent.job), sent)
    index(state, sent)


def index(state: HeadState, sent: ForwardedJob) -> None:
    unstarted = state.sites.unstarted.setdefault(sent.site, {})
    if sent.started or sent.outcome:
        unstarted.pop(sent.job, None)
    else:
        unstarted[sent.job] = sent


def _may_have_outputs(job: Job) -> bool:
    if job.record.spec.app:
        return True
    return any(task.spec.stage_out or task.spec.stdout or task.spec.stderr for task in job.tasks)


def send(state: HeadState, job: Job, site: str) -> None:
    record = job.record
    state.counters.sequence += 1
    record.away, record.generation, record.note = site, state.counters.sequence, ""
    transitions.move(state, job, Phase.FORWARDED)
    sent = ForwardedJob(job.id, site, record.generation, state.now)
    if sites.is_queue(state, site):
        sent.number = sent.generation
    else:
        offer = _offer(job)
        if len(encode(offer)) > _LARGEST_OFFER:
            on_declined(state, sent, f"It is larger than {_LARGEST_OFFER >> 20} MiB.")
            return
        sent.number = outbox.post(state, site, offer, is_partial=bool(record.spec.secret))
    if f"{site} {record.owner}" not in state.sites.travellers:
        state.sites.travellers.put(f"{site} {record.owner}", True)
    _store(state, sent)
    state.queue.waiting.remove(job.id)
    state.touch(job)


def _offer(job: Job) -> m.Offer:
    record = job.record
    origins = {task.origin.key: task.origin.value for task in job.tasks}
    numbers = {key: number for number, key in enumerate(origins)}
    spec = structs.replace(
        without_homes(record.spec),
        tasks=[without_homes(task.spec) for task in job.tasks],
        **dict.fromkeys(HOME_TERMS),
    )
    prior_progress = [
        m.PriorProgress(
            task.id, p.size, p.pending, p.failed, p.cancelled,
            p.setbacks.attempts.levels if p.setbacks else [],
        )
        for task in job.tasks
        if (p := task.progress).ended or p.setbacks
    ]  # fmt: skip
    origin_of = [numbers[task.origin.key] for task in job.tasks]
    return m.Offer(
        job.id,
        record.generation,
        owners.to_wire(record.owner),
        spec,
        [*origins.values()],
        origin_of,
        prior_progress,
    )


def recall(state: HeadState, sent: ForwardedJob) -> None:
    sent.recalled = True
    outbox.post(state, sent.site, m.RecallJob(sent.job))
    _store(state, sent)


def _close(state: HeadState, sent: ForwardedJob) -> Job:
    job = state.jobs.by_id[sent.job]
    job.record.generation, job.record.running_away = 0, None
    state.sites.forwarded.remove(str(sent.job))
    state.sites.unstarted.get(sent.site, {}).pop(sent.job, None)
    state.touch(job)
    return job


def on_declined(state: HeadState, sent: ForwardedJob, reason: str) -> None:
    if sent.started or sent.outcome:
        give_up(state, sent, f"Site {sent.site} gave the job back after starting it.")
        return
    job = _close(state, sent)
    record = job.record
    if record.state.has_ended:
        return
    if reason and record.spec.site != ANY:
        message = f"Site {sent.site} refused the job: {reason}"
        lifecycle.halt(state, job, Ending(State.FAILED, Cause.REJECTED, message))
        return
    record.away = ""
    transitions.move_if_legal(state, job, Phase.QUEUED)
    if reason:
        record.note = f"Site {sent.site} refused it: {reason}"
        state.sites.declined.setdefault(job.id, {})[sent.site] = state.now


def give_up(state: HeadState, sent: ForwardedJob, message: str) -> None:
    """Nobody can say whether the job ran, so it fails, and is not run again unasked."""
    job = _close(state, sent)
    for task in job.tasks:
        if task.spec.rerunnable is False:
            task.setbacks.spent.update(task.progress.pending | task.progress.cancelled)
            state.touch(job, task)
    if not job.record.state.has_ended:
        lifecycle.halt(state, job, Ending(State.FAILED, Cause.SYSTEM, message))


def on_report(state: HeadState, sent: ForwardedJob, report: m.JobReport) -> None:
    if sent.outcome:
        return
    job = state.jobs.by_id[sent.job]
    record = job.record
    state.touch(job)
    if report.started_at is not None:
        if not sent.started:
            sent.started = True
            _store(state, sent)
        record.started_at = record.started_at or _on_our_clock(state, job, report.started_at)
        record.nodes_used = list(dict.fromkeys((*(record.nodes_used or ()), *report.nodes)))[
            :100_000
        ]
        record.most_cores = max(record.most_cores, report.cores)
    if report.attempts:
        _take_attempts(state, job, report.attempts)
    for late in report.late_cpu_times:
        state.changes.helped.append(
            CompanionCpu(late.cpu_seconds, job.id, late.task, late.position, late.number)
        )
    for news in report.tasks:
        if 1 <= news.task <= len(job.tasks) and job.task(news.task).is_basic:
            _take_update(state, job, job.task(news.task), news)
    mirrored = Phase.RUNNING_REMOTELY if report.is_running else Phase.FORWARDED
    if report.outcome:
        sent.outcome = report.outcome
        _store(state, sent)
        if _may_have_outputs(job) and not sites.is_queue(state, sent.site):
            state.effects.append(FetchOutputs(sent))
        else:
            conclude(state, sent)
    else:
        transitions.move_if_legal(state, job, mirrored)
    if report.attempts and not report.outcome:
        _cancel_if_exhausted(state, job)


def _cancel_if_exhausted(state: HeadState, job: Job) -> None:
    """Another site cannot be made to wait, and would go on sending attempts."""
    record = job.record
    if job.open_instances and not record.ending and quotas.is_exhausted(state, record.owner):
        message = quotas.why_exhausted(state, record.owner)
        ending = Ending(State.CANCELLED, Cause.CANCELLED, message)
        remote_jobs.cancel(state, job, Cancel(Instances(job.id), message), record.owner, ending, {})


def _on_our_clock(state: HeadState, job: Job, moment: float) -> float:
    return max(job.record.submitted_at or 0.0, min(state.now, moment - state.skew))


def _take_attempts(state: HeadState, job: Job, attempts: list[m.AttemptReport]) -> None:
    usage = job.record.usage = job.record.usage or Usage()
    for news in attempts:
        if not 1 <= news.task <= len(job.tasks):
            continue
        task, position = job.task(news.task), news.position
        progress = task.progress
        if not task.is_basic:
            progress.size = progress.ended = max(progress.size, position + 1)
            if news.cause is not Cause.SUCCESS:
                progress.failed.add(position)
        elif position >= progress.size:
            continue
        elif news.cause is not Cause.SUCCESS or position not in progress.pending:
            # It may be requeued, here or anywhere, and its next attempt needs the next number.
            task.setbacks.attempts.bump(position)
            if task.spec.rerunnable is False and news.cause not in _NEVER_STARTED:
                task.setbacks.spent.add(position)
        ended = _on_our_clock(state, job, news.ended)
        seconds = min(ended, max(0.0, news.ended - news.started))
        storage.keep_attempt(
            state,
            job,
            Attempt(
                job.id, task.id, position, news.number, news.nodes, news.cores, ended - seconds,
                ended, news.cause.value, news.exit_code, news.signal, news.cpu_seconds,
                news.peak_memory, news.message,
            )
        )  # fmt: skip
        usage.longest_seconds = max(usage.longest_seconds, seconds)
        progress.attempts += 1
        progress.started_at = progress.started_at or ended - seconds
        progress.nodes = tuple(dict.fromkeys((*progress.nodes, *news.nodes.split(","))))[:64]
        state.touch(job, task)


def _take_update(state: HeadState, job: Job, task: Task, news: m.TaskUpdate) -> None:
    """An instance keeps its first outcome, so one that was cancelled here stays so."""
    record, progress = job.record, task.progress
    for outcome, positions in (
        (State.FAILED, news.failed),
        (State.CANCELLED, news.cancelled),
        (State.FINISHED, news.finished),
    ):
        cause = news.cause or Cause.SUCCESS
        fresh = positions & progress.pending
        tasks.end(state, job, task, fresh, outcome, cause, news.message, news.exit_code)
    running = record.running_away or {}
    running.pop(task.id, None)
    if positions := news.running & progress.pending:
        running[task.id] = positions
        progress.started_at = progress.started_at or state.now
        state.touch(job, task)
    record.running_away = running or None


@on(OutputsFetched)
def _on_outputs_fetched(state: HeadState, event: OutputsFetched) -> None:
    if sites.is_open(state, event.sent):
        conclude(state, event.sent, event.trouble)


def conclude(state: HeadState, sent: ForwardedJob, trouble: str = "") -> None:
    """End a job whose verdict and files are in. `trouble` says why its files are not."""
    assert sent.outcome is not None
    job = _close(state, sent)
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


def on_output(state: HeadState, sent: ForwardedJob, written: m.AttemptOutput) -> None:
    job = state.jobs.by_id[sent.job]
    if written.streams and 1 <= written.task <= len(job.tasks):
        task = job.task(written.task)
        if written.position < task.progress.size:
            streams = decode(written.streams, tuple[Stream | None, Stream | None])
            storage.keep_output(state, job, task.id, written.position, written.number, streams)
            state.touch(job)


def on_usage(state: HeadState, site: str, used: m.UsageReport) -> None:
    """A site can bill only users who have sent it work."""
    sent = sites.find_forwarded(state, site, used.job)
    job = state.jobs.by_id[sent.job] if sent else None
    user = owners.from_wire(used.user)
    if job is None and f"{site} {user}" not in state.sites.travellers:
        return
    payer = job.payer if job else None
    # Charges are summed by job, so one that has no job here needs a number of its own.
    state.counters.sequence += job is None
    state.changes.charges.append(
        Charge(
            payer.job if payer else -state.counters.sequence, site, used.node, used.hour,
            payer.owner if payer else owners.payer_name(user),
            payer.project if payer else used.project,
            used.attempts, used.cpu_seconds, used.core_seconds, used.gpu_seconds, used.peak_memory,
        )
    )  # fmt: skip
    if job:
        usage = job.record.usage = job.record.usage or Usage()
        usage.attempts += used.attempts
        usage.cpu_seconds += used.cpu_seconds
        usage.core_seconds += used.core_seconds
        usage.gpu_seconds += used.gpu_seconds
        usage.peak_memory_bytes = max(usage.peak_memory_bytes, used.peak_memory)
        state.touch(job)


def post_controls(state: HeadState) -> None:
    """Tell sites of the cancels and signals that users have asked for in this batch."""
    for each in state.sites.pending_controls:
        if isinstance(each.request, Cancel):
            control = m.JobControl(each.job, each.by, cancel=each.request)
        else:
            control = m.JobControl(each.job, each.by, signal=each.request)
        outbox.post(state, each.site, control)
    state.sites.pending_controls.clear()
