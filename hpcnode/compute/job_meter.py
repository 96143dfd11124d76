"""Measuring what jobs' processes use now. It costs nothing until somebody asks."""

from collections import Counter
from contextlib import suppress
from math import inf

import psutil
import trio

from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.supervisor.gpu_watch import GpuWatch
from hpcnode.compute.supervisor.supervisor import Supervisor
from hpcnode.launcher import processes
from hpcnode.protocol.gpus import MeasuredUse, MeasureJob

_SPAN_SECONDS = 0.5
_FRESH_SECONDS = 0.5  # One measurement serves all jobs, and all who ask meanwhile.


class JobMeter:
    def __init__(self, core: NodeCore, supervisor: Supervisor, gpus: GpuWatch) -> None:
        self._core, self._supervisor, self._gpus = core, supervisor, gpus
        self._lock = trio.Lock()
        self._measured_at = -inf
        self._by_job: dict[int, tuple[float, int, float]] = {}

    async def measure(self, request: MeasureJob) -> MeasuredUse:
        async with self._lock:
            if trio.current_time() > self._measured_at + _FRESH_SECONDS:
                self._by_job = await self._measure_all()
                self._measured_at = trio.current_time()
        cores, memory, seconds = self._by_job.get(request.job, (0.0, 0, 0.0))
        on_gpus = [use for use in self._gpus.attempts.values() if use.job == request.job]
        gpus, gpu_memory = sum(use.busy for use in on_gpus), sum(use.memory for use in on_gpus)
        return MeasuredUse(cores, memory, gpus, gpu_memory, seconds)

    async def _measure_all(self) -> dict[int, tuple[float, int, float]]:
        jobs = {}  # by the pid of each shepherd
        for grant in self._core.running():
            if pid := self._supervisor.shepherd_pid((grant.lease, grant.position)):
                jobs[pid] = grant.job
        before, _, _ = await trio.to_thread.run_sync(_totals, jobs, False, abandon_on_cancel=True)
        began = trio.current_time()
        await trio.sleep(_SPAN_SECONDS)
        after, memory, own = await trio.to_thread.run_sync(
            _totals, jobs, True, abandon_on_cancel=True
        )
        seconds = trio.current_time() - began
        return {
            job: (max(after[job] - before[job], 0) / seconds, memory[job], own[job])
            for job in after
        }


def _totals(
    jobs: dict[int, int], with_memory: bool
) -> tuple[dict[int, float], Counter[int], dict[int, float]]:
    """CPU seconds and bytes by job. A process that has ended counts in its parent's time.

    The last are the seconds without the shepherds', which include those of their earlier tasks.
    """
    seconds, memory = dict.fromkeys(jobs.values(), 0.0), Counter[int]()
    job_of, own = dict(jobs), dict(seconds)
    for found in processes.with_descendants(jobs, processes.every_process()):
        job = job_of[found.pid] = jobs.get(found.pid) or job_of[found.parent]
        with suppress(psutil.Error):
            process = psutil.Process(found.pid)
            seconds[job] += (used := sum(process.cpu_times()[:4]))
            if with_memory and found.pid not in jobs:
                own[job] += used
                memory[job] += process.memory_full_info().pss
    return seconds, memory, own
