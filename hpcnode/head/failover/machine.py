"""The one entry to the failover machine: an event and the time go in, and effects come out.

Safety rests on two rules, and with etcd on no clock. The active head acknowledges nothing without
its standby until it has recorded that the standby is out of step. A standby takes over only while
it is on record as in step. With etcd both change one record by compare-and-swap, so only one of
them can. Without it, each keeps its own record, and an administrator says that the head is dead.
"""

from hpcnode.head.failover import effects as fx
from hpcnode.head.failover import events as ev
from hpcnode.head.failover import leading as active
from hpcnode.head.failover import waiting
from hpcnode.head.failover.facts import HeadStatus, Memory, Obstacle
from hpcnode.head.failover.state import (
    STALL_SECONDS,
    EtcdView,
    FailoverState,
    Leading,
    Promotion,
    Synchrony,
)

_ASK_SECONDS = 0.5
_HANDOVER_SECONDS = 5.0  # for the standby to take the term, before this head takes it back


class Failover:
    def __init__(
        self, me: str, peer: str, parity: int, memory: Memory, *, has_etcd: bool, now: float
    ) -> None:
        """It begins as a head that is not active."""
        self._state = FailoverState(me, peer, parity, memory, EtcdView() if has_etcd else None, now)
        self._state.in_step = memory.in_step and not memory.leads

    @property
    def memory(self) -> Memory:
        return self._state.memory

    @property
    def is_active(self) -> bool:
        return self._state.leading is not None

    @property
    def is_idle(self) -> bool:
        """A cluster's only head has nothing to decide, and needs no ticks."""
        return self.is_active and not self._state.peer

    @property
    def is_linked(self) -> bool:
        return self._state.is_linked

    @property
    def is_alone(self) -> bool:
        leading = self._state.leading
        return leading is not None and leading.step is Synchrony.ALONE

    @property
    def in_step(self) -> bool:
        """Whether the standby is, be that this head or the other."""
        state = self._state
        if state.leading:
            return active.is_in_step(state, state.leading)
        return state.in_step if state.is_linked else waiting.has_everything(state)

    @property
    def standing(self) -> HeadStatus:
        memory = self.memory
        leading = self._state.leading
        is_leaving = leading is not None and leading.step is Synchrony.LEAVING
        is_alone = memory.leads and (is_leaving or not memory.in_step)
        return HeadStatus(memory.term, memory.leads, self.is_active, is_alone)

    def may_acknowledge(self, sequence: int) -> bool:
        """Whether the replies and effects of that commit may leave, once it is on this disk."""
        leading = self._state.leading
        return leading is not None and (
            leading.step is Synchrony.ALONE or leading.stored >= sequence
        )

    def handle(self, event: ev.FailoverEvent, now: float) -> list[fx.Effect]:
        """`now` must also run while the process or its machine is suspended."""
        state = self._state
        is_stall = now - state.now > STALL_SECONDS and not self.is_idle
        state.now = now
        if is_stall:
            _on_stall(state)
        _on_event(state, event)
        _advance(state)
        effects, state.effects = state.effects, []
        return effects


def _on_stall(state: FailoverState) -> None:
    state.stalled_at = state.now
    state.question += 1
    state.is_asking = state.is_peer_refused = False
    if state.leading:
        active.on_stall(state, state.leading)
    else:
        waiting.on_stall(state)


def _on_event(state: FailoverState, event: ev.FailoverEvent) -> None:
    match event:
        case ev.PeerChanged(peer):
            state.peer = peer
            state.close_link()
            if state.leading:
                state.leading.is_dismissed, state.leading.stored = False, -1
        case ev.PeerCalled(standing, wants_handover):
            _on_peer_heard(state, standing)
            if wants_handover:
                _hand_over(state)
        case ev.PeerAnswered() | ev.PeerSilent():
            if event.question == state.question:
                _on_peer_asked(state, event)
        case ev.EtcdAnswered() | ev.EtcdSilent():
            _on_etcd(state, event)
        case ev.LinkClosed():
            state.is_linked = state.is_link_stale = False
            state.asks_at = state.now
            if state.leading:
                active.on_link_closed(state.leading)
        case ev.PromotionAsked(force):
            _on_promotion_asked(state, force)
        case ev.PulseHeard() if not state.leading:
            waiting.on_pulse(state, event)
        case _ if state.leading:
            _on_event_while_active(state, state.leading, event)


