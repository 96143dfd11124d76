"""What the active head does for the pair: it answers the other, and says how the two stand."""

from contextlib import suppress
from dataclasses import replace

import trio

from hpcnode.head.events.cluster import HeadsChanged, TermBegun
from hpcnode.head.events.requests import Audited
from hpcnode.head.failover import effects as fx
from hpcnode.head.failover import events as ev
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.service import Head
from hpcnode.head.standby import settings, wire
from hpcnode.head.standby.pair import Pair
from hpcnode.head.standby.sending import Sender
from hpcnode.head.state.callers import Caller
from hpcnode.head.state.commit import AuditKind
from hpcnode.head.state.parts.cluster import HeadRecord
from hpcnode.head.store.positions import Position
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError
from hpcnode.protocol.acts import Act
from hpcnode.protocol.admin.standby import HeadAddress
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.node import FindUnknownUsers

_LAST_COMMIT_SECONDS = 1.0
_NODE_SECONDS = 1.5
_FAULTS = ("standby", "etcd", "standby's configuration")


class ActiveDuty:
    def __init__(self, head: Head, pair: Pair, position: Position) -> None:
        self.pair, self._head = pair, head
        self._sender = Sender(pair, position) if pair.record.peer else None
        self._witnesses: list[str] = []  # the nodes that were connected while the standby was
        head.engine.standby = self._sender
        head.engine.on_higher_term = lambda term: pair.handle(ev.NodeSawTerm(term))
        pair.duty, pair.stored, pair.standby_problem = self, position.sequence, ""
        pair.handle(ev.Activated(position.sequence))
        head.engine.on_reset.append(self._begin_term)  # A roll-back may have undone it.
        self._begin_term()
        if pair.promoted_by:
            act = Act("standby promote", pair.record.name, f"term={pair.machine.memory.term}")
            head.engine.apply(Audited(AuditKind.STAFF, pair.promoted_by, "local", act))
        pair.promoted_by, pair.steady_offset = "", None

    def _begin_term(self) -> None:
        self._head.engine.apply(TermBegun(self.pair.machine.memory.term))
        self.publish_heads()

    @property
    def is_standby_connected(self) -> bool:
        return bool(self._sender and self._sender.session)

    def set_peer(self, peer: HeadAddress | None, spent_secret: str = "") -> None:
        """Only while this head is alone."""
        self.pair.change_record(peer=peer)
        self.pair.standby_problem = ""
        self.pair.handle(ev.PeerChanged(peer.id if peer else ""))
        if self._sender:
            self._sender.close()
        self._sender = self._head.engine.standby = Sender(self.pair, None) if peer else None
        self.publish_heads(spent_secret)
        self.tick()

    def publish_heads(self, spent_secret: str = "") -> None:
        peer = self.pair.record.peer
        both = (self.pair.own, peer) if peer else ()
        heads = {each.id: HeadRecord(each.name, each.addresses) for each in both}
        if heads != dict(self._head.state.cluster.heads):
            self._head.engine.apply(HeadsChanged(heads, spent_secret))

    def perform(self, effect: fx.SendPulse | fx.CloseLink | fx.AskNodes) -> None:
        session = self._sender.session if self._sender else None
        match effect:
            case fx.SendPulse(term, in_step, has_etcd) if session:
                session.send(wire.Pulse(term, in_step, has_etcd, self._head.state.now))
            case fx.CloseLink() if session:
                session.close()
            case fx.AskNodes(question):
                self._head.spawn(self._ask_nodes, question)

    def tick(self) -> None:
        engine, pair, peer = self._head.engine, self.pair, self.pair.record.peer
        pair.config = engine.config
        if pair.machine.in_step:
            nodes = self._head.state.nodes.by_name.values()
            self._witnesses = [node.name for node in nodes if node.connected]
        if not engine.fault:
            self.publish_heads()
        alone = etcd = differs = ""
        if peer and pair.machine.is_alone:
            alone = f"The standby {peer.name} is out of step, so this head works alone. " + (
                pair.standby_problem
                or "If this lasts, start the standby, see its log, or remove it."
            )
        if peer and pair.etcd_problem:
            etcd = (
                f"etcd does not answer ({pair.etcd_problem}). Until it does, the standby cannot "
                "take over by itself, and work stops if the standby does."
            )
        if peer and self._sender and self._sender.standby_settings is not None:
            differs = settings.difference(pair.settings, self._sender.standby_settings, peer.name)
        for source, fault in zip(_FAULTS, (alone, etcd, differs), strict=True):
            engine.set_fault(source, fault)

    def faults(self) -> list[str]:
        return [self._head.faults[source] for source in _FAULTS if source in self._head.faults]

    async def _ask_nodes(self, question: int) -> None:
        asked, answered = self._witnesses, list[str]()

        async def ask(name: str) -> None:
            with suppress(HpcnodeError):
                await self._head.nodes.ask(name, FindUnknownUsers([]), _NODE_SECONDS)
                answered.append(name)
            if 2 * len(answered) >= len(asked):
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for name in asked:
                nursery.start_soon(ask, name)
        self.pair.handle(ev.NodesAnswered(question, 2 * len(answered) >= len(asked)))

    async def serve_peer(self, link: Link) -> Caller | None:
        """A call from a head. Returns the user for whom it goes on to speak, if any."""
        pair, sender = self.pair, self._sender
        with trio.move_on_after(limits.HANDSHAKE_SECONDS) as wait:
            greeting: wire.Greeting = await link.receive(wire.Greeting)
        if wait.cancelled_caught:
            return None
        if not (sender and pair.is_from_peer(greeting)):
            await link.send(pair.greeting())
            return None
        pair.standby_problem = greeting.problem
        if greeting.purpose is wire.Purpose.HAND_OVER:
            with trio.move_on_after(_LAST_COMMIT_SECONDS):
                async with sender.committing:  # so that both heads end at the same commit
                    pair.handle(ev.PeerCalled(greeting.standing, wants_handover=True))
        else:
            pair.handle(ev.PeerCalled(greeting.standing))
        with trio.move_on_after(1, shield=True):  # It may have stepped down just now.
            await link.send(pair.greeting())
        await trio.lowlevel.checkpoint()
        if greeting.purpose is wire.Purpose.RELAY:
            user = await callers.user(greeting.user, self._head.state.config)
            return replace(user, address=f"standby {greeting.head.name}")
        if greeting.purpose is wire.Purpose.FOLLOW and greeting.store_format == wire.STORE_FORMAT:
            await sender.serve(link)
        return None
