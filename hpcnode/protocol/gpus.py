"""Requests about GPUs, and about what a running job uses."""

from msgspec import Struct

from hpcnode.model.views import GpuView, JobStats
from hpcnode.protocol.requests import Request


class ListGpus(Request[list[GpuView]]):
    nodes: list[str] = []  # by default, all


class ReadJobStats(Request[JobStats]):
    job: int


class MeasuredUse(Struct, array_like=True):
    cores: float
    memory: int
    gpus: float
    gpu_memory: int
    cpu_seconds: float = 0.0


class MeasureJob(Request[MeasuredUse]):
    """Asked of a node that has protocol 2: what the job's processes there use now."""

    job: int
