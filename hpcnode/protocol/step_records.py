"""The head's record of a group of steps that were started together, such as the ranks of a world.

Whoever starts them reports them, since the head itself only joins their connections.
"""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request

Count = Annotated[int, Meta(ge=0, lt=1 << 31)]


class StepView(Struct, kw_only=True):
    job_id: int
    task_id: int
    index: int | None
    attempt: int
    number: int  # from 0 in each attempt
    name: str
    nodes: list[str]
    ranks: int
    cores: int
    started_at: datetime | None
    ended_at: datetime | None  # None also if its end was never reported
    exit_code: int | None  # 128 + the signal, if one ended it
    signal: int | None


class BeginStep(Request[int]):
    """Gives its number. `lease` and `position` are those of the `AttemptAddress`."""

    job: int
    lease: int
    position: int
    name: Annotated[str, Meta(max_length=256)]
    nodes: list[str]
    ranks: Count
    cores: Count

    def act(self) -> Act:
        return Act("job step", str(self.job), "begin", self.job)


class EndStep(Request[None]):
    job: int
    lease: int
    position: int
    number: Count
    exit_code: Count
    signal: Count | None = None

    def act(self) -> Act:
        return Act("job step", str(self.job), "end", self.job)


class ListSteps(Request[list[StepView]]):
    """A page, in order of job, task, index, attempt and number. An empty one is the last."""

    jobs: Annotated[list[int], Meta(max_length=10_000)]
    after: StepView | None = None
