"""The standing connection to the head, and the loop that feeds the core.

It knows processes only through a `Runner`, so it can also drive pretended ones.
"""

import logging
import random
import secrets
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from math import inf
from typing import Any, Protocol

import trio
from msgspec import msgpack

from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.state.effects import Action, Effect, Key
from hpcnode.launcher.protocol import boot_clock
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, LoginNeeded, NotPermitted, Refused
from hpcnode.model.resources import Load, NodeFacts
from hpcnode.protocol import framing
from hpcnode.protocol import node as wire
from hpcnode.protocol.connections import rpc
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.requests import Request

log = logging.getLogger(__name__)

_DECODER = msgpack.Decoder(wire.ToNode)
_LONGEST_PAUSE = 2.0

_FromHead = (
    wire.Work
    | wire.Recall
    | wire.Stop
    | wire.Signal
    | wire.SetDeadline
    | wire.Ack
    | wire.Settings
    | wire.Dismissed
    | wire.UpkeepMessage
)


class Runner(Protocol):
    def perform(self, action: Action) -> None:
        """Never blocks. News goes to `Uplink.finished` and `Uplink.never_started`."""


class Dialler(Protocol):
    async def dial(self) -> Link:
        """A greeted connection that shows the node's certificate."""

    async def renew_lapsed(self) -> None: ...

    @property
    def term(self) -> int: ...

    def learn(self, heads: Heads, link: Link) -> None:
        """Raises unless the head that tells this may be obeyed."""


class Removed(NotPermitted):
    """The head no longer counts this node as a member."""