def _on_event_while_active(state: FailoverState, leading: Leading, event: ev.FailoverEvent) -> None:
    match event:
        case ev.CommitSent(sequence):
            active.on_sent(state, leading, sequence)
        case ev.CommitFailed():
            active.on_failed(state, leading)
        case ev.StandbyStored(sequence):
            active.on_stored(state, leading, sequence)
        case ev.TimePassed():
            active.on_tick(state, leading)
        case ev.Activated(sequence):
            leading.is_loaded, leading.sent, leading.joins_at = True, sequence, sequence
            state.remember(owes_restore=False)
        case ev.StandbyDiverged():
            active.leave(state, leading)  # It must first hear that it is out of step.
        case ev.StandbyAhead() if leading.step is not Synchrony.ALONE:
            state.give_up_term()
        case ev.StandbyDismissed():
            leading.is_dismissed = True
            active.leave(state, leading, may_leave=True)
        case ev.NodesAnswered(question, are_enough) if leading.step is Synchrony.LEAVING:
            if are_enough and question >= leading.leaving_question:
                active.leave(state, leading, may_leave=True)
        case ev.NodeSawTerm(term) if term > state.memory.term:
            state.term_of_nodes = max(state.term_of_nodes, term)
            # The standby's word and etcd's outrank a node's.
            if state.peer and not (state.is_linked or waiting.is_named_leader(state)):
                state.deactivate(f"A node has met a head of term {term}. This one stands by.")


def _on_promotion_asked(state: FailoverState, force: bool) -> None:
    if state.leading:
        state.effects.append(fx.AnswerPromotion(Obstacle.ALREADY_ACTIVE))
    else:
        state.promotion = Promotion(force, state.now)
        state.ask_peer(wants_handover=True)


def _hand_over(state: FailoverState) -> None:
    if state.leading and active.is_in_step(state, state.leading):
        state.resumes_from = state.now + _HANDOVER_SECONDS
        state.deactivate("This head hands over to its standby.")


def _on_peer_heard(state: FailoverState, standing: HeadStatus) -> None:
    state.is_peer_refused = False
    if standing.term > state.memory.term:
        state.follow(standing.term)
    if not state.leading:
        waiting.on_peer_heard(state, standing)


def _on_peer_asked(state: FailoverState, event: ev.PeerAnswered | ev.PeerSilent) -> None:
    state.is_asking, state.has_asked, state.asks_at = False, True, state.now + _ASK_SECONDS
    if isinstance(event, ev.PeerAnswered):
        _on_peer_heard(state, event.standing)
        if state.leading:
            active.on_peer_answered(state, state.leading)
    else:
        state.is_peer_refused = event.is_refused
        if state.leading:
            active.on_peer_silent(state, state.leading, is_refused=event.is_refused)
        elif event.is_refused:
            waiting.on_peer_refused(state)
            state.hurry_etcd()
    if (promotion := state.promotion) and not promotion.is_probed:
        promotion.is_probed = True
        promotion.is_peer_active = isinstance(event, ev.PeerAnswered) and event.standing.is_active
        promotion.reads_before = state.etcd.asked if state.etcd else 0
        state.hurry_etcd()


def _on_etcd(state: FailoverState, event: ev.EtcdAnswered | ev.EtcdSilent) -> None:
    etcd = state.etcd
    assert etcd
    etcd.finished += 1
    etcd.is_up = isinstance(event, ev.EtcdAnswered)
    if isinstance(event, ev.EtcdSilent):
        etcd.due_at = max(etcd.due_at, state.now + _ASK_SECONDS / 2)
        return
    record = etcd.record = event.record
    etcd.revision, etcd.is_leased = event.revision, event.is_leased
    if event.is_behind and not (etcd.is_behind or state.memory.leads or state.is_linked):
        state.log("etcd says that this standby lacks acknowledged work, so it cannot take over.")
    etcd.is_behind = event.is_behind
    if record is None:
        return
    if event.is_behind and not state.leading and waiting.is_named_leader(state):
        if state.memory.leads:
            state.give_up_term()
        return
    memory = state.memory
    # The answer to its claim may have been lost, and the other head may have named that term first.
    is_unbegun = record.term > memory.term or (record.term == memory.term and not memory.leads)
    if record.leader == state.me and record.term == memory.claimed and is_unbegun:
        state.begin_term(record.term)
    elif record.term > state.memory.term:
        state.follow(record.term)
    elif state.leading and event.did_write:
        active.on_written(state, state.leading, record)


def _advance(state: FailoverState) -> None:
    if not state.leading:
        waiting.resume_if_safe(state)
    if state.promotion:
        waiting.promote_without_etcd(state, state.promotion)
    if not state.peer:
        return
    if not (state.is_linked or state.is_asking) and state.now >= state.asks_at:
        state.ask_peer()
    if (etcd := state.etcd) and not etcd.is_busy:
        write = None
        if etcd.is_up and state.leading:
            write = active.record_to_write(state, state.leading)
        elif etcd.is_up:
            write = waiting.claim(state)
        if write or state.now >= etcd.due_at:
            etcd.asked, etcd.due_at = etcd.asked + 1, state.now + _ASK_SECONDS
            state.effects.append(fx.AskEtcd(write, etcd.revision, state.leading is not None))
