"""Steps: processes started inside a running attempt, on any of its nodes.

After the reply to `OpenStep`, the connection leads to the step's shepherd and carries the frames
of `launcher.stepframes`.
"""

from msgspec import Struct, field

from hpcnode.model.states import Cause
from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request

# A task with this free term does not start its command until a step claims it. The prefix
# keeps it apart from the terms that users make up.
ATTACHED = "hpcnode.attached"


class WorldMember(Struct, frozen=True):
    """See `launcher.world`. A peer that ignores this leaves `NO_SERVER` in the environment."""

    name: str
    nodes: list[tuple[str, int]]  # each with its count of ranks
    rank: int | None  # None makes the step the node's server


class StepSpec(Struct, kw_only=True, omit_defaults=True):
    """Text is `portable`. A stream with no path is relayed."""

    argv: list[str] = []  # empty claims the command of an attached task
    env: dict[str, str | None] = {}  # over the attempt's on that node; None removes
    cwd: str = ""  # by default the task's working directory
    stdin: str = ""
    stdout: str = ""
    stderr: str = ""
    append: bool = False
    terminal: tuple[int, int] | None = None  # rows and columns of a pseudo-terminal
    cores: tuple[int, int] | None = None  # if pinned, the first and count of the attempt's there
    name: str = ""  # unique; opening a step again resumes it, and never runs it twice
    # With no connection for this long it is killed. None waits for as long as the task runs.
    patience: float | None = 120.0
    anywhere: bool = False  # start in the scratch folder if the working directory is missing
    limits: dict[str, int] = {}  # over the task's: see `launcher.inherited`
    umask: int | None = None  # by default the task's
    world: WorldMember | None = None
    is_copy: bool = False  # of the task's own command, which `--launch` allows
    # A name, and how many of the attempt's GPUs there the steps of that name have together.
    gpus: tuple[str, int] | None = None


class AttemptAddress(Struct, frozen=True):
    job: int
    lease: int
    position: int
    nodes: list[tuple[str, int]]  # name and cores; the first runs the command


class FindAttempt(Request[AttemptAddress | None]):
    """The one running attempt that matches, or None while there is none but may yet be."""

    job: int
    task: int | None = None
    index: int | None = None


class OpenStep(Request[None]):
    """`node` is a name, or the address of one of the attempt's nodes."""

    job: int
    lease: int
    position: int
    node: str
    spec: StepSpec

    def act(self) -> Act:
        return Act("job step", str(self.job), "", self.job)


class Tether(Request[None]):
    """The job is cancelled when the caller closes this connection, unless it has ended."""

    job: int

    def act(self) -> Act:
        return Act("job attach", str(self.job), "", self.job)


class StartStep(Request[None]):
    """Asked of a node, which dials the head back with `Attach(channel)`."""

    lease: int
    position: int
    spec: StepSpec
    channel: str = field(name="ticket")


class ConsultMembers(Request[Cause | None]):
    """From the first node of a task whose command has failed: did one of the others cause it?

    None if they are all well. `Unreachable` while that is not yet known.
    """

    lease: int


class IsHealthy(Request[bool]):
    """Asked of a node: whether nothing has gone wrong with this attempt there."""

    WIRE_NAME = "IsWell"

    lease: int
    position: int
