"""Reading what a queuing system shows: its load, and why a job of ours ended."""

from hpcnode.head.events.queue_jobs import ScriptResult
from hpcnode.head.federation.queues.profile import Profile
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.parts.sites import QueueJob
from hpcnode.head.views.federation.sites import GUESSED_SECONDS
from hpcnode.model.states import Cause
from hpcnode.protocol.grid import FreeNode, SiteLoad

Row = dict[str, str]

_TIMEOUT_EXIT_CODES = (124, 137)  # of `timeout`, after TERM and after KILL


def _number(row: Row, name: str, otherwise: int) -> int:
    text = row.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 9 else otherwise


def load_of(profile: Profile, arch: str, jobs: list[Row], nodes: list[Row]) -> SiteLoad:
    # A node is listed once for each partition that it is in.
    nodes = list({node["name"]: node for node in nodes}.values())
    free_nodes = []
    for node in nodes:
        if free := _number(node, "free", 0):
            memory = _number(node, "memory_mib", 1 << 30) << 20
            # Only a job that says so has a node to itself there, so every node counts as idle.
            free_nodes.append(FreeNode(arch, free, memory, gpus=0, is_idle=True, os=profile.os))
    waiting = [job for job in jobs if job["state"] in profile.waiting]
    cores = sum(_number(node, "cores", 0) for node in nodes)
    free_cores = sum(node.cores for node in free_nodes)
    return SiteLoad(
        cores=cores,
        free_cores=free_cores,
        free_nodes=sorted(free_nodes, key=lambda node: -node.cores)[:256],
        archs=[arch],
        systems=[profile.os] if profile.os else [],
        waiting=len(waiting),
        running_work=max(0, cores - free_cores) * GUESSED_SECONDS,
        waiting_work=sum(_number(job, "cores", 1) for job in waiting) * GUESSED_SECONDS,
    )


def judge(
    profile: Profile, job: JobEntry, queue_job: QueueJob, result: ScriptResult, last_state: str
) -> tuple[Cause, str]:
    """`last_state` is the queuing system's word for how its job ended, if that was asked."""
    task, code = job.task(queue_job.task), result.exit_code
    site, limit = queue_job.site, queue_job.limit
    if code in (task.spec.valid_exit_codes or (0,)):
        return Cause.SUCCESS, ""
    if queue_job.position not in task.progress.pending:
        return Cause.CANCELLED, "It was cancelled."
    is_late = limit and code in _TIMEOUT_EXIT_CODES and result.ended - result.began >= limit
    if is_late or last_state in profile.out_of_time:
        if limit and limit != task.spec.runtime:
            return Cause.JOB_TIME_LIMIT, "The job ran past its time limit."
        return Cause.TIME_LIMIT, f"It ran past its time limit at site {site}."
    if last_state in profile.out_of_memory:
        return Cause.OUT_OF_MEMORY, f"It ran out of memory at site {site}."
    if code is None:
        how = f"as {last_state}" if last_state else "without a word"
        return Cause.SYSTEM, f"Job {queue_job.id} of site {site} ended {how}, before the task did."
    message = f"It exited with code {code} on {result.node} at site {site}."
    # A job that is cancelled or pre-empted there gets TERM, which looks like any other bad exit.
    if last_state:
        message += f" There, job {queue_job.id} is {last_state}."
    return Cause.EXIT_CODE, message
