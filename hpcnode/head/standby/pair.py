"""One head of a pair: it feeds the failover machine, and carries out what that decides."""

import logging
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import trio
from msgspec import structs

from hpcnode.head.failover import effects as fx
from hpcnode.head.failover import events as ev
from hpcnode.head.failover.facts import Obstacle
from hpcnode.head.failover.machine import Failover
from hpcnode.head.failover.state import TICK_SECONDS
from hpcnode.head.runtime.clock import SystemClocks
from hpcnode.head.standby import calling, settings, trust
from hpcnode.head.standby import record as records
from hpcnode.head.standby.etcd import Etcd, EtcdFailure, Mark
from hpcnode.head.standby.record import PairRecord
from hpcnode.head.standby.wire import STORE_FORMAT, Greeting, Purpose
from hpcnode.head.store.database import DiskDatabase
from hpcnode.model.errors import Refused
from hpcnode.model.settings.config import HeadConfig
from hpcnode.protocol.admin.standby import HeadAddress, HeadView
from hpcnode.protocol.connections.link import Link

log = logging.getLogger(__name__)

_MARK_SECONDS = 30.0  # etcd keeps every value that was ever written, unless it is told to compact.


class Duty(Protocol):
    """What a head does for the pair in its present role."""

    def perform(self, effect: fx.SendPulse | fx.CloseLink | fx.AskNodes) -> None: ...

    def tick(self) -> None: ...


