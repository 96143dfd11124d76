"""What a queuing system did, put into the words that a linked head would use. Pure."""

from hpcnode.head.core import lifecycle
from hpcnode.head.federation.queues.instance_folder import ScriptResult, cores_of
from hpcnode.head.federation.queues.profile import Profile
from hpcnode.head.forwarding import sending
from hpcnode.head.forwarding.load import GUESSED_SECONDS
from hpcnode.head.state.entities import Job
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending
from hpcnode.head.state.sites import ForwardedJob, QueueJob
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State
from hpcnode.model.units import format_duration
from hpcnode.protocol import grid as m
from hpcnode.protocol.framing import encode

Row = dict[str, str]


def _number(row: Row, name: str, otherwise: int) -> int:
    text = row.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 9 else otherwise


def load_of(profile: Profile, arch: str, jobs: list[Row], nodes: list[Row]) -> m.SiteLoad:
    nodes = list({node["name"]: node for node in nodes}.values())
    free_nodes = [
        # Only a job that says so has a node to itself there, so every node counts as idle.
        m.FreeNode(arch, free, _number(node, "memory_mib", 1 << 30) << 20, 0, True)
        for node in nodes
        if (free := _number(node, "free", 0))
    ]
    waiting = [job for job in jobs if job["state"] in profile.waiting]
    cores, free_cores = sum(_number(n, "cores", 0) for n in nodes), sum(v.cores for v in free_nodes)
    return m.SiteLoad(
        cores=cores,
        free_cores=free_cores,
        free_nodes=sorted(free_nodes, key=lambda free_node: -free_node.cores)[:256],
        archs=[arch],
        waiting=len(waiting),
        running_work=max(0, cores - free_cores) * GUESSED_SECONDS,
        waiting_work=sum(_number(job, "cores", 1) for job in waiting) * GUESSED_SECONDS,
    )


def note_running(state: HeadState, sent: ForwardedJob, queue_job: QueueJob, node: str) -> None:
    job = state.jobs.by_id[sent.job]
    queue_job.node, job.record.note = node or sent.site, ""
    state.sites.queue_jobs.put(queue_job.tag, queue_job)
    running = _running(job, queue_job.task) | RangeSet.of([queue_job.position])
    news = m.TaskUpdate(queue_job.task, RangeSet(), RangeSet(), RangeSet(), running)
    cores, now = cores_of(job.task(queue_job.task)), state.now + state.skew
    sending.on_report(
        state, sent, m.JobReport(job.id, True, now, [queue_job.node], cores, [news], [])
    )


def _running(job: Job, task: int) -> RangeSet:
    return (job.record.running_away or {}).get(task, RangeSet())


def judge(
    profile: Profile, job: Job, queue_job: QueueJob, outcome: ScriptResult, said: str
) -> tuple[Cause, str]:
    """`said` is the queuing system's word for how its job ended, if that was asked."""
    task, code = job.task(queue_job.task), outcome.exit_code
    if code in (task.spec.valid_exit_codes or (0,)):
        return Cause.SUCCESS, ""
    if queue_job.position not in task.progress.pending:
        return Cause.CANCELLED, "It was cancelled."
    is_late = (
        queue_job.limit and code in (124, 137) and outcome.ended - outcome.began >= queue_job.limit
    )
    if is_late or said in profile.out_of_time:
        if queue_job.limit and queue_job.limit != task.spec.runtime:
            return Cause.JOB_TIME_LIMIT, "The job ran past its time limit."
        return Cause.TIME_LIMIT, f"It ran past its time limit at site {queue_job.site}."
    if said in profile.out_of_memory:
        return Cause.OUT_OF_MEMORY, f"It ran out of memory at site {queue_job.site}."
    if code is None:
        how = f"as {said}" if said else "without a word"
        return (
            Cause.SYSTEM,
            f"Job {queue_job.id} of site {queue_job.site} ended {how}, before the task did.",
        )
    message = f"It exited with code {code} on {outcome.node} at site {queue_job.site}."
    # A job that is cancelled or pre-empted there gets TERM, which looks like any other bad exit.
    return Cause.EXIT_CODE, message + (f" There, job {queue_job.id} is {said}." if said else "")


def record(
    state: HeadState,
    sent: ForwardedJob,
    queue_job: QueueJob,
    outcome: ScriptResult,
    cause: Cause,
    message: str,
) -> None:
    """The attempt, its output and its bill go into one commit with the queue_job's end."""
    job = state.jobs.by_id[sent.job]
    task, one = job.task(queue_job.task), RangeSet.of([queue_job.position])
    number, cores = task.attempt_number(queue_job.position), cores_of(task)
    node, seconds = (
        queue_job.node or outcome.node or sent.site,
        max(0.0, outcome.ended - outcome.began),
    )
    attempt = m.AttemptReport(
        task.id, queue_job.position, number, node, cores, outcome.began, outcome.ended, cause,
        outcome.exit_code, None, outcome.cpu_seconds, outcome.peak_memory, message,
    )  # fmt: skip
    finished, failed = (one, RangeSet()) if cause is Cause.SUCCESS else (RangeSet(), one)
    running = _running(job, task.id) - one
    news = m.TaskUpdate(
        task.id, finished, failed, RangeSet(), running, cause, outcome.exit_code, message
    )
    if cause is Cause.JOB_TIME_LIMIT:
        end_if_late(state, job, at_once=True)
    report = m.JobReport(job.id, True, outcome.began, [node], cores, [news], [attempt])
    sending.on_report(state, sent, report)
    if any(outcome.streams):
        streams = encode(outcome.streams)
        sending.on_output(
            state, sent, m.AttemptOutput(job.id, task.id, queue_job.position, number, streams)
        )
    hour = int((state.now + state.skew) // 3600)
    usage_report = m.UsageReport(
        job.id, job.record.owner, "", node, hour, 1, outcome.cpu_seconds, seconds * cores, 0.0,
        outcome.peak_memory,
    )  # fmt: skip
    sending.on_usage(state, sent.site, usage_report)
    close(state, queue_job)


def close(state: HeadState, queue_job: QueueJob) -> None:
    queue_job.is_done = True
    state.sites.queue_jobs.put(queue_job.tag, queue_job)


def seconds_left(state: HeadState, job: Job) -> float | None:
    record = job.record
    if not record.spec.runtime:
        return None
    return record.spec.runtime - (state.now - (record.started_at or state.now))


def end_if_late(state: HeadState, job: Job, *, at_once: bool = False) -> None:
    left = seconds_left(state, job)
    if left is not None and (at_once or left <= 0) and not job.record.state.has_ended:
        message = (
            f"The job reached its time limit of {format_duration(job.record.spec.runtime or 0)}."
        )
        lifecycle.halt(state, job, Ending(State.CANCELLED, Cause.JOB_TIME_LIMIT, message))


def finish(state: HeadState, sent: ForwardedJob) -> None:
    """Nothing of the job is left at the queuing system."""
    job = state.jobs.by_id[sent.job]
    ending = job.record.ending or lifecycle.verdict(job)
    verdict = m.JobOutcome(ending.state, ending.cause, ending.message)
    sending.on_report(state, sent, m.JobReport(job.id, False, None, [], 0, [], [], verdict))
