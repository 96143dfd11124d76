"""Requests that suspend users and resume them."""

from collections import Counter

import trio

from hpcnode.head.events.access import UserResumed, UserSuspended
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.federation import sites
from hpcnode.model.errors import NotFound
from hpcnode.model.states import State
from hpcnode.model.text import quoted
from hpcnode.model.who import listed_name
from hpcnode.protocol.admin import users as wire


def _views(state: HeadState, users: list[str]) -> list[wire.SuspensionView]:
    jobs = Counter((job.record.owner, job.record.state) for job in state.jobs.by_id.values())
    views = []
    for user in users:
        suspension = state.access.suspensions[user]
        suspended_at = state.wall(suspension.at)
        assert suspended_at is not None
        views.append(
            wire.SuspensionView(
                user=user,
                reason=suspension.reason,
                suspended_by=suspension.by,
                suspended_at=suspended_at,
                queued_jobs=jobs[user, State.QUEUED],
                running_jobs=jobs[user, State.RUNNING],
            )
        )
    return views


async def _owner_name(head: Head, name: str) -> str:
    """As jobs spell it. A mistyped name would suspend nobody, so it is refused."""
    state = head.state
    if name in state.jobs.count_of or name in state.access.suspensions:
        return name  # Its account may be gone.
    if 0 < len(name) <= 256 and name.isprintable() and not name.startswith("@"):
        if spelt := await trio.to_thread.run_sync(listed_name, name, abandon_on_cancel=True):
            return spelt
        if "@" in name and name.rpartition("@")[2] in sites.site_names(head.state):
            return name
    raise NotFound(
        f"There is no user {quoted(name)}.",
        "Name an account of the head's machine, or USER@SITE of a linked site.",
    )


@handles(wire.SuspendUser, Access.ADMIN, writes=True)
async def suspend(head: Head, caller: Caller, request: wire.SuspendUser) -> wire.SuspensionView:
    user = await _owner_name(head, request.user)
    head.engine.check_writable()
    head.engine.apply(UserSuspended(user, request.reason, caller.name))
    return _views(head.state, [user])[0]


@handles(wire.ResumeUser, Access.ADMIN, writes=True)
async def resume(head: Head, caller: Caller, request: wire.ResumeUser) -> wire.SuspensionView:
    user = await _owner_name(head, request.user)
    if user not in head.state.access.suspensions:
        raise NotFound(f"User {user} is not suspended.", "See `hpcnode user list`.")
    head.engine.check_writable()
    [view] = _views(head.state, [user])
    head.engine.apply(UserResumed(user))
    return view


@handles(wire.ListSuspensions, Access.STAFF)
async def list_suspensions(
    head: Head, caller: Caller, request: wire.ListSuspensions
) -> list[wire.SuspensionView]:
    return _views(head.state, sorted(head.state.access.suspensions))
