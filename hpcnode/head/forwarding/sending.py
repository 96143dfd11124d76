"""The home site's part: hand a job over, and take it back.

While `JobRecord.generation` is set, the other site may be running the job. Only that site's
word, a `Declined` or an outcome, clears it. That is why a job never runs in two places.
"""

from msgspec import structs

from hpcnode.head.core import lifecycle, transitions
from hpcnode.head.forwarding import outbox
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import ForwardedJob
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import Ending
from hpcnode.head.views.federation import sites
from hpcnode.head.views.federation.destinations import HOME_TERMS
from hpcnode.model import limits, owners
from hpcnode.model.execution.local_names import without_homes
from hpcnode.model.settings.sites import ANY
from hpcnode.model.states import Cause, State
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import encode
from hpcnode.protocol.requests import Cancel

_LARGEST_OFFER = limits.FRAME_BYTES - 2 * limits.MIB


def store(state: HeadState, sent: ForwardedJob) -> None:
    state.sites.forwarded.put(str(sent.job), sent)
    index(state, sent)


def index(state: HeadState, sent: ForwardedJob) -> None:
    unstarted = state.sites.unstarted.setdefault(sent.site, {})
    if sent.started or sent.outcome:
        unstarted.pop(sent.job, None)
    else:
        unstarted[sent.job] = sent


def send(state: HeadState, job: JobEntry, site: str) -> None:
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
    if f"{site} {record.owner}" not in state.sites.forwarded_owners:
        state.sites.forwarded_owners.put(f"{site} {record.owner}", True)
    store(state, sent)
    state.queue.waiting.remove(job.id)
    state.touch(job)


def _offer(job: JobEntry) -> m.Offer:
    record = job.record
    origins = {task.origin.key: task.origin.value for task in job.tasks}
    numbers = {key: number for number, key in enumerate(origins)}
    spec = structs.replace(
        without_homes(record.spec),
        tasks=[without_homes(task.spec) for task in job.tasks],
        **dict.fromkeys(HOME_TERMS),
    )
    origin_of = [numbers[task.origin.key] for task in job.tasks]
    return m.Offer(
        job.id,
        record.generation,
        owners.to_wire(record.owner),
        spec,
        [*origins.values()],
        origin_of,
        _prior_progress(job),
    )


def _prior_progress(job: JobEntry) -> list[m.PriorProgress]:
    found = []
    for task in job.tasks:
        progress = task.progress
        if progress.ended or progress.retry_counts:
            prior = m.PriorProgress(
                task=task.id,
                size=progress.size,
                pending=progress.pending,
                failed=progress.failed,
                cancelled=progress.cancelled,
                attempts=progress.retry_counts.attempts.levels if progress.retry_counts else [],
            )
            found.append(prior)
    return found


def recall(state: HeadState, sent: ForwardedJob) -> None:
    sent.recalled = True
    outbox.post(state, sent.site, m.RecallJob(sent.job))
    store(state, sent)


def close(state: HeadState, sent: ForwardedJob) -> JobEntry:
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
    job = close(state, sent)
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
    job = close(state, sent)
    for task in job.tasks:
        if task.spec.rerunnable is False:
            task.retry_counts.may_have_started.update(
                task.progress.pending | task.progress.cancelled
            )
            state.touch(job, task)
    if not job.record.state.has_ended:
        lifecycle.halt(state, job, Ending(State.FAILED, Cause.SYSTEM, message))


def post_controls(state: HeadState) -> None:
    """Tell sites of the cancels and signals that users have asked for in this batch."""
    for each in state.sites.pending_controls:
        if isinstance(each.request, Cancel):
            control = m.JobControl(each.job, each.by, cancel=each.request)
        else:
            control = m.JobControl(each.job, each.by, signal=each.request)
        outbox.post(state, each.site, control)
    state.sites.pending_controls.clear()