class Pair:
    def __init__(
        self,
        database: DiskDatabase,
        config: HeadConfig,
        record: PairRecord,
        etcd: Etcd | None,
        nursery: trio.Nursery,
    ) -> None:
        self.database, self.record, self.config = database, record, config
        self.folder: Path = database.path.parent
        self.clocks = SystemClocks()
        self._etcd, self._marks_at = etcd, 0.0
        self.machine = Failover(
            record.id,
            record.peer.id if record.peer else "",
            record.parity,
            record.memory,
            has_etcd=self._etcd is not None,
            now=self.clocks.since_boot(),
        )
        self.addresses: list[str] = []  # its own, once it listens
        self.duty: Duty | None = None
        self.trust: trust.PeerTrust | None = None
        self.stored = 0  # the last commit on this disk; if it is active, the last acknowledged
        self.etcd_problem = ""
        self.standby_problem = ""  # why the standby cannot follow, be that this head or the other
        self.steady_offset: float | None = None  # the other head's steady clock, from our boot
        self.promoted_by = ""
        self.on_promotion: Callable[[Obstacle | None], None] = lambda obstacle: None
        self._digests: tuple[HeadConfig, dict[str, str]] | None = None
        self.nursery = nursery  # It outlives each role.
        self._role = trio.CancelScope()
        self._waiters = trio.lowlevel.ParkingLot()

    @property
    def own(self) -> HeadAddress:
        return HeadAddress(self.record.id, self.record.name, self.addresses)

    @property
    def settings(self) -> dict[str, str]:
        if self._digests is None or self._digests[0] is not self.config:
            self._digests = self.config, settings.digests(self.config)
        return self._digests[1]

    def views(self) -> list[HeadView]:
        """The head of the latest term first."""
        heads = [self.own, *([self.record.peer] if self.record.peer else [])]
        leader, *others = heads if self.machine.memory.leads else heads[::-1]
        is_waiting = self.machine.memory.leads and not self.machine.is_active
        return [
            HeadView(
                leader.name,
                leader.addresses[0],
                "standby" if is_waiting else "active",
                not is_waiting,
            ),
            *(HeadView(o.name, o.addresses[0], "standby", self.machine.in_step) for o in others),
        ]

    def change_record(self, **changes: object) -> None:
        record = structs.replace(self.record, **changes)
        if record != self.record and (record.peer or self.record.peer):
            with self.database.reserve.released():
                records.write(self.folder, record)
        self.record = record

    async def load_keys(self) -> None:
        keys = self.record.keys or await trust.stored_keys(self.database)
        if keys is None:
            raise Refused(
                f"{self.database.path} has lost the cluster's keys.",
                "Join again with a token from `hpcnode standby token` on the active head.",
            )
        self.trust = trust.PeerTrust(keys)

    # The machine.

    def handle(self, event: ev.FailoverEvent) -> None:
        try:
            for effect in self.machine.handle(event, self.clocks.since_boot()):
                self._perform(effect)
        except Refused as error:  # The machine now counts on a record that is not on disk.
            self._role.cancel()
            self._stop(error)
        if self.standby_problem and self.machine.is_linked and self.machine.in_step:
            self.standby_problem = ""
        self._waiters.unpark_all()

    def _stop(self, error: Refused) -> None:
        async def fail() -> None:
            raise error

        self.nursery.start_soon(fail)

    async def wait_until(self, condition: Callable[[], bool]) -> None:
        """It is looked at again after each event."""
        await trio.lowlevel.checkpoint_if_cancelled()
        while not condition():
            await self._waiters.park()
            await trio.lowlevel.checkpoint_if_cancelled()

    async def tick_for_ever(self) -> None:
        while True:
            await self.wait_until(lambda: not self.machine.is_idle)
            await trio.sleep(TICK_SECONDS)
            self.handle(ev.TimePassed())
            if self.duty:
                self.duty.tick()

    @contextmanager
    def until_role_changes(self) -> Iterator[None]:
        with trio.CancelScope() as self._role:
            try:
                yield
            finally:
                self.duty = None

    def _perform(self, effect: fx.Effect) -> None:
        match effect:
            case fx.Remember(memory):
                self.change_record(memory=memory)
            case fx.Activate() | fx.Deactivate():
                self._role.cancel()
            case fx.AskPeer():
                self.nursery.start_soon(self._ask_peer, effect)
            case fx.AskEtcd():
                self.nursery.start_soon(self._ask_etcd, effect)
            case fx.AnswerPromotion(obstacle):
                self.on_promotion(obstacle)
            case fx.Announce(text):
                log.info(text)
            case _ if self.duty:
                self.duty.perform(effect)

    async def _ask_etcd(self, question: fx.AskEtcd) -> None:
        assert self._etcd and self.trust
        me, mark, now = self.record.id, None, self.clocks.since_boot()
        is_due = not self._etcd.marked or now >= self._marks_at
        is_news = self.machine.is_active and self.stored != self._etcd.marked
        if is_due and is_news and self.machine.in_step:
            mark = Mark(self.machine.memory.term, me, self.stored)
            self._marks_at = now + _MARK_SECONDS
        try:
            answer = await trio.to_thread.run_sync(
                self._etcd.ask, self.trust.cluster, me, question, mark, abandon_on_cancel=True
            )
        except EtcdFailure as error:
            if not (self.etcd_problem or self.machine.is_active):
                log.warning(f"etcd does not answer ({error}).")
            self.etcd_problem = self.etcd_problem or str(error)
            self.handle(ev.EtcdSilent())
        else:
            self.etcd_problem = ""
            self.handle(replace(answer, is_behind=self.stored < self._etcd.marked))

    # The other head.

    def greeting(self, purpose: Purpose = Purpose.ASK, user: str = "") -> Greeting:
        peer = self.record.peer.id if self.record.peer else ""
        standing, problem = self.machine.standing, self.standby_problem
        return Greeting(self.own, peer, standing, purpose, user, STORE_FORMAT, problem=problem)

    def is_from_peer(self, greeting: Greeting) -> bool:
        peer = self.record.peer
        if not (peer and greeting.head.id == peer.id and greeting.peer == self.record.id):
            return False
        self.change_record(peer=greeting.head)  # It may have moved.
        return True

    @asynccontextmanager
    async def call_peer(
        self, purpose: Purpose, user: str = ""
    ) -> AsyncIterator[tuple[Link, Greeting]]:
        """Raises `PeerAbsent`."""
        peer = self.record.peer
        if not (peer and self.trust):
            raise calling.PeerAbsent(is_refused=False)
        link, answer = await calling.call(peer, self.trust.calling, self.greeting(purpose, user))
        try:
            if not self.is_from_peer(answer):
                self._check_not_removed(peer, answer)
                raise calling.PeerAbsent(is_refused=False)
            yield link, answer
        finally:
            await link.close()

    def _check_not_removed(self, peer: HeadAddress, answer: Greeting) -> None:
        is_current = answer.standing.leads and answer.standing.term >= self.machine.memory.term
        if is_current and answer.head.id == peer.id and self.record.peer == peer:
            self.change_record(memory=structs.replace(self.record.memory, in_step=False))
            remedy = (
                f"Delete {self.folder}, which holds the cluster's keys, or join again with a "
                "token from `hpcnode standby token`."
            )
            self._stop(Refused(f"This head was removed from the cluster of {peer.name}.", remedy))

    async def _ask_peer(self, ask: fx.AskPeer) -> None:
        purpose = Purpose.HAND_OVER if ask.wants_handover else Purpose.ASK
        try:
            async with self.call_peer(purpose) as (_, answer):
                self.handle(ev.PeerAnswered(ask.question, answer.standing))
        except calling.PeerAbsent as absence:
            self.handle(ev.PeerSilent(ask.question, absence.is_refused))
