"""The `[[limit]]`, `[[owner]]` and `[projects.NAME]` tables of the head's configuration."""

from collections.abc import Set
from typing import Annotated as A

from msgspec import Struct

from hpcnode.model import kinds as k
from hpcnode.model.errors import BadInput
from hpcnode.model.terms import Term
from hpcnode.model.text import quoted
from hpcnode.model.who import WHO, Who

PERIODS = ("day", "week", "month", "quarter", "year")
HELD_AMOUNTS = ("cores", "gpus", "memory", "nodes", "running_jobs")
HOUR_AMOUNTS = ("core_hours", "gpu_hours")
AMOUNTS = (*HELD_AMOUNTS, "queued_jobs", "runtime", *HOUR_AMOUNTS)


def _number(value: object) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = -1.0
    if not 0 <= number <= 1e12:
        raise BadInput(f"{quoted(value)} is not a number from 0 to 1e12.", "Write it like 2.5.")
    return int(number) if number.is_integer() else number


_NUMBER = k.Kind("NUMBER", _number)

# fmt: off


class SharingLimit(Struct, frozen=True, kw_only=True, cache_hash=True):
    name: A[str, Term(k.NAME, "Its name in messages.", default="as who")] = ""
    who: A[Who, Term(WHO, "Whose jobs it limits: users, @groups, project:NAME or *.")] = Who()
    per: A[str, Term(k.choice(("user", "all")),
        "Each user has these amounts, or all have them together.")] = "user"
    cores: A[int | None, Term(k.COUNT, "Cores held at one time.")] = None
    gpus: A[int | None, Term(k.COUNT, "GPUs held at one time.")] = None
    memory: A[int | None, Term(k.SIZE, "Memory held at one time.")] = None
    nodes: A[int | None, Term(k.COUNT, "Nodes in use at one time.")] = None
    running_jobs: A[int | None, Term(k.COUNT, "Jobs that run at one time.")] = None
    queued_jobs: A[int | None, Term(k.COUNT, "Jobs that wait; one more is refused.")] = None
    runtime: A[float | None, Term(k.DURATION,
        "The longest time limit of a job. A job that names none gets this.")] = None
    core_hours: A[float | None, Term(_NUMBER, "Core hours in each period.")] = None
    gpu_hours: A[float | None, Term(_NUMBER, "GPU hours in each period.")] = None
    period: A[str, Term(k.choice(PERIODS), "When the hours start anew, by the calendar.")] = "month"
    borrow: A[bool, Term(k.FLAG, "Pre-emptible jobs may go past it.")] = False

    @property
    def counts_hours(self) -> bool:
        return self.core_hours is not None or self.gpu_hours is not None


class NodeOwner(Struct, frozen=True, kw_only=True, cache_hash=True):
    who: A[Who, Term(WHO, "Whose nodes they are.")] = Who()
    nodes: A[tuple[str, ...], Term(k.Kind("A,B", lambda v: tuple(k.NAMES.read(v)), list),
        "The nodes.")] = ()
    node_groups: A[tuple[str, ...], Term(k.Kind("A,B", lambda v: tuple(k.NAMES.read(v)), list),
        "Every node of these groups.")] = ()
    borrow: A[bool, Term(k.FLAG, "Others' pre-emptible jobs may use them while idle.")] = False
    where: str = ""  # the file and line, for a mistake that only the running head can see

    def has(self, node: str, groups: Set[str]) -> bool:
        return node in self.nodes or not groups.isdisjoint(self.node_groups)


class Project(Struct, frozen=True, kw_only=True):
    members: A[Who | None, Term(WHO, "Only they may charge it.", default="everyone")] = None
    share: A[float, Term(_NUMBER, "Its weight under fair share.")] = 1


# fmt: on
