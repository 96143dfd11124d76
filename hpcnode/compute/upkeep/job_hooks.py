"""The prolog and the epilog: once for each stay of a job on this node.

The head says when a job comes, and sends its tasks once it hears that the prolog has ended. When
a job goes, the head may give its cores to another at once, which waits here for the epilog.
"""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path

import trio

from hpcnode.compute.connection.uplink import Uplink
from hpcnode.compute.state.effects import Key, Start
from hpcnode.compute.supervisor.hooks import AttemptSetup, NodeIsOut
from hpcnode.compute.upkeep import programs
from hpcnode.compute.upkeep.health import Health
from hpcnode.compute.upkeep.ledger import ADMIN_GROUP, Stay, StayLedger, StayStage
from hpcnode.model.settings.config import ComputeConfig
from hpcnode.model.text import native_bytes
from hpcnode.protocol.node import Occupant, Occupants, PrologEnded, Result

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05


@dataclass(eq=False)
class _LiveStay:
    stay: Stay
    # The cores and cards that its attempts have had; None if an earlier daemon started some.
    cores: set[int] | None = None
    cards: set[int] = field(default_factory=set)
    is_settled: trio.Event = field(default_factory=trio.Event)  # its prolog has ended
    has_left: trio.Event = field(default_factory=trio.Event)
    is_over: trio.Event = field(default_factory=trio.Event)  # its epilog has ended

    @property
    def job(self) -> int:
        return self.stay.occupant.job

    def had_devices_of(self, start: Start) -> bool:
        if self.cores is None:
            return True
        grant = start.grant
        return not (self.cores.isdisjoint(grant.cores) and self.cards.isdisjoint(grant.gpus))


