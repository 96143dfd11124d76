"""Suspending users, and the notice to all of them.

A suspension changes no job's terms. So it also holds what returns to the queue later, and its end
lifts no other hold.
"""

from hpcnode.head.core import lifecycle
from hpcnode.head.core.handlers import on, on_request
from hpcnode.head.events.access import UserResumed, UserSuspended
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import Suspension
from hpcnode.model.errors import BadInput
from hpcnode.model.states import State
from hpcnode.protocol.admin.users import SetNotice

_LONGEST_LINE = 240


def _check_line(text: str, what: str) -> None:
    if len(text) > _LONGEST_LINE or not text.isprintable():
        raise BadInput(
            f"A {what} is one line of at most {_LONGEST_LINE} printable characters.",
            "Shorten it, and point to a page for the rest.",
        )


def _look_again(state: HeadState, user: str) -> None:
    for job in state.jobs.by_id.values():
        if job.record.owner == user and job.record.state is State.QUEUED:
            lifecycle.withdraw(state, job)  # It may only be waiting for the activation filter.
            state.touch(job)


@on(UserSuspended)
def _on_suspended(state: HeadState, event: UserSuspended) -> None:
    _check_line(event.reason, "reason")
    state.access.suspensions.put(event.user, Suspension(event.reason, event.by, state.now))
    _look_again(state, event.user)


@on(UserResumed)
def _on_resumed(state: HeadState, event: UserResumed) -> None:
    state.access.suspensions.remove(event.user)
    _look_again(state, event.user)


@on_request(SetNotice, Access.ADMIN)
def _set_notice(state: HeadState, caller: Caller, request: SetNotice) -> None:
    _check_line(request.text, "notice")
    if request.text:
        state.cluster.notice.put("", request.text)
    else:
        state.cluster.notice.remove("")
