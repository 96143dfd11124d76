"""All that the failover machine knows, and the steps that both roles take."""

from dataclasses import dataclass, field
from enum import Enum
from math import inf

from msgspec import structs

from hpcnode.head.failover import effects as fx
from hpcnode.head.failover.facts import Leadership, Memory, Obstacle

TICK_SECONDS = 0.25
# The active head waits this long for its standby before it goes on alone.
PATIENCE_SECONDS = 3.0
# A head that did not run for this long trusts nothing that it heard before. It is well below the
# patience, so a standby that was left behind because it stalled has noticed that it did.
STALL_SECONDS = 1.5


class Synchrony(Enum):
    """How the active head stands with its standby. In all but the first it waits for it."""

    ALONE = "alone"
    JOINING = "joining"  # until the standby has stored what was acknowledged without it
    IN_STEP = "in step"
    LEAVING = "leaving"  # until it is safe to go on alone


@dataclass(slots=True)
class Leading:
    """What a head knows only while it is active."""

    step: Synchrony
    heard_at: float  # from the standby
    may_be_recorded: bool  # etcd may name the standby, if only by a write that is still under way
    is_loaded: bool = False
    sent: int = 0
    stored: int = -1  # by the standby
    joins_at: int = 0
    owed_since: float = inf  # when the standby last made progress, while it is behind
    leaving_since: float = inf
    leaving_question: int = 0  # answers to earlier ones say nothing of the present
    may_leave: bool = False  # the other head is known not to have taken over, as far as can be
    is_dismissed: bool = False
    cannot_write: bool = False  # until it next tries; the standby may hold the only sound copy


@dataclass(slots=True)
class Promotion:
    force: bool
    asked_at: float
    is_probed: bool = False
    is_peer_active: bool = False
    reads_before: int = 0  # of etcd, that were begun before the other head had answered


@dataclass(slots=True)
class EtcdView:
    record: Leadership | None = None
    revision: int = 0
    is_leased: bool = True
    is_behind: bool = False
    is_up: bool = False
    asked: int = 0
    finished: int = 0
    due_at: float = -inf

    @property
    def is_down(self) -> bool:
        return self.finished > 0 and not self.is_up

    @property
    def is_busy(self) -> bool:
        return self.asked > self.finished


@dataclass(slots=True)
class FailoverState:
    me: str
    peer: str  # empty while the cluster has one head
    parity: int  # of this head's terms, so that two heads never choose the same one
    memory: Memory
    etcd: EtcdView | None
    now: float
    leading: Leading | None = None
    is_linked: bool = False
    stalled_at: float = -inf
    term_of_nodes: int = 0
    # Calls to the other head. Only the answer to the last counts.
    question: int = 0
    is_asking: bool = False
    asks_at: float = -inf
    has_asked: bool = False
    is_peer_refused: bool = False
    # While it is not active.
    in_step: bool = False
    pulse_at: float = -inf
    is_link_stale: bool = False  # it may have been open in a stall, though nothing had come over it
    resumes_from: float = -inf
    promotion: Promotion | None = None
    effects: list[fx.Effect] = field(default_factory=list)

    def remember(self, **changes: int) -> None:
        memory = structs.replace(self.memory, **changes)
        if memory != self.memory:
            self.memory = memory
            self.effects.append(fx.Remember(memory))

    def log(self, text: str) -> None:
        self.effects.append(fx.Announce(text))

    def ask_peer(self, *, wants_handover: bool = False) -> None:
        self.question += 1
        self.is_asking = True
        self.effects.append(fx.AskPeer(self.question, wants_handover))

    def close_link(self) -> None:
        if self.is_linked:
            self.is_linked = False
            self.effects.append(fx.CloseLink())

    def hurry_etcd(self) -> None:
        if self.etcd:
            self.etcd.due_at = self.now

    def next_term(self) -> int:
        term = max(self.memory.term, self.term_of_nodes) + 1
        return term + (term + self.parity) % 2

    def end_promotion(self, obstacle: Obstacle | None) -> None:
        if self.promotion:
            self.promotion = None
            self.effects.append(fx.AnswerPromotion(obstacle))

    def activate(self) -> None:
        self.remember(has_etcd=self.etcd is not None)
        self.close_link()
        waits = self.memory.in_step
        self.leading = Leading(Synchrony.JOINING if waits else Synchrony.ALONE, self.now, waits)
        self.in_step = False
        self.effects.append(fx.Activate())
        self.end_promotion(None)
        self.hurry_etcd()

    def begin_term(self, term: int) -> None:
        self.remember(term=term, leads=True, in_step=False, was_alone=False)
        self.log(f"This head takes over, in term {term}.")
        self.activate()

    def deactivate(self, reason: str) -> None:
        if self.leading:
            self.leading, self.asks_at = None, self.now
            self.close_link()
            self.log(reason)
            self.effects.append(fx.Deactivate())

    def give_up_term(self) -> None:
        """Its state folder was put back. To lead would overwrite the other head's later work."""
        self.remember(leads=False, in_step=False, claimed=0, was_alone=not self.memory.in_step)
        reason = (
            "This head's state folder is an old copy, so it stands by. Unless the other head "
            "takes over by itself, run `hpcnode standby promote` on that one."
        )
        if self.leading:
            self.deactivate(reason)
        else:
            self.log(reason)

    def follow(self, term: int) -> None:
        """The other head leads a later term than any that this one knew."""
        memory = self.memory
        was_alone = memory.was_alone or (memory.leads and not memory.in_step)
        self.remember(term=term, leads=False, in_step=False, was_alone=was_alone)
        self.in_step = False
        self.deactivate(f"The other head has taken over, in term {term}. This one stands by.")