class JobHooks:
    name = "prolog"

    def __init__(
        self,
        config: ComputeConfig,
        nursery: trio.Nursery,
        uplink: Uplink,
        ledger: StayLedger,
        health: Health,
        boot_id: str,
    ) -> None:
        self.config = config
        self._nursery, self._uplink, self._ledger = nursery, uplink, ledger
        self._health, self._boot_id = health, boot_id
        self._here: dict[int, _LiveStay] = {}
        self._leaving: list[_LiveStay] = []
        self._held_back: set[Key] = set()

    @property
    def has_stays(self) -> bool:
        return bool(self._here or self._leaving)

    def recover(self) -> None:
        """What a prolog set up is gone after a reboot, so such a stay ends."""
        found = [_LiveStay(stay) for stay in self._ledger.stays()]
        for live in found:
            stay = live.stay
            if stay.stage is not StayStage.ARRIVING:
                live.is_settled.set()
            if stay.stage is StayStage.LEAVING or stay.boot_id != self._boot_id:
                live.is_settled.set()
                self._leave(live)
            else:
                self._here[live.job] = live
        for live in found:
            self._nursery.start_soon(self._follow, live, list(self._leaving))

    def receive(self, news: Occupants) -> None:
        left = set(news.left)
        if news.is_whole:
            left = self._here.keys() - {occupant.job for occupant in news.arrived}
        if news.admin_group != self._ledger.read(ADMIN_GROUP):
            try:
                self._ledger.write(ADMIN_GROUP, news.admin_group)
            except OSError as error:
                log.error("The administrators' group cannot be stored: %s", error)
        for job in sorted(left & self._here.keys()):
            self._leave(self._here.pop(job))
        for occupant in news.arrived:
            if occupant.job not in self._here:
                self._arrive(occupant)
            self._tell_if_settled(self._here[occupant.job])

    def leave_all(self) -> None:
        while self._here:
            self._leave(self._here.popitem()[1])

    async def wait_for_epilogs(self) -> None:
        while self._leaving:
            await self._leaving[0].is_over.wait()

    async def _has_prepared(self, job: int) -> bool:
        """Waits for the job's prolog, and says whether it succeeded."""
        if live := self._here.get(job):
            await live.is_settled.wait()
            return live.stay.stage is StayStage.PRESENT
        return True

    # As a hook of the supervisor's.

    def concerns(self, start: Start) -> bool:
        live = self._here.get(start.job.id)
        if live is None:
            return False  # `clusrun` holds nothing of the node, and may be there to mend it.
        if live.cores is not None:
            live.cores.update(start.grant.cores)
            live.cards.update(start.grant.gpus)
        is_ready = live.stay.stage is StayStage.PRESENT
        return not is_ready or any(other.had_devices_of(start) for other in self._leaving)

    async def before(self, setup: AttemptSetup) -> str:
        start = setup.start
        self._held_back.add((start.grant.lease, start.grant.position))
        try:
            for other in [each for each in self._leaving if each.had_devices_of(start)]:
                await other.is_over.wait()
            if not await self._has_prepared(start.job.id) or self._health.fault:
                raise NodeIsOut
        finally:
            self._held_back.discard((start.grant.lease, start.grant.position))
        return ""

    async def after(self, note: str, result: Result) -> Result:
        return result

    # A stay.

    def _arrive(self, occupant: Occupant) -> None:
        live = self._here[occupant.job] = _LiveStay(Stay(occupant, self._boot_id), set())
        if (
            any(grant.job == live.job for grant in self._uplink.core.running())
            and not self._leaving
        ):
            # It began before the node had hooks, and a prolog might clear away its files.
            live.cores, live.stay.stage = None, StayStage.PRESENT
            live.is_settled.set()
        self._save(live, live.stay.stage)
        self._nursery.start_soon(self._follow, live, list(self._leaving))

    def _leave(self, live: _LiveStay) -> None:
        self._leaving.append(live)
        live.has_left.set()
        if live.is_settled.is_set():
            self._save(live, StayStage.LEAVING)

    async def _follow(self, live: _LiveStay, earlier: list[_LiveStay]) -> None:
        has_begun = True
        if not live.is_settled.is_set():
            for other in earlier:
                await other.is_over.wait()
            has_begun = (
                not (earlier and self._health.fault) or self._status(live, "prolog").exists()
            )
            is_prepared = has_begun and await self._run(live, "prolog", self.config.prolog)
            self._save(live, StayStage.PRESENT if is_prepared else StayStage.REFUSED)
            live.is_settled.set()
            self._tell_if_settled(live)
        await live.has_left.wait()
        self._save(live, StayStage.LEAVING)
        while self._has_processes(live.job):  # as after the head gave the node up
            await trio.sleep(_POLL_SECONDS)
        if has_begun:
            await self._run(live, "epilog", self.config.epilog)
        try:
            self._ledger.remove(live.stay)
        except OSError as error:
            log.error("The record of job %d cannot be removed: %s", live.job, error)
        self._leaving.remove(live)
        live.is_over.set()

    def _tell_if_settled(self, live: _LiveStay) -> None:
        if live.is_settled.is_set() and not live.has_left.is_set():
            self._uplink.send(PrologEnded(live.job, live.stay.stage is StayStage.PRESENT))

    def _has_processes(self, job: int) -> bool:
        return any(
            grant.job == job and (grant.lease, grant.position) not in self._held_back
            for grant in self._uplink.core.running()
        )

    def _status(self, live: _LiveStay, hook: str) -> Path:
        return self._ledger.folder / f"{live.stay.id}.{hook}"

    async def _run(self, live: _LiveStay, hook: str, program: str) -> bool:
        if not program:
            return True
        status, variables = self._status(live, hook), live.stay.occupant.env
        variables = {name: os.fsdecode(native_bytes(text)) for name, text in variables.items()}
        failure = await programs.run_once(status, [program], variables, self.config.hook_timeout)
        if failure and failure.was_interrupted and live.stay.boot_id != self._boot_id:
            programs.forget(status)
            failure = await programs.run_once(
                status, [program], variables, self.config.hook_timeout
            )
        if failure:
            self._health.hook_failed(hook, live.job, failure)
        return not failure

    def _save(self, live: _LiveStay, stage: StayStage) -> None:
        live.stay.stage = stage
        try:
            self._ledger.save(live.stay)
        except OSError as error:
            log.error("The record of job %d cannot be stored: %s", live.job, error)
