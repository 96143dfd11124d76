"""The usual run on two heads, with more faults, and an administrator who keeps to the manual."""

from tests.simulation.pair.cluster import pair_clusters
from tests.simulation.scenario import FAULTY_SECONDS, Scenario, draw_cluster, play
from tests.simulation.workload import Workload

_ROUND_SECONDS = 5.0  # between the administrator's looks
_QUIET_SECONDS = 6.0  # in which a promotion by hand is asked for and done


class PairScenario(Scenario):
    def __init__(self, cluster, workload):
        super().__init__(cluster, workload)
        self._heads, self._promoted_at = cluster.head, -100.0
        self._rounds_unserved = 0

    def begin(self):
        super().begin()
        world, pick = self.world, self.world.random.choice
        for _ in range(pick((1, 3, 5, 8))):
            moment = world.random.uniform(0, pick((15, FAULTY_SECONDS - 5)))
            # Most harm needs a second fault while the heads are still dealing with the first.
            for _ in range(pick((1, 1, 2, 3))):
                world.later(moment, self._pair_fault)
                moment += world.random.uniform(0, pick((0.05, 1, 6)))
        world.later(_ROUND_SECONDS, self._administer)

    def _weaken_disks(self):
        for machine in self._heads.machines:
            machine.disk.fault_rate = self.world.random.choice((0, 0, 0.005, 0.02))

    def _head_to_strike(self):
        pick = self.world.random.choice
        return pick((self._heads.active, None)) or pick(self._heads.machines)

    def _pair_fault(self):
        world, heads, pick = self.world, self._heads, self.world.random.choice
        if not world.is_faulty:
            return
        machine, seconds = self._head_to_strike(), pick((0.5, 2, 4, 8, 20))
        network, nodes = heads.network, self.cluster.nodes

        def cut(*others):
            both = [(machine, other) for other in others], [(other, machine) for other in others]
            for ends in pick((both[0], both[1], both[0] + both[1], both[0] + both[1])):
                network.cut(*ends, seconds)

        faults = [machine.crash, machine.reboot, lambda: self._lose_disk(machine)]
        faults += [lambda: self._promote(machine.other), lambda: cut(pick(nodes))]
        if heads.has_etcd:
            faults += [lambda: heads.etcd.stop(seconds), lambda: cut(heads.etcd)]
        if world.now > self._promoted_at + _QUIET_SECONDS:
            faults += [lambda: machine.freeze(seconds)] * 2
            faults += [
                lambda: cut(machine.other),
                lambda: cut(machine.other, heads.etcd),
                lambda: cut(machine.other, heads.etcd, *nodes),
            ]
        pick(faults)()

    def _lose_disk(self, machine):
        """Nothing could save what only that disk has."""
        if machine.other.is_the_peer and self._heads.history.is_all_on(machine.other.disk):
            machine.lose_disk()

    def _promote(self, machine):
        """Only if the other head answers, or has been dead since it fell silent."""
        other, now = machine.other, self.world.now
        cut_until = self._heads.network.severed_until(machine, other)
        is_heard = cut_until + _QUIET_SECONDS < (now if other.process else other.ended_at)
        both_run = all(each.process.runs for each in (machine, other) if each.process)
        if is_heard and both_run and (machine.is_the_peer or not other.record):
            self._promoted_at = now
            machine.promote()

    def _administer(self):
        heads = self._heads
        self.world.later(_ROUND_SECONDS, self._administer)
        self._rounds_unserved = 0 if heads.active else self._rounds_unserved + 1
        for machine in heads.machines:
            if machine.needs_token:
                heads.join(machine)
                if self._rounds_unserved > 3 and not machine.record:
                    machine.other.promote(force=True)
            elif self._rounds_unserved and not (heads.has_etcd or machine.process):
                self._promote(machine.other)


def two_heads(world):
    with pair_clusters(has_etcd=world.chance(0.7)) as make:
        world.is_faulty = False
        cluster = draw_cluster(world, make=make)
        cluster.add_standby()
        world.is_faulty = True
        play(world, [PairScenario(cluster, Workload(cluster))])
    return cluster
