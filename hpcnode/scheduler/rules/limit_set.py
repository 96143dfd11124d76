"""Which limits a job falls under, and what the shell knows of them."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from hpcnode.model.resources import Resources
from hpcnode.model.settings.sharing import SharingLimit
from hpcnode.model.who import JobNames


class Allowance(NamedTuple):
    """A limit's amounts, as one user has them or as all have them together."""

    limit: SharingLimit
    user: str  # empty if they are for all

    @property
    def key(self) -> str:
        """Its hours are stored under this, so they outlast a new name or amount."""
        limit = self.limit
        return f"{limit.period} {limit.who} {self.user}"


class LimitSet:
    """The configuration's limits, with each kind of job's looked up once."""

    def __init__(self, limits: tuple[SharingLimit, ...] = ()) -> None:
        self.limits = limits
        self.count_hours = any(limit.counts_hours for limit in limits)
        self.read_runtime = self.count_hours or any(limit.runtime for limit in limits)
        self.fitting: set[object] = set()  # kinds of job that are known to fit them, on idle nodes
        self.allowances = lru_cache(maxsize=16384)(self._allowances)

    def _allowances(self, owner: str, names: JobNames) -> tuple[Allowance, ...]:
        return tuple(
            Allowance(limit, owner if limit.per == "user" else "")
            for limit in self.limits
            if limit.who.matches(names)
        )


class Charged(NamedTuple):
    """What an allowance has been charged in its period."""

    core_seconds: float = 0.0
    gpu_seconds: float = 0.0


class Bound(NamedTuple):
    """What one amount of one limit leaves for a job, beside the other jobs."""

    allowance: Allowance
    amount: str  # as the configuration calls it
    resource: str  # a field of `Resources`, or "nodes"
    most: int
    shared_nodes: frozenset[str] = frozenset()  # the others are on these, so they cost nothing
    is_spent: bool = False  # no hours are left, however short the job

    def need(self, amount: Resources, nodes: Iterable[str]) -> int:
        if self.resource == "nodes":
            return sum(name not in self.shared_nodes for name in nodes)
        return int(getattr(amount, self.resource))

    @property
    def is_of_time(self) -> bool:
        return self.amount in ("runtime", "core_hours", "gpu_hours")
