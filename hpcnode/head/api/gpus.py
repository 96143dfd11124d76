"""The list of GPUs, and what a running job uses now."""

import trio

from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views.nodes import cards
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.states import State
from hpcnode.model.views import GpuView, JobStats
from hpcnode.protocol.gpus import ListGpus, MeasureJob, ReadJobStats

_ANSWER_SECONDS = 10.0


@handles(ListGpus, Access.USER)
async def list_gpus(head: Head, caller: Caller, request: ListGpus) -> list[GpuView]:
    state = head.state
    names = dict.fromkeys(request.nodes) or sorted(state.nodes.by_name)
    return [view for name in names for view in cards.gpu_views(state, state.node(name))]


@handles(ReadJobStats, Access.USER)
async def read_job_stats(head: Head, caller: Caller, request: ReadJobStats) -> JobStats:
    record = await head.record(request.job)
    job = head.state.jobs.by_id.get(record.id)
    if record.away and not record.state.has_ended:
        raise Refused(f"Job {record.id} is at site {record.away}.", "Its use is known at its end.")
    if job is None or job.run is None or record.state is not State.RUNNING:
        raise Refused(
            f"Job {record.id} is {record.state}, so it uses nothing now.",
            f"`hpcnode job view {record.id}` shows what it has used.",
        )
    held = job.run.allocation.held.values()
    stats = JobStats(
        id=job.id,
        cores=sum(amount.cores for amount in held),
        gpus=round(sum(amount.gpu_amount for amount in held), 2),
    )

    async def measure(node: str) -> None:
        try:
            use = await head.nodes.ask(node, MeasureJob(stats.id), _ANSWER_SECONDS)
        except HpcnodeError:  # as release 0.1.0 answers too
            stats.unmeasured_nodes = sorted([*stats.unmeasured_nodes, node])
            return
        stats.cores_busy = round(stats.cores_busy + use.cores, 2)
        stats.cpu_seconds = round(stats.cpu_seconds + use.cpu_seconds, 2)
        stats.memory_bytes += use.memory
        stats.gpus_busy = round(stats.gpus_busy + use.gpus, 2)
        stats.gpu_memory_bytes += use.gpu_memory

    async with trio.open_nursery() as nursery:
        for node in {pool.record.node for pool in job.run.pools.values()}:
            nursery.start_soon(measure, node)
    return stats
