"""The active head's decisions: when its standby is in step, and when to go on without it."""

from math import inf

from hpcnode.head.failover import effects as fx
from hpcnode.head.failover.facts import Leadership
from hpcnode.head.failover.state import PATIENCE_SECONDS, FailoverState, Leading, Synchrony

_CLOSE_BEHIND = 64  # commits; waiting for so few is not felt
_LEAVING_SECONDS = 4.0
_TAKE_OVER_SECONDS = 10.0
_AFTER_STALL_SECONDS = 15.0


def is_in_step(state: FailoverState, leading: Leading) -> bool:
    """So that one who sees it can rely on a take-over, etcd must say so too while it answers."""
    etcd = state.etcd
    is_unrecorded = etcd and not etcd.is_down and not (etcd.record and etcd.record.standby)
    return leading.step is Synchrony.IN_STEP and not is_unrecorded


def pulse(state: FailoverState, leading: Leading) -> None:
    if state.is_linked:
        in_step = is_in_step(state, leading)
        state.effects.append(fx.SendPulse(state.memory.term, in_step, state.etcd is not None))


def on_sent(state: FailoverState, leading: Leading, sequence: int) -> None:
    leading.sent, leading.cannot_write = sequence, False
    leading.owed_since = min(leading.owed_since, state.now)


def on_failed(state: FailoverState, leading: Leading) -> None:
    leading.sent, leading.owed_since, leading.cannot_write = leading.sent - 1, inf, True
    if state.etcd and state.etcd.is_up and is_in_step(state, leading):
        state.resumes_from = state.now + _TAKE_OVER_SECONDS
        state.deactivate("This head cannot write to its disk, and leaves the work to its standby.")


def on_stored(state: FailoverState, leading: Leading, sequence: int) -> None:
    state.is_linked, leading.heard_at = True, state.now
    is_progress, leading.stored = sequence > leading.stored, sequence
    if sequence >= leading.sent:
        leading.owed_since = inf
    elif is_progress:
        leading.owed_since = state.now
    keeps_up = state.now - leading.owed_since < 1 and leading.sent - sequence <= _CLOSE_BEHIND
    if (
        leading.step in (Synchrony.ALONE, Synchrony.LEAVING)
        and keeps_up
        and not leading.is_dismissed
    ):
        rejoin(leading)
    if leading.step is Synchrony.JOINING and sequence >= leading.joins_at:
        state.remember(in_step=True)
        leading.step = Synchrony.IN_STEP
        state.log("The standby is in step.")
        state.hurry_etcd()
        pulse(state, leading)


def rejoin(leading: Leading) -> None:
    leading.step, leading.joins_at = Synchrony.JOINING, leading.sent


def on_link_closed(leading: Leading) -> None:
    leading.stored = -1  # What it says next may be of another copy.
    if leading.step is Synchrony.IN_STEP:
        rejoin(leading)


def on_stall(state: FailoverState, leading: Leading) -> None:
    """The silence was this head's own."""
    leading.heard_at = state.now
    if leading.owed_since < inf:
        leading.owed_since = state.now
    if leading.step is Synchrony.LEAVING and not leading.is_dismissed:
        rejoin(leading)


def on_tick(state: FailoverState, leading: Leading) -> None:
    if not leading.is_loaded:
        leading.heard_at = state.now
    elif leading.step is Synchrony.LEAVING:
        if state.now - leading.leaving_since > _LEAVING_SECONDS:
            witness = "etcd" if _needs_etcd(state, leading) else "half of its nodes"
            state.deactivate(
                f"This head hears neither its standby nor {witness}, so it may be the one that "
                "is cut off. It serves nobody until it knows."
            )
            return
    elif state.now - min(leading.heard_at, leading.owed_since) > PATIENCE_SECONDS:
        leave(state, leading)
    pulse(state, leading)


def leave(state: FailoverState, leading: Leading, *, may_leave: bool = False) -> None:
    """Begin to go on alone. The standby is told first, in case it can still hear."""
    if leading.cannot_write and not leading.is_dismissed:
        return
    if leading.step in (Synchrony.JOINING, Synchrony.IN_STEP):
        leading.step, leading.leaving_since, leading.may_leave = Synchrony.LEAVING, state.now, False
        pulse(state, leading)
        state.hurry_etcd()
        state.ask_peer()
        leading.leaving_question = state.question
    leading.may_leave |= may_leave
    finish_leaving(state, leading)


def finish_leaving(state: FailoverState, leading: Leading) -> None:
    may_leave = leading.may_leave or not state.memory.in_step
    if leading.step is Synchrony.LEAVING and may_leave and not _needs_etcd(state, leading):
        state.remember(in_step=False)
        leading.step = Synchrony.ALONE
        state.log("The standby is out of step. This head goes on alone.")


def _needs_etcd(state: FailoverState, leading: Leading) -> bool:
    return state.etcd is not None and leading.may_be_recorded


def on_peer_answered(state: FailoverState, leading: Leading) -> None:
    """It has not taken over, and has now heard from this head."""
    if leading.step is Synchrony.LEAVING:
        leave(state, leading, may_leave=True)


def on_peer_silent(state: FailoverState, leading: Leading, *, is_refused: bool) -> None:
    # A standby whose process has ended knows that it is out of step. But while this head was
    # frozen, that one may have been promoted before it ended.
    if is_refused and state.now - state.stalled_at > _AFTER_STALL_SECONDS:
        leave(state, leading, may_leave=True)
    elif leading.step is Synchrony.LEAVING and not _needs_etcd(state, leading):
        state.effects.append(fx.AskNodes(state.question))


def record_to_write(state: FailoverState, leading: Leading) -> Leadership | None:
    assert state.etcd
    record = state.etcd.record
    stays_named = leading.step is Synchrony.JOINING and record and record.standby == state.peer
    is_named = leading.step is Synchrony.IN_STEP or (stays_named and leading.may_be_recorded)
    wanted = Leadership(state.memory.term, state.me, state.peer if is_named else "")
    # Even if it reads the same, a new revision voids any write of ours that is still under way.
    must_renew = leading.step is Synchrony.LEAVING and leading.may_be_recorded
    if wanted == record and not must_renew:
        return None
    leading.may_be_recorded |= bool(is_named)
    return wanted


def on_written(state: FailoverState, leading: Leading, record: Leadership) -> None:
    if not record.standby:
        leading.may_be_recorded = False
        leading.may_leave = True
        finish_leaving(state, leading)
    pulse(state, leading)
