"""The decisions of a head that is not active: when to resume, to take over, or to be promoted."""

from hpcnode.head.failover.events import PulseHeard
from hpcnode.head.failover.facts import HeadStatus, Leadership, Obstacle
from hpcnode.head.failover.state import PATIENCE_SECONDS, FailoverState, Promotion

_SILENCE_SECONDS = 2.0
_PROMOTION_SECONDS = 15.0


def on_pulse(state: FailoverState, pulse: PulseHeard) -> None:
    if pulse.term > state.memory.term:
        state.follow(pulse.term)
    state.is_linked = True
    if state.is_link_stale or pulse.term < state.memory.term or state.memory.leads:
        state.close_link()
        return
    state.remember(in_step=False, has_etcd=pulse.has_etcd)
    if pulse.in_step:
        state.remember(owes_restore=False, was_alone=False)
        if state.etcd:
            state.etcd.is_behind = False
    if pulse.in_step != state.in_step:
        state.log(f"This standby is {'in step' if pulse.in_step else 'out of step'}.")
    state.in_step, state.pulse_at, state.is_peer_refused = pulse.in_step, state.now, False


def on_stall(state: FailoverState) -> None:
    """What lies unread on the link is stale, and the head may have gone on alone since."""
    state.in_step, state.is_link_stale = state.memory.in_step, True
    state.close_link()
    state.end_promotion(Obstacle.INTERRUPTED)


def on_peer_heard(state: FailoverState, standing: HeadStatus) -> None:
    if not state.memory.leads:
        state.remember(in_step=False)  # Having reached this head, the leader may resume.
        state.in_step &= not standing.is_alone
    elif not standing.is_active and state.now >= state.resumes_from:
        state.activate()


def on_peer_refused(state: FailoverState) -> None:
    """The leader ended before its patience could, and after a restart it asks this head first."""
    is_prompt = state.now - state.pulse_at < PATIENCE_SECONDS / 2
    if state.in_step and is_prompt and not state.memory.has_etcd:  # Or it may ask etcd instead.
        state.remember(in_step=True)


def resume_if_safe(state: FailoverState) -> None:
    """For the leader of the last term, after a restart or after it was cut off."""
    memory, etcd = state.memory, state.etcd
    if not memory.leads or state.now < state.resumes_from:
        return
    has_looked = state.has_asked and (etcd is None or etcd.finished > 0)
    is_irreplaceable = not memory.in_step and has_looked and state.term_of_nodes <= memory.term
    if not state.peer or is_irreplaceable or is_named_leader(state):
        state.activate()


def is_named_leader(state: FailoverState) -> bool:
    record = _current_record(state)
    return record is not None and record.leader == state.me


def _current_record(state: FailoverState) -> Leadership | None:
    etcd = state.etcd
    if etcd and etcd.is_up and etcd.record and etcd.record.term == state.memory.term:
        return etcd.record
    return None


def has_everything(state: FailoverState) -> bool:
    """Whether all that was acknowledged is here: by etcd's word, or else by what it has heard."""
    if state.etcd and state.etcd.is_behind:
        return False
    if state.memory.has_etcd and (record := _current_record(state)):
        return record.standby == state.me
    return state.in_step


def claim(state: FailoverState) -> Leadership | None:
    """What to write to etcd in order to take over, if it is time to."""
    if not (_may_be_promoted(state, state.promotion) if state.promotion else _is_due(state)):
        return None
    state.remember(claimed=state.next_term())
    return Leadership(state.memory.claimed, state.me, "")


def _is_due(state: FailoverState) -> bool:
    assert state.etcd
    is_silent = state.now - state.pulse_at > _SILENCE_SECONDS and not state.etcd.is_leased
    is_gone = not state.is_linked and (state.is_peer_refused or is_silent)
    is_named = state.memory.has_etcd and _current_record(state) and has_everything(state)
    return is_gone and bool(is_named)


def promote_without_etcd(state: FailoverState, promotion: Promotion) -> None:
    if state.now - promotion.asked_at > _PROMOTION_SECONDS:
        state.end_promotion(Obstacle.INTERRUPTED)
    elif not (state.etcd and state.etcd.is_up) and _may_be_promoted(state, promotion):
        state.begin_term(state.next_term())


def _may_be_promoted(state: FailoverState, promotion: Promotion) -> bool:
    """False while it waits for answers. If it never will be, the promotion is ended."""
    etcd = state.etcd
    is_reading = etcd and not etcd.is_down and etcd.finished <= promotion.reads_before
    if is_reading or not promotion.is_probed:
        return False
    is_safe = has_everything(state) and not promotion.is_peer_active
    if is_safe or promotion.force:
        state.remember(owes_restore=not is_safe)
        return True
    is_early = promotion.is_peer_active
    state.end_promotion(Obstacle.STILL_CATCHING_UP if is_early else Obstacle.OUT_OF_STEP)
    return False
