"""What a node and the head say to each other.

A node joins with `Join`, and from then on presents its certificate. Its standing connection
opens with the request `NodeHello`; after that reply, `ToHead` and `ToNode` messages flow freely.

Work comes in *pools*. A pool is a number of slots, each of one size, inside one job's allocation
on one node. The node runs the pool's instances in order of lease and position, never more than
`slots` at once. An attempt is named by its lease and position, and no lease id is used twice.
Times that a node reports are on its own boot clock, beside that clock's `now`.
"""

from typing import Annotated

from msgspec import Meta, Struct

from hpcnode.launcher.files.result_file import MOST_BYTES as MOST_RESULT_BYTES
from hpcnode.model.gpus import CardUse
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import Load, NodeFacts, Resources
from hpcnode.model.specs import Origin, TaskSpec
from hpcnode.model.states import Affinity, Cause
from hpcnode.model.sweep import Item
from hpcnode.protocol.acts import Act
from hpcnode.protocol.framing import Call, Reply
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.requests import Request


class Message(Struct, tag=True, array_like=True, gc=False):
    """New fields go last and have defaults, so that older peers can ignore them."""


class Certified(Struct):
    certificate: bytes  # PEM
    authority: bytes  # PEM
    now: float  # the head's wall clock, so that the node can name a difference


class Join(Request[Certified]):
    """Sent with no certificate. Repeating it with the same key is harmless."""

    secret: str
    name: str
    public_key: bytes  # PEM
    facts: NodeFacts

    def act(self) -> Act:
        return Act("node join", self.name)


class Renew(Request[Certified]):
    """A new certificate for the key that the caller has just proved."""


class RenewLapsed(Request[Certified]):
    """As `Renew`, with no certificate: for a member that was off until its own ran out.

    The answer is of use only to the holder of the key that the head has on record.
    """

    name: str
    public_key: bytes
    role: str = "node"


class SpeakFor(Request[None]):
    """From here on, this node's connection speaks for the owner of a job that it runs."""

    user: str  # the Unix account on the node


class Attach(Request[None]):
    """This connection is the one that the head asked the node to open for `channel`."""

    channel: str


class FindUnknownUsers(Request[list[str]]):
    """Asked of a node that has virtual accounts: which of these users have no account there."""

    WIRE_NAME = "FindStrangers"

    users: list[str]


class Held(Struct, array_like=True):
    """What a node holds of one lease: waiting, running, or ended and not yet acknowledged."""

    lease: int
    positions: RangeSet
    running: int  # how many of them have processes
    share: Resources  # of each
    # For a head that was restored, and no longer knows the job.
    job: int = 0
    owner: str = ""  # empty for what was found in the spool, as is the next
    name: str = ""


class Settings(Message):
    heartbeat_interval: float
    unreachable_after: float  # of silence from the head, before the node dials again
    grace_period: float
    affinity: Affinity
    output_limit: int
    linger: float  # how long results may wait for more, while every pool has work queued
    cluster_name: str
    preempt_grace: float = 0.0
    heads: Heads = Heads()  # All on this connection is said in their term.


class NodeHello(Request[Settings]):
    """All that the node holds. It must not act on an older connection after making this."""

    WIRE_NAME = "Attend"

    facts: NodeFacts
    boot_id: str
    spool_id: str
    held: list[Held]
    fault: str = ""
    cards: tuple[CardUse, ...] = ()
    daemon_id: str = ""  # new at each start of the daemon
    term: int = 0  # the highest that it has stored


class Stream(Struct, array_like=True, gc=False):
    """Kept output: its start, and its end if `size` is past the limit."""

    head: bytes
    tail: bytes = b""
    size: int = 0  # of all that was written
    cut_by: str = ""  # the limit for which a head dropped more of it


class ResultFile(Struct, array_like=True, gc=False):
    """What an attempt left at $HPCNODE_RESULT, or else why that cannot be had."""

    data: Annotated[bytes, Meta(max_length=MOST_RESULT_BYTES)]
    problem: Annotated[str, Meta(max_length=1024)] = ""


class Result(Struct, array_like=True, gc=False):
    lease: int
    position: int
    cause: Cause
    exit_code: int | None  # 128 + the signal, if one ended it; None if it never ran
    started: float
    ended: float
    cpu_seconds: float = 0.0
    peak_memory: int = 0
    signal: int | None = None
    message: str = ""  # a sentence, where cause and exit code do not say it all
    stdout: Stream | None = None
    stderr: Stream | None = None
    gpu_busy_seconds: float | None = None  # None where no driver measured it, as is the next
    peak_gpu_memory: int | None = None
    result_file: ResultFile | None = None


