"""Connections to a head that is not active. It serves the other head, and relays its own users."""

import logging
from contextlib import suppress
from datetime import datetime

import trio

from hpcnode.head.failover import events as ev
from hpcnode.head.failover.facts import Obstacle
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.clock import wall_time_of_last_commit
from hpcnode.head.standby import trust
from hpcnode.head.standby.calling import PeerAbsent
from hpcnode.head.standby.pair import Pair
from hpcnode.head.standby.wire import Greeting, Purpose
from hpcnode.head.state.callers import Access, Caller, check_access
from hpcnode.head.store import positions
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, NoActiveHead, Refused
from hpcnode.protocol import framing
from hpcnode.protocol.admin.standby import HeadView, ListHeads, PromoteStandby
from hpcnode.protocol.connections.link import LINK_ERRORS, Link, relay, tls_stream
from hpcnode.protocol.framing import Call, Reply
from hpcnode.protocol.heads import FindHeads, Heads
from hpcnode.security import certificates

log = logging.getLogger(__name__)

_HOLD_SECONDS = 8.0  # A command waits out a take-over here. After that it tries again, or gives up.
_MOST_CONNECTIONS = 256  # of one user, and from the network


class StandbyServer:
    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._promoting = trio.Lock()
        self._connections: dict[int, int] = {}  # by uid
        self._callers: dict[trio.CancelScope, None] = {}  # from the network, oldest first

    async def serve(self, stream: trio.SocketStream, *, is_local: bool) -> None:
        scope = trio.CancelScope()
        if not is_local:  # The other head is quick, so the oldest makes room.
            self._callers[scope] = None
            if len(self._callers) > _MOST_CONNECTIONS:
                next(caller for caller in self._callers if not caller.cancel_called).cancel()
        try:
            with scope:
                await (self._serve_user(stream) if is_local else self._serve_peer(stream))
        except (HpcnodeError, trio.TooSlowError, *LINK_ERRORS):
            pass
        except Exception:
            log.exception("A connection to the standby met a fault.")
        finally:
            self._callers.pop(scope, None)
            await trio.aclose_forcefully(stream)

    async def _serve_peer(self, transport: trio.SocketStream) -> None:
        if await trust.refuse_early(transport):
            return
        pair = self._pair
        assert pair.trust
        stream = tls_stream(transport, pair.trust.answering)
        link = Link(stream)
        with trio.fail_after(limits.HANDSHAKE_SECONDS):
            try:
                await link.greet("The caller")
            except trio.BrokenResourceError as error:
                if getattr(error.__cause__, "reason", "") == "CALLBACK_FAILED":
                    await transport.send_all(trust.REFUSAL)
                return
            certificate = stream.getpeercert(binary_form=True)
            if not certificate:
                await self._refer(link)
                return
            if certificates.identity_of(certificate).role != trust.PEER_ROLE:
                return
            greeting: Greeting = await link.receive(Greeting)
        if pair.is_from_peer(greeting):
            pair.handle(ev.PeerCalled(greeting.standing))
        with trio.move_on_after(1, shield=True):  # It may have become active just now.
            await link.send(pair.greeting())

    async def _refer(self, link: Link) -> None:
        """Name the other head to a node, login or site that was away when that one joined."""
        call: Call = await link.receive(Call, limits.ANONYMOUS_FRAME_BYTES)
        if call.name == FindHeads.wire_name() and (peer := self._pair.record.peer):
            await link.send(Reply.of(Heads(others=tuple(peer.addresses))))

    async def _serve_user(self, stream: trio.SocketStream) -> None:
        uid, link = callers.peer_uid(stream), Link(stream)
        self._connections[uid] = self._connections.get(uid, 0) + 1
        try:
            with trio.fail_after(limits.HANDSHAKE_SECONDS):
                await link.greet("The caller")
            if self._connections[uid] > _MOST_CONNECTIONS:
                raise Refused(
                    f"You have {_MOST_CONNECTIONS} connections to the standby, its limit.",
                    "Close some, or use the active head.",
                )
            await self._converse(link, await callers.user(uid, self._pair.config))
        except HpcnodeError as refusal:
            with trio.move_on_after(1):
                await link.send(Reply.of_error(refusal))
                while await link.receive_bytes():  # Closing with unread bytes could lose the reply.
                    pass
        finally:
            self._connections[uid] -= 1

    async def _converse(self, link: Link, caller: Caller) -> None:
        while True:
            try:
                body = await link.receive_body(limits.ANONYMOUS_FRAME_BYTES)
            except framing.ProtocolError:  # It is large, and still unread.
                await self._relay(link, caller, None)
                return
            call: Call = framing.decode(body, Call)
            if call.name == PromoteStandby.wire_name():
                check_access(caller, Access.ADMIN)
                await self._promote(link, caller, framing.decode(call.body, PromoteStandby).force)
            elif call.name != ListHeads.wire_name():
                await self._relay(link, caller, call)
                return
            else:
                await link.send(Reply.of(self._views()))

    def _views(self) -> list[HeadView]:
        pair, views = self._pair, self._pair.views()
        if pair.standby_problem:
            views[-1].warnings = [pair.standby_problem]
        elif not (pair.machine.is_linked or pair.machine.memory.leads):
            views[0].warnings = [f"This standby does not hear {views[0].name} at present."]
        return views

    async def _relay(self, link: Link, caller: Caller, first: Call | None) -> None:
        until = trio.current_time() + _HOLD_SECONDS
        while trio.current_time() < until:
            with suppress(PeerAbsent):
                async with self._pair.call_peer(Purpose.RELAY, caller.name) as (onward, answer):
                    if answer.standing.is_active:
                        if first:
                            await onward.send(first)
                        await relay(link, onward)
                        return
            await trio.sleep(0.1)
        if first and first.speaks > 1:  # Release 0.1.0 waits only for a head that hangs up.
            raise NoActiveHead(
                "This machine's head is standing by, and the other is not active or does not "
                "answer. The request may have arrived earlier, so look before you repeat it.",
                "If that one is dead, an administrator can run `hpcnode standby promote` here.",
            )

    async def _promote(self, link: Link, caller: Caller, force: bool) -> None:
        pair = self._pair
        if pair.record.keys or not (await positions.position_of(pair.database)).sequence:
            raise Refused(
                "This standby has no copy of the cluster yet, so it cannot be promoted.",
                "Wait until `hpcnode standby list` shows it in step, or restore a backup.",
            )
        async with self._promoting:
            outcomes, outcome = trio.open_memory_channel[Obstacle | None](1)
            pair.on_promotion, pair.promoted_by = outcomes.send_nowait, caller.name
            pair.handle(ev.PromotionAsked(force))
            with trio.CancelScope(shield=True):  # Success ends this role, and its connections.
                with trio.fail_after(30):
                    obstacle = await outcome.receive()
                    if obstacle in (None, Obstacle.ALREADY_ACTIVE):
                        await link.send(Reply.of(pair.views()[0]))
                        return
            pair.promoted_by = ""
        raise await self._refusal(obstacle)

    async def _refusal(self, obstacle: Obstacle | None) -> Refused:
        pair = self._pair
        if obstacle is Obstacle.INTERRUPTED:
            return Refused("The promotion was interrupted, and nothing changed.", "Try again.")
        other = pair.record.peer.name if pair.record.peer else "the other head"
        last = datetime.fromtimestamp(await wall_time_of_last_commit(pair.database))
        job = (await positions.position_of(pair.database)).decoded().job
        loss = (
            f"Whatever {other} did after {last:%Y-%m-%d %H:%M:%S} would be lost: jobs after "
            f"number {job}, and results, output and changes since then."
        )
        if obstacle is Obstacle.STILL_CATCHING_UP:
            return Refused(
                f"This standby is out of step, and {other} is active. {loss}",
                "Wait until `hpcnode standby list` shows it in step. --force accepts the loss.",
            )
        return Refused(
            f"This head is out of step, or was not running and so cannot know. {loss}",
            f"Bring {other} back if you can. If it is gone for good, --force accepts the loss.",
        )
