"""One run: a cluster, a workload and faults drawn from a seed; then no faults, and all must end."""

from contextlib import contextmanager
from unittest import mock

from hpcnode.head.core.scheduling import cycle
from hpcnode.model.gpus import Card
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.sharing import NodeOwner, SharingLimit
from hpcnode.model.who import Who
from hpcnode.protocol.requests import ChangeNodes
from hpcnode.version import PROTOCOL
from tests.simulation.cluster import SimCluster
from tests.simulation.filters import simulated_filters
from tests.simulation.head import ADMIN
from tests.simulation.invariants.backfill import checked_plan
from tests.simulation.meddling import Meddler
from tests.simulation.workload import Workload
from tests.simulation.world import simulate

FAULTY_SECONDS = 60
_LAST_SECOND = 3000
_ACCOUNT_POOLS = ((), (), (), ("v1",), ("v1", "v2"))
_SOAK_OPTIONS = {"linked_sites": " GRID=1", "two_heads": " STANDBY=1"}


def _draw_owners(world, site):
    if not (world.has_loans and world.chance(0.7)):
        return ()
    return tuple(
        NodeOwner(who=Who(who), nodes=(f"{site}-{letter}",), borrow=world.chance(0.85))
        for letter, who in (("a", ("ann", "root")), ("c", ("bo",)))
    )


def _draw_limits(world):
    if not world.has_limits:
        return ()
    pick = world.random.choice
    amounts = [("cores", 2), ("cores", 5), ("gpus", 1), ("memory", 8), ("nodes", 1)]
    amounts += [("running_jobs", 1), ("queued_jobs", 2), ("runtime", 30.0)]
    return tuple(
        SharingLimit(
            name=name,
            who=Who(pick((("*",), ("ann", "bo")))),
            per=pick(("user", "all")),
            borrow=world.chance(0.5),
            **dict([pick(amounts), pick(amounts)]),
        )
        for name in "ab"[: pick((1, 2))]
    )


def draw_cluster(world, name="home", sites=None, account_pools=_ACCOUNT_POOLS, make=SimCluster):
    pick = world.random.choice
    cluster = make(
        world,
        name,
        sites,
        node_lost_after=pick((11.0, 25.0)),
        activation_filter="filter" if world.chance(0.12) else "",
        submission_filter="filter" if world.chance(0.2) else "",
        default_hold_duration=5.0,
        preset=pick(("classic", "lab")),
        owners=_draw_owners(world, name),
        limits=_draw_limits(world),
        preempt_grace=4.0,
        fair_share=world.chance(0.2),
        backfill_lookahead=pick((-1, -1, -1, 0, 2)),
    )
    for _ in range(pick((1, 2, 2, 3, 3, 4))):
        gpus = pick((0, 0, 1, 2, 3))
        cards = tuple(Card(str(n), *pick((("A100", 4), ("H100", 6)))) for n in range(gpus))
        cluster.add_node(
            NodeFacts(
                cores=pick((1, 2, 4, 4, 6)),
                memory=pick((4, 8, 8)),
                gpus=gpus,
                cards=pick((cards, cards, cards, ())),  # Release 0.1.0 gives only the count.
                virtual_accounts=pick(account_pools),
                protocol=PROTOCOL,
            )
        )
    return cluster


class Scenario:
    """What befalls one cluster."""

    def __init__(self, cluster, workload):
        self.world, self.cluster, self.workload = cluster.world, cluster, workload
        self._meddler = Meddler(workload)

    def begin(self):
        world, pick = self.world, self.world.random.choice
        self._weaken_disks()
        if world.has_short_tasks:
            for node in self.cluster.nodes:
                node.on_batch = self._strike_at_once
        for action, counts, seconds in (
            (
                self.workload.submit,
                (5, 8) if world.has_loans else (2, 4, 6),
                pick((3, FAULTY_SECONDS / 2)),
            ),
            (self._meddler.meddle_with_a_job, (0, 6, 16), pick((15, FAULTY_SECONDS))),
            (self._meddler.meddle_with_the_cluster, (0, 2, 6), pick((15, FAULTY_SECONDS))),
            (self._fault, (0, 2, 5, 10), pick((15, FAULTY_SECONDS))),
        ):
            for _ in range(pick(counts)):
                world.later(world.random.uniform(0, seconds), action)
        if world.has_reservations:
            for _ in range(pick((1, 2, 4))):
                world.later(world.random.uniform(0, pick((1, 20))), self.workload.reserver.reserve)

    def _weaken_disks(self):
        self.cluster.head.disk.fault_rate = self.world.random.choice((0, 0, 0.01, 0.04))

    def _head_to_strike(self):
        return self.cluster.head

    def _fault(self):
        world, pick = self.world, self.world.random.choice
        head, users, node = self._head_to_strike(), self.cluster.users, pick(self.cluster.nodes)
        pick(
            (
                lambda: pick((head.crash, head.crash, head.reboot))(),
                lambda: head.fill_disk(pick((1, 5, 20))),
                lambda: head.clocks.step_to(pick((-3600.0, 3600.0, 46800.0))),
                node.stop,
                node.reboot,
                node.lose_spool,
                node.hang_up,
                node.kill_a_shepherd,
                lambda: node.cut_off(pick((5, 15, 45)), [pick(("up", "down"))]),
                lambda: node.cut_off(pick((5, 15, 45))),
                lambda: setattr(node, "lacks_mount", world.is_faulty),
                lambda: users.send(ADMIN, ChangeNodes([node.name], pick(("pause", "resume")))),
            )
        )()

    def _strike_at_once(self):
        """A batch is over in a moment, so faults at random times would seldom meet one."""
        world = self.world
        if world.is_faulty and world.chance(0.3):
            action = world.random.choice((self._fault, self._meddler.meddle_with_a_job))
            world.later(world.random.uniform(0, 0.02), action)

    def heal(self):
        for node in self.cluster.nodes:
            node.lacks_mount = False
        self.workload.tidy_up()


def play(world, scenarios, is_quiet=lambda: True):
    clusters = [scenario.cluster for scenario in scenarios]

    def is_over():
        return all(cluster.is_at_rest() for cluster in clusters) and is_quiet()

    for scenario in scenarios:
        scenario.begin()
    world.run_until(world.now + FAULTY_SECONDS)
    world.is_faulty = False
    world.note("the faults stop")
    while world.now < _LAST_SECOND:
        for scenario in scenarios:
            scenario.heal()
        if world.run_until(world.now + 50, is_over):
            break
    for cluster in clusters:
        cluster.check_end()


def one_site(world):
    cluster = draw_cluster(world)
    play(world, [Scenario(cluster, Workload(cluster))])
    return cluster


@contextmanager
def checked_world(seed):
    with (
        mock.patch.object(cycle, "plan", checked_plan(cycle.plan)),
        simulate(seed) as world,
        simulated_filters(world),
    ):
        yield world


def run(seed, scenario=one_site):
    """Returns what the scenario does. A failure carries its seed and the history of its job."""
    try:
        with checked_world(seed) as world:
            return scenario(world)
    except Exception as error:
        option = _SOAK_OPTIONS.get(scenario.__name__, "")
        error.add_note(f"Seed {seed}. Replay it with: make soak FIRST={seed} SEEDS=1{option}")
        raise