NO_SEQUENCE = 0  # No report has it, so its acknowledgement releases nothing.


class Report(Message):
    """Results, and unstarted instances given back. The head answers with `Ack`."""

    sequence: int
    now: float
    results: list[Result]
    returned: list[tuple[int, RangeSet]] = []  # by lease; the node forgets these at once


class Heartbeat(Message):
    """The head answers with `Pong`. While `fault` is set, the node is given no new work."""

    load: Load
    fault: str = ""


class Answer(Message):
    id: int
    reply: Reply


class JobContext(Struct, array_like=True, gc=False):
    id: int
    name: str
    owner: str
    account: str  # the Unix account to run as: the owner's, or a virtual one
    template: str
    exclusive: bool
    env: dict[str, str]  # the cluster's variables, overlaid with the job's
    seconds_left: float | None  # of the job's time limit
    runtime: float | None
    secrets: dict[str, str] = {}  # variables that must reach no file, log or command line
    is_local_name: bool = False  # the owner has an @, but is no user of another site


class Member(Struct, frozen=True, array_like=True, gc=False):
    """One node of a task that spans several. The first one runs the command."""

    node: str
    address: str
    cores: int
    lease: int


class Lease(Struct, array_like=True, gc=False):
    id: int
    task_id: int
    spec: TaskSpec  # without its sweep, items, grid and rows, which the next fields replace
    origin: str  # a key of `Work.origins`
    positions: RangeSet
    indices: list[tuple[int, int, int]] = []  # range() arguments, in step with `positions`
    items: list[Item] = []  # in step with `positions`; parameters need protocol 2
    earlier_attempts: dict[int, int] = {}  # by position, where there were any
    members: list[Member] = []  # empty for a task on one node
    # A companion holds cores for a task that runs on another node. It runs only that task's
    # steps, and ends with a result when it is stopped.
    companion: bool = False
    outlives_job: bool = False  # the job's time limit does not apply: a node release task


class Work(Message):
    """Add leases to a pool, and set its slots. A lease may come again with positions it lacks."""

    pool: int
    slots: int
    share: Resources  # of each slot; no cores means that it runs beside everything, unpinned
    job: JobContext
    origins: dict[str, Origin]
    leases: list[Lease]


class Recall(Message):
    """Give back whatever in this pool has not started. Always answered with a `Report`."""

    pool: int


class Stop(Message):
    """End these attempts with `cause`, and give back those that have not started.

    With `PREEMPTED`, which needs protocol 2, they get their warning signal and `preempt_grace`.
    """

    lease: int
    positions: RangeSet
    cause: Cause
    force: bool = False


class Signal(Message):
    lease: int
    positions: RangeSet
    signal: str
    to: str


class SetDeadline(Message):
    """At its job's deadline a running attempt ends, and unstarted ones are given back."""

    job: int
    seconds_left: float | None


class Ack(Message):
    """The report with this sequence is on the head's disk."""

    sequence: int


class Pong(Message):
    pass


class Ask(Message):
    """A request from the head to the node's shell, answered with an `Answer`."""

    id: int
    call: Call


class Dismissed(Message):
    """The node was removed. It ends its tasks and exits with this reason."""

    reason: str


class Peek(Request[list[tuple[int, bytes]]]):
    """Asked of a node: (offset, bytes) of a running attempt's stdout, then of its stderr.

    Each starts at the wanted offset, or at the next byte that is still kept, and holds at most
    256 KiB. The list is empty if the attempt is not running.
    """

    lease: int
    position: int
    offsets: tuple[int, int]


class Occupant(Struct):
    job: int
    account: str
    env: dict[str, str]  # for the prolog and the epilog


class Occupants(Message):
    """For a node that `follows_jobs`. It answers each arrival with `PrologEnded`."""

    arrived: list[Occupant]
    left: list[int]
    admin_group: str
    is_whole: bool = False  # every job that is not among `arrived` has left


class PrologEnded(Message):
    job: int
    has_succeeded: bool


class Resumed(Message):
    """An administrator says that what made a hook fail is mended. It needs protocol 2."""


class Reboot(Message):
    """For a node that `can_reboot`. It obeys each order once, however often it is told."""

    ordered_at: float


class RebootFailed(Message):
    reason: str


UpkeepMessage = Occupants | Resumed | Reboot
NodeNews = Report | Heartbeat | PrologEnded | RebootFailed
ToHead = NodeNews | Answer
ToNode = (
    Work | Recall | Stop | Signal | SetDeadline | Ack | Pong | Settings | Ask | Dismissed
) | UpkeepMessage