class Uplink:
    def __init__(
        self,
        core: NodeCore,
        runner: Runner,
        head: Dialler,
        facts: Callable[[], NodeFacts],
        boot_id: str,
        spool_id: str,
        load: Callable[[], Load] = Load,
    ) -> None:
        self.core = core
        self.has_connected = trio.Event()
        self._runner, self._head, self._facts, self._load = runner, head, facts, load
        self._boot_id, self._spool_id = boot_id, spool_id
        self._handlers: dict[str, tuple[type[Any], Callable[[Any], Awaitable[object]]]] = {}
        self._fault = self._disk_fault = self._hook_fault = ""
        self._daemon_id = secrets.token_hex(8)
        self.on_upkeep: Callable[[wire.UpkeepMessage], None] = lambda _: None
        self._effects: deque[Effect] = deque()
        self._is_applying = self._has_new_facts = False
        self._connection: rpc.RpcConnection[_FromHead] | None = None
        self._heartbeat_pause = trio.CancelScope()
        self._timer = trio.CancelScope()
        self._timer_at = inf

    def handle(self, kind: type[Request[Any]], handler: Callable[[Any], Awaitable[object]]) -> None:
        """Answer the head's `Ask` for this kind of request. Each runs in a task of its own."""
        self._handlers[kind.wire_name()] = (kind, handler)

    def finished(self, result: wire.Result) -> None:
        self._apply(self.core.finished(result, boot_clock()))

    def never_started(self, lease: int, position: int) -> None:
        self._apply(self.core.never_started(lease, position, boot_clock()))

    def batch_halted(self, first: Key, results: list[wire.Result]) -> None:
        self._apply(self.core.batch_halted(first, results, boot_clock()))

    def set_fault(self, fault: str) -> None:
        self._disk_fault = fault
        self._tell_fault()

    def set_hook_fault(self, fault: str) -> None:
        self._hook_fault = fault
        self._tell_fault()

    def _tell_fault(self) -> None:
        fault = self._disk_fault or self._hook_fault
        if fault != self._fault:
            log.warning("%s", fault or "The node can take work again.")
            self._fault = fault
            self.send_heartbeat()

    def send_heartbeat(self) -> None:
        self.send(wire.Heartbeat(self._load(), self._fault))

    def reconnect(self) -> None:
        """Tell the head new facts."""
        self._has_new_facts = True
        if self._connection:
            self._connection.close()

    async def run(self) -> None:
        """Keep in touch with the head until cancelled. Raises `Removed`."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_time)
            reason = await self._keep_dialling()
            nursery.cancel_scope.cancel()
        raise reason

    def _apply(self, effects: list[Effect]) -> None:
        self._effects += effects
        # A runner may answer at once. Queueing keeps the order of effects, and the stack flat.
        if self._is_applying:
            return
        self._is_applying = True
        try:
            while self._effects:
                effect = self._effects.popleft()
                if isinstance(effect, wire.Report):
                    self.send(effect)
                else:
                    self._runner.perform(effect)
        finally:
            self._is_applying = False
        if (wake_at := self.core.wake_at) < self._timer_at:
            self._timer_at = wake_at
            self._timer.deadline = trio.current_time() + max(wake_at - boot_clock(), 0)

    async def _keep_time(self) -> None:
        while True:
            self._timer, self._timer_at = trio.CancelScope(), inf
            self._apply(self.core.tick(boot_clock()))
            with self._timer:
                await trio.sleep_forever()

    def send(self, message: wire.NodeNews) -> None:
        if self._connection:
            self._connection.send(message)

    async def _keep_dialling(self) -> Removed:
        pause, last_trouble, has_lapsed = 0.0, "", False
        while True:
            began = trio.current_time()
            try:
                if has_lapsed:
                    has_lapsed = False
                    await self._head.renew_lapsed()
                trouble = await self._serve_connection()
                last_trouble = ""
                if trio.current_time() - began > _LONGEST_PAUSE:
                    pause = 0.0
            except LoginNeeded as error:
                trouble, has_lapsed = str(error), True
            except NotPermitted as error:
                return Removed(error.cause, error.remedy)
            except HpcnodeError as error:
                trouble = str(error)
            if trouble != last_trouble:
                log.warning("%s Trying again; running tasks go on.", trouble)
            last_trouble = trouble
            pause = min(max(pause * 1.3, 0.05), _LONGEST_PAUSE)
            await trio.sleep(pause * random.uniform(0.5, 1))

    async def _serve_connection(self) -> str:
        """Serve one connection, and say how it ended."""
        link = await self._head.dial()
        try:
            fault, self._has_new_facts = self._fault, False
            hello = self.core.hello(self._facts(), self._boot_id, self._spool_id, fault)
            hello.daemon_id, hello.term = self._daemon_id, self._head.term
            if hello.facts.cards:
                hello.cards = self._load().cards
            settings = await rpc.call(link, hello, 3 * limits.HANDSHAKE_SECONDS)
            self._head.learn(settings.heads, link)
            if self._has_new_facts:
                return "This node changed while it connected."
            log.info("Connected to the head of %s.", settings.cluster_name)
            self.has_connected.set()
            connection = self._connection = rpc.RpcConnection(_DECODER, rpc.RpcLimits())
            if fault != self._fault:
                self.send(wire.Heartbeat(self._load(), self._fault))
            self._receive(link, settings)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._send_heartbeats, connection)
                ending = await connection.run(link, partial(self._receive, link), self._answer)
                nursery.cancel_scope.cancel()
            if isinstance(ending, Removed):
                raise ending
            return f"The connection to the head was lost. {ending}"
        finally:
            self._connection = None
            self.core.disconnected()
            await link.close()

    def _receive(self, link: Link, message: _FromHead) -> None:
        if isinstance(message, wire.Dismissed):
            raise Removed(message.reason)
        if isinstance(message, (wire.Occupants, wire.Resumed, wire.Reboot)):
            self.on_upkeep(message)
            return
        self._apply(self.core.receive(message, boot_clock()))
        if isinstance(message, wire.Settings):
            self._head.learn(message.heads, link)
            self._heartbeat_pause.cancel()  # The new intervals hold at once.

    async def _send_heartbeats(self, connection: rpc.RpcConnection[_FromHead]) -> None:
        while True:
            settings = self.core.settings
            assert settings
            connection.allow_silence(settings.unreachable_after)
            connection.send(wire.Heartbeat(self._load(), self._fault))
            with trio.CancelScope() as self._heartbeat_pause:
                await trio.sleep(settings.heartbeat_interval)

    async def _answer(self, call: framing.Call) -> framing.Reply:
        try:
            name = call.request_name("the node")
            if name not in self._handlers:
                raise Refused(f"This node does not know {name}.", "Upgrade it.")
            kind, handler = self._handlers[name]
            return framing.Reply.of(await handler(framing.decode(call.body, kind)))
        except HpcnodeError as error:
            return framing.Reply.of_error(error)
