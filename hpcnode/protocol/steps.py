"""Steps: processes started inside a running attempt, on any of its nodes.

After the reply to `OpenStep`, the connection leads to the step's shepherd and carries the frames
of `launcher.stepframes`.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from hpcnode.model import limits
from hpcnode.model.since import Since
from hpcnode.model.states import Cause
from hpcnode.model.views import JobView
from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Request

# A task with this free term does not start its command until a step claims it. The prefix
# keeps it apart from the terms that users make up.
ATTACHED = "hpcnode.attached"
MOST_BUNDLED = 64  # steps on one connection


class WorldMember(Struct, frozen=True):
    """See `launcher.world`. A peer that ignores this leaves `NO_SERVER` in the environment."""

    name: str
    nodes: list[tuple[str, int]]  # each with its count of ranks
    rank: int | None  # None makes the step the node's server


class TunnelEnd(Struct, frozen=True):
    """What a step that is a connection leads to. It names no host: that is the step's node.

    A `port` on which only the owner listens; a `probe` of one, which exits with 0 if somebody
    does; a `socket` in the scratch folder; or the next caller of a step's `display`.
    """

    kind: Literal["port", "probe", "socket", "display"]
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    name: Annotated[str, Meta(max_length=64)] = ""  # of the socket, or of the step
    local_end: int = 0  # the inode of the client's listener


class StepContainer(Struct, frozen=True):
    """As the terms `container` and `mount`, for a step of a task that has no container."""

    image: str
    mounts: list[str] = []
    explicit: list[str] = []  # variables that the image's do not replace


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
    owner_only: bool = False  # not for root either, as a tunnel never is
    tunnel: Annotated[TunnelEnd | None, Since(2)] = None  # in place of a process
    # Gives it an X11 display that has this cookie.
    x11_cookie: Annotated[bytes | None, Since(2)] = None
    container: Annotated[StepContainer | None, Since(2)] = None


class AttemptAddress(Struct, frozen=True):
    job: int
    lease: int
    position: int
    nodes: list[tuple[str, int]]  # name and cores; the first runs the command
    gpus: dict[str, int] = {}  # on those of them that have any; a share counts as one


class FindAttempt(Request[AttemptAddress | None]):
    """The one running attempt that matches, or None while there is none but may yet be."""

    job: int
    task: int | None = None
    index: int | None = None


class OpenTasks(Struct):
    job: JobView
    count: int  # of its tasks that this speaks of, from the first
    attempts: dict[int, AttemptAddress | None]  # by each that has not ended; None while it waits

    @property
    def leases(self) -> dict[int, int]:
        return {task: attempt.lease if attempt else 0 for task, attempt in self.attempts.items()}


class WatchTasks(Request[OpenTasks]):
    """Answers when `count` or `leases` of the last answer no longer hold, or after `seconds`."""

    job: int
    count: int = 0
    leases: Annotated[dict[int, int], Meta(max_length=2 * limits.WORKERS)] = {}
    seconds: float = 30.0


class OpenStep(Request[None]):
    """`node` is a name, or the address of one of the attempt's nodes.

    With `others` the connection serves several steps, since its handshake costs more than all else
    in starting a rank. Each step's bytes then travel inside frames whose kind is its place in the
    request. An empty frame closes that step's part of the connection.
    """

    job: int
    lease: int
    position: int
    node: str
    spec: StepSpec
    others: Annotated[list[StepSpec], Meta(max_length=MOST_BUNDLED - 1), Since(2)] = []

    def act(self) -> Act:
        return Act("job forward" if self.spec.tunnel else "job step", str(self.job), "", self.job)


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
    others: Annotated[list[StepSpec], Since(2)] = []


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
