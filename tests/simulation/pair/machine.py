"""The machine of one of two heads, with its faults, and the network between the machines."""

import shutil
from functools import partial
from types import SimpleNamespace

import trio
from msgspec import structs

from hpcnode.head.standby import record, trust
from hpcnode.head.standby.calling import PeerAbsent
from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.protocol.connections.link import Link
from tests.simulation.cluster import ANONYMOUS
from tests.simulation.disk import Disk
from tests.simulation.head import ADMIN, SimClocks, converse
from tests.simulation.network import Wire, WireStream
from tests.simulation.pair.process import ActiveServer, Process

_CONNECT_SECONDS = 1.5


class Network:
    def __init__(self, world):
        self._world, self._cuts = world, {}

    def delay(self):
        return self._world.random.uniform(0.0005, 0.005)

    def cut(self, source, target, seconds):
        until = max(self._world.now + seconds, self.cut_until(source, target))
        self._world.note(f"nothing goes from {source.name} to {target.name} until {until:.1f}")
        self._cuts[source, target] = until

    def sever(self, one, other, seconds):
        self.cut(one, other, seconds)
        self.cut(other, one, seconds)

    def cut_until(self, source, target):
        return self._cuts.get((source, target), -100.0)

    def severed_until(self, one, other):
        return max(self.cut_until(one, other), self.cut_until(other, one))

    def is_cut(self, source, target):
        return self.cut_until(source, target) > self._world.now

    def streams(self, one, other):
        there, back = (
            Wire(self._world, partial(self.cut_until, *ends), self.delay)
            for ends in ((one, other), (other, one))
        )
        return _PeerStream(back, there), _PeerStream(there, back)


class _PeerStream(WireStream):
    def getpeercert(self, binary_form):
        return trust.PEER_ROLE


class Machine:
    def __init__(self, heads, name, folder):
        self.heads, self.world, self.name, self.folder = heads, heads.world, name, folder
        self.address = f"{name}:1"
        self.config = structs.replace(heads.config, state_dir=str(folder))
        self.disk, self.clocks = Disk(), SimClocks(self.world, name)
        self.process, self.has_power = None, True
        self.is_believed = True  # until it is replaced by force, which accepts the loss
        self.was_removed = False
        self.ended_at = 0.0
        folder.mkdir()

    @property
    def other(self):
        return next(machine for machine in self.heads.machines if machine is not self)

    @property
    def active_server(self):
        process = self.process
        is_active = process and isinstance(process.server, ActiveServer)
        return process.server if is_active and process.pair.machine.is_active else None

    @property
    def record(self):
        return record.read(self.folder)

    @property
    def needs_token(self):
        return not self.process and (self.was_removed or not self.record)

    @property
    def is_the_peer(self):
        """Of the other head, as far as an administrator knows."""
        ours, theirs = self.record, self.other.record
        return ours and not ours.keys and theirs and theirs.peer and theirs.peer.id == ours.id

    @property
    def _is_kept_off(self):
        """As the manual asks, after a promotion of which etcd has not heard."""
        heads, other = self.heads, self.other
        if self.process or not (heads.has_etcd and self.record and other.record):
            return False
        theirs = other.record.memory
        is_unknown = theirs.leads and theirs.term > max(heads.etcd.term, self.record.memory.term)
        is_cut = heads.network.severed_until(self, other) > self.world.now
        return is_unknown and (is_cut or not (other.process and other.process.runs))

    def start(self, token=None):
        self.has_power = True
        if self._is_kept_off:
            self.world.later(1, self.start, token)
        elif not self.process and (token or not (self.needs_token and self.heads.processes)):
            self.was_removed = False
            self.world.note(f"{self.name} starts")
            self.process = Process(self, token)

    # Faults.

    def crash(self, why="crashes", seconds=None):
        if process := self.process:
            self.world.note(f"{self.name} {why}")
            self.process, process.runs, self.ended_at = None, False, self.world.now
            for stream in process.streams:
                stream.close() if self.has_power else stream.fall_silent()
            self.world.later(seconds or self.world.random.choice((0.1, 1, 8, 25)), self.start)

    def reboot(self, seconds=None):
        self.has_power = not self.process
        self.crash("loses power", seconds)
        self.clocks.reboot()

    def freeze(self, seconds):
        def thaw(process):
            if process is self.process and not process.runs:
                self.world.note(f"{self.name} wakes")
                process.resume()

        if self.process:
            self.world.note(f"{self.name} is frozen")
            self.process.runs = False
            self.world.later(seconds, thaw, self.process)

    def lose_disk(self):
        self.reboot()
        self.world.note(f"{self.name} loses its disk")
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        self.disk = Disk()

    def fill_disk(self, seconds):
        self.world.note(f"the disk of {self.name} is full for {seconds} s")
        self.disk.is_full = True
        self.world.later(seconds, partial(setattr, self.disk, "is_full", False))

    # Callers.

    def accept(self, caller, stream):
        async def serve(server):
            if isinstance(server, ActiveServer):
                await converse(server.dispatcher, caller, stream)
            stream.close()

        if self.process:
            self.process.streams.append(stream)
            self.process.visit(serve)
        elif self.has_power:
            stream.close()

    def promote(self, *, force=False):
        async def say(_):
            self.world.note(f"{self.name} is promoted")

        async def serve(server):
            try:
                if not isinstance(server, ActiveServer):
                    await server._promote(SimpleNamespace(send=say), ADMIN, force)
            except HpcnodeError:
                self.world.note(f"{self.name} refuses to be promoted")

        if self.process:
            self.world.note(f"{self.name} is asked to take over{' by force' * force}")
            self.process.visit(serve)

    async def _reach_other(self):
        network, other = self.heads.network, self.other
        await trio.sleep(2 * network.delay())
        if network.severed_until(self, other) > self.world.now or not other.has_power:
            await trio.sleep(_CONNECT_SECONDS)
            raise PeerAbsent(is_refused=False)
        if not other.process:
            raise PeerAbsent(is_refused=True)
        ours, theirs = network.streams(self, other)
        if self.process:
            self.process.streams.append(ours)
        return ours, theirs

    async def call_other(self):
        ours, theirs = await self._reach_other()
        self.other.process.streams.append(theirs)
        self.other.process.visit(lambda server: server.serve(theirs, is_local=False))
        return Link(ours)

    async def call_other_to_join(self):
        try:
            ours, theirs = await self._reach_other()
        except PeerAbsent:
            raise Unreachable("The active head does not answer.") from None
        self.other.accept(ANONYMOUS, theirs)
        return Link(ours)
