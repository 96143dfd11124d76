"""After a rotation, has each node and site that is connected take up the new authority."""

from contextlib import suppress

import trio

from hpcnode.head.auth import keys
from hpcnode.head.events.access import MemberCaughtUp
from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.model.errors import HpcnodeError
from hpcnode.protocol.admin.authority import CatchUp

_LOOK_SECONDS, _RETRY_SECONDS = 0.5, 5.0
_AT_ONCE = 32


class _Asking:
    def __init__(self) -> None:
        self.is_running = False
        self.members: set[tuple[str, str]] = set()
        self.turns = trio.CapacityLimiter(_AT_ONCE)


def start(head: Head) -> None:
    """It runs while there is a former authority."""
    asking = head.part(_Asking)
    if head.state.access.former and not asking.is_running:
        asking.is_running = True
        head.spawn(_keep_asking, head, asking)


async def _keep_asking(head: Head, asking: _Asking) -> None:
    written = None
    while True:
        with suppress(RolledBack):
            await head.engine.settled(hurry=False)
            if head.authority is not written:
                written = head.authority
                keys.write_certificate(head.folder, written)
            if not head.state.access.former:
                break
        for key in head.state.access.behind:
            role, name = key.split(" ", 1)
            if (role, name) not in asking.members and _can_be_asked(head, role, name):
                asking.members.add((role, name))
                head.spawn(_ask, head, asking, role, name)
        await trio.sleep(_LOOK_SECONDS)
    asking.is_running = False


def _can_be_asked(head: Head, role: str, name: str) -> bool:
    if role == "node" and (node := head.state.nodes.by_name.get(name)):
        return node.connected and node.record.facts.protocol >= 2
    return role == "site" and name in head.state.sites.peers


async def _ask(head: Head, asking: _Asking, role: str, name: str) -> None:
    trusted = None
    async with asking.turns:
        with suppress(HpcnodeError):
            if role == "node":
                trusted = await head.nodes.ask(name, CatchUp())
            else:
                trusted = await head.part(SiteLinks).ask(name, CatchUp())
    if trusted == head.authority.fingerprint and not head.engine.fault:
        head.engine.apply(MemberCaughtUp(role, name))
    else:
        await trio.sleep(_RETRY_SECONDS)
    asking.members.discard((role, name))
