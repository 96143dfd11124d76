"""Two heads as one, for users and the invariants, and nodes that go by terms."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import trio
from msgspec import structs

from hpcnode.model.settings.failover import FailoverConfig
from hpcnode.protocol import node as wire
from hpcnode.protocol.admin.standby import MakeStandbyToken
from hpcnode.protocol.heads import Heads
from hpcnode.security.tokens import parse_token
from tests.simulation.cluster import SimCluster
from tests.simulation.head import ADMIN, Serving
from tests.simulation.invariants import require
from tests.simulation.invariants.history import History, position_on
from tests.simulation.invariants.refusals import answer_watched
from tests.simulation.node import SimNode
from tests.simulation.pair.etcd import SimEtcd
from tests.simulation.pair.machine import Machine, Network
from tests.simulation.pair.process import ActiveServer, simulated_machines

_WATCH_SECONDS = 2.0


class TwoHeads(Serving):
    def __init__(self, world, config, folder, has_etcd):
        failover = FailoverConfig(etcd=("http://etcd:2379",) if has_etcd else ())
        self.world, self.config = world, structs.replace(config, failover=failover)
        self.history, self.network, self.etcd = History(), Network(world), SimEtcd(world)
        self.disk, self.has_etcd = self.history.disk, has_etcd
        self.on_request, self.processes = [], []
        self.machines = [Machine(self, name, folder / name) for name in ("ash", "birch")]
        self.machines[0].start()

    @property
    def active(self):
        """The machine that serves in the latest term."""
        for machine in self.machines:
            if (server := machine.active_server) and server.term == max(self.history.leaders):
                return machine
        return None

    @property
    def service(self):
        return self.active and self.active.active_server.head

    @property
    def clocks(self):
        return (self.active or self.machines[0]).clocks

    @property
    def is_in_step(self):
        pairs = [machine.process and machine.process.pair for machine in self.machines]
        return bool(self.active) and all(pair and pair.machine.in_step for pair in pairs)

    def request(self, caller, call, on_reply):
        """To any head that takes itself for the active one."""

        async def serve(server):
            if isinstance(server, ActiveServer):
                await trio.lowlevel.checkpoint_if_cancelled()
                engine, dispatcher = server.head.engine, server.dispatcher
                reply, _ = await answer_watched(self.world, engine, dispatcher, caller, call)
                await trio.lowlevel.checkpoint_if_cancelled()
                if not reply.error:
                    server.speak()
                on_reply(reply)

        if machines := [machine for machine in self.machines if machine.active_server]:
            for listener in self.on_request:
                listener()
            self.world.random.choice(machines).process.visit(serve)

    def join(self, machine):
        """One try, as an administrator would make it."""

        def start(reply):
            if not reply.error:
                machine.start(parse_token(reply.result(str), "standby"))

        self.request(ADMIN, MakeStandbyToken().as_call(), start)

    def end(self):
        """Killed processes only stood still. They now unwind, unwatched."""
        self.world.is_faulty = False
        self.disk.on_commit.clear()
        for machine in self.machines:
            machine.process, machine.is_believed = None, False
        for process in self.processes:
            process.scope.cancel()
            process.resume()
        self.world.wind_down()


class TermNode(SimNode):
    """It tries the heads in turn, and looks for a successor to the one that it has."""

    def __init__(self, world, *arguments):
        self.known, self.machine = Heads(), None
        super().__init__(world, *arguments)
        world.later(_WATCH_SECONDS, self._watch)

    def _choose_head(self):
        self.machine = self.machine.other if self.machine else self.head.machines[0]
        return self.machine

    def _cut_until(self, machine, direction):
        ends = (self, machine) if direction == "up" else (machine, self)
        return max(self.cut_until[direction], self.head.network.cut_until(*ends))

    def _hello(self):
        return structs.replace(super()._hello(), term=self.known.term)

    def _take_reply(self, reply):
        if not reply.error:
            told = reply.result(wire.Settings).heads
            if self.known.outranks(told):
                self.hang_up()
                return
            self.known = told
            self.head.history.obeys(self, told.term)
        super()._take_reply(reply)

    def _watch(self):
        self.world.later(_WATCH_SECONDS, self._watch)
        other = self.machine.other
        is_cut = max(self._cut_until(other, way) for way in ("up", "down")) > self.world.now
        server = other.active_server
        if server and other.process.runs and not is_cut and server.term > self.known.term:
            self.known = Heads(server.term, (other.address,), (self.machine.address,))
            self.hang_up()


class PairCluster(SimCluster):
    node_type = TermNode

    def __init__(self, folder, has_etcd, world, *arguments, **options):
        self.head_type = lambda world, config: TwoHeads(world, config, folder, has_etcd)
        super().__init__(world, *arguments, **options)

    def add_standby(self):
        heads, world = self.head, self.world
        heads.join(heads.machines[1])
        assert world.run_until(world.now + 60, lambda: heads.is_in_step), "It never catches up."

    def check_end(self):
        super().check_end()
        require(self.head.is_in_step, 8, "the standby never catches up again")
        for machine in self.head.machines:
            self.head.history.check_stored_by(machine)

    def is_at_rest(self):
        heads = self.head
        if not (super().is_at_rest() and heads.is_in_step):
            return False
        return len({position_on(each.disk) for each in (heads, *heads.machines)}) == 1


@contextmanager
def pair_clusters(*, has_etcd):
    """Gives what makes one such cluster."""
    made = []

    def make(*arguments, **options):
        made.append(PairCluster(Path(folder), has_etcd, *arguments, **options))
        return made[0]

    with tempfile.TemporaryDirectory() as folder, simulated_machines():
        try:
            yield make
        finally:
            for cluster in made:
                cluster.head.end()
