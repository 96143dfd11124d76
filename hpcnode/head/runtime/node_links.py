"""The standing connections of nodes. Each has one writer, so that none can stall the head."""

import logging
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

import trio
from msgspec import msgpack

from hpcnode.head.events.nodes import NodeDisconnected, NodeSpoke
from hpcnode.head.runtime import figures
from hpcnode.head.runtime.engine import Engine
from hpcnode.model.errors import HpcnodeError, NotFound, Refused
from hpcnode.protocol import framing
from hpcnode.protocol import node as wire
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.connections.rpc import NoAnswer, RpcConnection, RpcLimits
from hpcnode.protocol.requests import Request

log = logging.getLogger(__name__)
R = TypeVar("R")

_DECODER = msgpack.Decoder(wire.ToHead)
_LIMITS = RpcLimits(queued_bytes=256 << 20)  # Reconciliation makes good what a node misses.
_PONG = framing.frame(wire.Pong())


class Session(RpcConnection[wire.NodeNews]):
    def __init__(self, name: str, number: int) -> None:
        """`number` is 0 if the head cannot write, or has set the node aside, and only pongs."""
        super().__init__(_DECODER, _LIMITS)
        self.name, self.number = name, number
        self.was_absurd = False


@dataclass(eq=False)
class _AwaitedLink:
    node: str
    link: Link | None = None
    arrived: trio.Event = field(default_factory=trio.Event)
    finished: trio.Event = field(default_factory=trio.Event)


class NodeLinks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sessions: dict[str, Session] = {}
        self._channels: dict[str, _AwaitedLink] = {}
        engine.on_reset.append(self._drop_all)

    def open(self, name: str, number: int) -> Session:
        """Called as the node's `NodeHello` is applied, so that no older message comes after it."""
        if old := self._sessions.get(name):
            old.close()
        session = self._sessions[name] = Session(name, number)
        return session

    def current(self, name: str, number: int) -> Session | None:
        session = self._sessions.get(name)
        return session if session and session.number == number else None

    def send_to_all(self, message: wire.Settings) -> None:
        for session in self._sessions.values():
            session.send(message)

    def _drop_all(self) -> None:
        for session in self._sessions.values():
            session.close()
        self._sessions = {}

    async def serve(self, session: Session, link: Link) -> None:
        try:
            ending = await session.run(link, partial(self._apply, session))
            if isinstance(ending, framing.ProtocolError):
                log.warning(f"Node {session.name} sent what cannot be read: {ending}")
        finally:
            self.forget(session)

    def forget(self, session: Session) -> None:
        session.close()
        if self._sessions.get(session.name) is session:
            del self._sessions[session.name]
            self._engine.apply(NodeDisconnected(session.name, session.number))

    def _apply(self, session: Session, message: wire.NodeNews) -> None:
        engine = self._engine
        if isinstance(message, wire.Heartbeat):
            session.send_frame(_PONG)
        elif (
            isinstance(message, wire.Report)
            and figures.drop_absurd(message)
            and not session.was_absurd
        ):
            session.was_absurd = True
            log.warning(f"Node {session.name} reports impossible figures; they count as 0.")
        if not engine.is_read_only:
            with suppress(HpcnodeError):  # The head rolls back, and the node says it again.
                engine.apply(NodeSpoke(session.name, session.number, message))

    async def ask(self, name: str, request: Request[R], seconds: float = 10.0) -> R:
        """Have the node's shell answer a request."""
        if session := self._sessions.get(name):
            with suppress(NoAnswer):
                return await session.call(request, seconds)
        raise NodeSilent(f"Node {name} does not answer.", "See `hpcnode node list`, and try again.")

    @asynccontextmanager
    async def channel(self, name: str) -> AsyncIterator["Rendezvous"]:
        """A new connection from a node: tell it `.key` with `ask`, then await `.link()`."""
        key = secrets.token_hex(16)
        channel = self._channels[key] = _AwaitedLink(name)
        try:
            yield Rendezvous(key, channel)
        finally:
            del self._channels[key]
            channel.finished.set()

    def expecting(self, name: str, key: str) -> "Rendezvous":
        channel = self._channels.get(key)
        if channel is None or channel.node != name or channel.link:
            raise NotFound("Nobody waits for that connection any more.")
        return Rendezvous(key, channel)


class NodeSilent(Refused):
    """The node is not connected, or did not answer in time."""


class Rendezvous:
    def __init__(self, key: str, channel: _AwaitedLink) -> None:
        self.key = key
        self._channel = channel

    async def link(self, seconds: float = 15.0) -> Link:
        with trio.move_on_after(seconds):
            await self._channel.arrived.wait()
        if self._channel.link is None:
            raise NodeSilent(f"Node {self._channel.node} did not call back.", "Try again.")
        return self._channel.link

    async def lend(self, link: Link) -> None:
        """Hand over the node's connection, and keep it open while it is used."""
        self._channel.link = link
        self._channel.arrived.set()
        await self._channel.finished.wait()
