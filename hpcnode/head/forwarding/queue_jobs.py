"""Playing the far site for another queuing system.

Each instance becomes one job there. What that does is put into the reports that a linked head
would send, so that home mirrors both kinds of site with the same code.
"""

from itertools import islice
from math import inf

from hpcnode.head.core import lifecycle
from hpcnode.head.core.handlers import on
from hpcnode.head.events import queue_jobs as events
from hpcnode.head.events.queue_jobs import ScriptResult
from hpcnode.head.events.sites import SitesConfigured
from hpcnode.head.forwarding import mirroring, sending
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import ConnectedSite, ForwardedJob, QueueJob
from hpcnode.head.state.records import Ending
from hpcnode.head.views.federation import sites
from hpcnode.model.ranges import RangeSet
from hpcnode.model.settings.sites import terms_for
from hpcnode.model.states import Cause, State
from hpcnode.model.text import printable
from hpcnode.model.units import format_duration
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import encode

_MOST_OF_A_JOB = 100  # in the other queue at once


@on(SitesConfigured)
def _on_configured(state: HeadState, event: SitesConfigured) -> None:
    names = sites.site_names(state)
    for sent in list(state.sites.forwarded.values()):
        if sent.site not in names:
            message = f"Site {sent.site} is no longer configured. The job may have run there."
            sending.give_up(state, sent, message)


@on(events.QueuePolled)
def _on_polled(state: HeadState, event: events.QueuePolled) -> None:
    state.sites.peers[event.site] = ConnectedSite(
        session=0, is_synced=True, load=event.load, load_covers=event.load_covers
    )
    state.sites.must_route = True


@on(events.QueueJobsReviewed)
def _on_reviewed(state: HeadState, event: events.QueueJobsReviewed) -> list[QueueJob]:
    sent = sites.find_forwarded(state, event.site, event.job)
    if sent is None:
        return []
    job = state.jobs.by_id[sent.job]
    reviewed = [state.sites.queue_jobs[tag] for tag in event.tags]
    present = [queue_job for queue_job in reviewed if not queue_job.is_done]
    if job.open_instances and not present and _seconds_left(state, job) <= 0:
        _end_at_time_limit(state, job)
    if sent.recalled and not sent.started:
        if not present:
            job.record.note = ""
            sending.on_declined(state, sent, "")
        return []
    if not present and not job.open_instances:
        _finish(state, sent, job)
        return []
    fresh = _next_queue_jobs(state, sent, present, event.nonce)
    for queue_job in fresh:
        _store(state, queue_job)
    return fresh


def _next_queue_jobs(
    state: HeadState, sent: ForwardedJob, present: list[QueueJob], nonce: str
) -> list[QueueJob]:
    job, terms = state.jobs.by_id[sent.job], terms_for(state.config, sent.site)
    seconds_left = _seconds_left(state, job)
    if seconds_left <= 0:
        return []
    taken = {(queue_job.task, queue_job.position) for queue_job in present}
    span = job.record.spec.cores
    cores_left = span.high if span and span.high else inf
    cores_left -= sum(sites.queue_cores(job.task(queue_job.task)) for queue_job in present)
    fresh: list[QueueJob] = []
    for task in [task for ready in job.ready.values() for task in ready.tasks.values()]:
        cores, limit = sites.queue_cores(task), min(task.spec.runtime or inf, seconds_left)
        for position in islice(task.progress.pending, task.ready_count):
            if (task.id, position) in taken:
                continue
            if len(taken) >= _MOST_OF_A_JOB or (taken and cores > cores_left):
                return fresh
            taken.add((task.id, position))
            cores_left -= cores
            queue_job = QueueJob(
                tag=f"{state.site_name}-{job.id}.{task.id}.{position}-{nonce}",
                site=sent.site,
                folder=terms.folder,
                account=terms.account or job.record.owner,
                job=job.id,
                task=task.id,
                position=position,
                limit=None if limit == inf else limit,
            )
            fresh.append(queue_job)
    return fresh


@on(events.QueueJobSubmitted)
def _on_submitted(state: HeadState, event: events.QueueJobSubmitted) -> None:
    queue_job = state.sites.queue_jobs[event.tag]
    queue_job.id = event.id
    _store(state, queue_job)


@on(events.QueueJobRefused)
def _on_refused(state: HeadState, event: events.QueueJobRefused) -> None:
    queue_job, sent = _find(state, event.tag)
    queue_job.refusals += 1
    _store(state, queue_job)
    if sent is None or not event.is_final:
        return
    others = [
        other
        for other in state.sites.queue_jobs.values()
        if other.job == sent.job and not other.is_done and other is not queue_job
    ]
    # A submission that seemed to fail may have got through, and could yet run.
    if sent.started or any(other.id or other.refusals for other in others):
        now = state.now + state.skew
        result = ScriptResult("", now, now, None, 0.0, 0, (None, None))
        _on_ended(state, events.QueueJobEnded(event.tag, result, Cause.START_FAILED, event.reason))
        return
    for each in (queue_job, *others):
        _close(state, each)
    sending.on_declined(state, sent, event.reason)


