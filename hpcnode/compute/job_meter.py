"""Measuring what jobs' processes use now. It costs nothing until somebody asks."""

from contextlib import suppress
from dataclasses import dataclass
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


@dataclass
class _Use:
    """Of one job's processes. One that has ended counts in its parent's time."""

    seconds: float = 0.0
    shepherd_seconds: float = 0.0  # They include those of the shepherds' earlier tasks.
    memory: int = 0
    cores: float = 0.0


class JobMeter:
    def __init__(self, core: NodeCore, supervisor: Supervisor, gpus: GpuWatch) -> None:
        self._core, self._supervisor, self._gpus = core, supervisor, gpus
        self._lock = trio.Lock()
        self._measured_at = -inf
        self._by_job: dict[int, _Use] = {}

    async def measure(self, request: MeasureJob) -> MeasuredUse:
        async with self._lock:
            if trio.current_time() > self._measured_at + _FRESH_SECONDS:
                self._by_job = await self._measure_all()
                self._measured_at = trio.current_time()
        use = self._by_job.get(request.job, _Use())
        on_gpus = [each for each in self._gpus.attempts.values() if each.job == request.job]
        gpus, gpu_memory = sum(each.busy for each in on_gpus), sum(each.memory for each in on_gpus)
        return MeasuredUse(use.cores, use.memory, gpus, gpu_memory, use.seconds)

    async def _measure_all(self) -> dict[int, _Use]:
        jobs = {}  # by the pid of each shepherd
        for grant in self._core.running():
            if pid := self._supervisor.shepherd_pid((grant.lease, grant.position)):
                jobs[pid] = grant.job
        before = await trio.to_thread.run_sync(_sample, jobs, False, abandon_on_cancel=True)
        began = trio.current_time()
        await trio.sleep(_SPAN_SECONDS)
        after = await trio.to_thread.run_sync(_sample, jobs, True, abandon_on_cancel=True)
        span = trio.current_time() - began
        for job, use in after.items():
            earlier = before[job].seconds + before[job].shepherd_seconds
            use.cores = max(use.seconds + use.shepherd_seconds - earlier, 0) / span
        return after


def _sample(jobs: dict[int, int], with_memory: bool) -> dict[int, _Use]:
    uses, job_of = {job: _Use() for job in jobs.values()}, dict(jobs)
    for found in processes.with_descendants(jobs, processes.every_process()):
        job = job_of[found.pid] = jobs.get(found.pid) or job_of[found.parent]
        with suppress(psutil.Error):
            process = psutil.Process(found.pid)
            seconds = sum(process.cpu_times()[:4])
            if found.pid in jobs:
                uses[job].shepherd_seconds += seconds
            else:
                uses[job].seconds += seconds
                uses[job].memory += process.memory_full_info().pss if with_memory else 0
    return uses