@on(events.QueueJobWaiting)
def _on_waiting(state: HeadState, event: events.QueueJobWaiting) -> None:
    """The note is not worth a commit: each poll makes it anew."""
    queue_job, sent = _find(state, event.tag)
    if sent and not sent.started:
        note = f"There it is job {queue_job.id}: {event.reason}."
        state.jobs.by_id[sent.job].record.note = printable(note[:200])


@on(events.QueueJobStarted)
def _on_started(state: HeadState, event: events.QueueJobStarted) -> None:
    queue_job, sent = _find(state, event.tag)
    if sent is None:
        return
    job = state.jobs.by_id[sent.job]
    job.record.note = ""
    queue_job.node = event.node or sent.site
    _store(state, queue_job)
    running = _running(job, queue_job.task) | RangeSet.of([queue_job.position])
    report = m.JobReport(
        job=job.id,
        is_running=True,
        started_at=state.now + state.skew,
        nodes=[queue_job.node],
        cores=sites.queue_cores(job.task(queue_job.task)),
        tasks=[m.TaskUpdate(queue_job.task, RangeSet(), RangeSet(), RangeSet(), running)],
        attempts=[],
    )
    mirroring.on_report(state, sent, report)


@on(events.QueueJobEnded)
def _on_ended(state: HeadState, event: events.QueueJobEnded) -> None:
    """The attempt, its output and its usage go into one commit with the queue job's end."""
    queue_job, sent = _find(state, event.tag)
    _close(state, queue_job)
    if sent is None:
        return
    job, result = state.jobs.by_id[sent.job], event.result
    task, position = job.task(queue_job.task), queue_job.position
    number, cores = task.attempt_number(position), sites.queue_cores(task)
    node = queue_job.node or result.node or sent.site
    attempt = m.AttemptReport(
        task=task.id,
        position=position,
        number=number,
        nodes=node,
        cores=cores,
        started=result.began,
        ended=result.ended,
        cause=event.cause,
        exit_code=result.exit_code,
        signal=None,
        cpu_seconds=result.cpu_seconds,
        peak_memory=result.peak_memory,
        message=event.message,
    )
    instance, has_succeeded = RangeSet.of([position]), event.cause is Cause.SUCCESS
    update = m.TaskUpdate(
        task=task.id,
        finished=instance if has_succeeded else RangeSet(),
        failed=RangeSet() if has_succeeded else instance,
        cancelled=RangeSet(),
        running=_running(job, task.id) - instance,
        cause=event.cause,
        exit_code=result.exit_code,
        message=event.message,
    )
    if event.cause is Cause.JOB_TIME_LIMIT:
        _end_at_time_limit(state, job)
    report = m.JobReport(job.id, True, result.began, [node], cores, [update], [attempt])
    mirroring.on_report(state, sent, report)
    if any(result.streams) or result.result_file:
        streams = encode(result.streams) if any(result.streams) else b""
        output = m.AttemptOutput(job.id, task.id, position, number, streams, 0, result.result_file)
        mirroring.on_output(state, sent, output)
    used = m.UsageReport(
        job=job.id,
        user=job.record.owner,
        project="",
        node=node,
        hour=int((state.now + state.skew) // 3600),
        attempts=1,
        cpu_seconds=result.cpu_seconds,
        core_seconds=max(0.0, result.ended - result.began) * cores,
        gpu_seconds=0.0,
        peak_memory=result.peak_memory,
    )
    mirroring.on_usage(state, sent.site, used)


@on(events.QueueJobWithdrawn)
def _on_withdrawn(state: HeadState, event: events.QueueJobWithdrawn) -> None:
    _close(state, state.sites.queue_jobs[event.tag])


@on(events.QueueFolderRemoved)
def _on_folder_removed(state: HeadState, event: events.QueueFolderRemoved) -> None:
    state.sites.queue_jobs.remove(event.tag)


def _find(state: HeadState, tag: str) -> tuple[QueueJob, ForwardedJob | None]:
    """Its job has been given up if the site left the configuration during a poll."""
    queue_job = state.sites.queue_jobs[tag]
    return queue_job, sites.find_forwarded(state, queue_job.site, queue_job.job)


def _store(state: HeadState, queue_job: QueueJob) -> None:
    state.sites.queue_jobs.put(queue_job.tag, queue_job)


def _close(state: HeadState, queue_job: QueueJob) -> None:
    queue_job.is_done = True
    _store(state, queue_job)


def _running(job: JobEntry, task: int) -> RangeSet:
    return (job.record.running_away or {}).get(task, RangeSet())


def _seconds_left(state: HeadState, job: JobEntry) -> float:
    record = job.record
    if not record.spec.runtime:
        return inf
    return record.spec.runtime - (state.now - (record.started_at or state.now))


def _end_at_time_limit(state: HeadState, job: JobEntry) -> None:
    runtime = job.record.spec.runtime
    if runtime and not job.record.state.has_ended:
        message = f"The job reached its time limit of {format_duration(runtime)}."
        lifecycle.halt(state, job, Ending(State.CANCELLED, Cause.JOB_TIME_LIMIT, message))


def _finish(state: HeadState, sent: ForwardedJob, job: JobEntry) -> None:
    """Nothing of the job is left at the queuing system."""
    ending = job.record.ending or lifecycle.verdict(job)
    outcome = m.JobOutcome(ending.state, ending.cause, ending.message)
    mirroring.on_report(state, sent, m.JobReport(job.id, False, None, [], 0, [], [], outcome))
