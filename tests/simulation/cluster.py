"""One run: a cluster, a workload and faults drawn from a seed; then peace, and all must end."""

from unittest import mock

from hpcnode.head.core import cycle, nodes
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.params import Params
from tests.simulation.head import SimHead
from tests.simulation.invariants import Watcher, checked_plan
from tests.simulation.node import SimNode
from tests.simulation.workload import OWNERS, Workload
from tests.simulation.world import World

STORM_SECONDS = 60
PEACE_SECONDS = 3000


class SimCluster:
    def __init__(self, world, site="home", **config):
        self.world, pick = world, world.random.choice
        params = Params(
            heartbeat_interval=4.0,
            inactivity_count=2,
            node_lost_after=pick((11.0, 25.0)),
            activation_filter="filter" if world.chance(0.12) else "",
            default_hold_duration=5.0,
            fair_share=world.chance(0.2),
            backfill_lookahead=pick((-1, -1, -1, 0, 2)),
        )
        config = HeadConfig(site_name=site, params=params, licenses={"tool": 3}, **config)
        self.head = SimHead(world, config)
        names = [f"{site}-{letter}" for letter in "abcd"[: pick((1, 2, 2, 3, 3, 4))]]
        self.workload = Workload(world, self.head, names)
        self.watcher = Watcher(world, self.head, self.workload)
        facts = {name: self._draw_facts() for name in names}
        for name, fact in facts.items():
            nodes.join(self.head.state, name, "key", fact, approve=True)
            self.head.strangers[name] = set(OWNERS[1:]) if fact.virtual_accounts else set()
        self.head.disk.apply(cycle.finish_batch(self.head.state).changes)
        self.nodes = [SimNode(world, self.head, *entry, self.watcher) for entry in facts.items()]
        for node in self.nodes if world.is_brisk else ():
            node.on_train = self._harass
        self.head.commit_faults = pick((0, 0, 0.01, 0.04))

    def _draw_facts(self):
        pick = self.world.random.choice
        return NodeFacts(
            cores=pick((1, 2, 4, 4, 6)),
            memory=pick((4, 8, 8)),
            gpus=pick((0, 0, 1, 2)),
            virtual_accounts=pick(((), (), (), ("v1",), ("v1", "v2"))),
        )

    def plan_storm(self):
        world, pick = self.world, self.world.random.choice
        for action, counts, seconds in (
            (self.workload.submit, (2, 4, 6), pick((3, STORM_SECONDS / 2))),
            (self.workload.meddle, (0, 4, 10), pick((15, STORM_SECONDS))),
            (self.fault, (0, 2, 5, 10), pick((15, STORM_SECONDS))),
        ):
            for _ in range(pick(counts)):
                world.later(world.random.uniform(0, seconds), action)

    def fault(self):
        world, pick = self.world, self.world.random.choice
        node = pick(self.nodes)
        pick(
            (
                self.head.crash,
                node.stop,
                node.reboot,
                node.lose_spool,
                node.hang_up,
                node.kill_a_shepherd,
                lambda: self._partition(node, pick((["up"], ["down"], ["up", "down"]))),
                lambda: self._partition(node, ["up", "down"]),
                lambda: setattr(self.head, "skew", pick((-3600.0, 3600.0, 46800.0))),
                lambda: setattr(node, "lacks_mount", world.is_faulty),
                lambda: self.workload.change_node(node.name, pick(("pause", "resume"))),
            )
        )()

    def _harass(self):
        """A train is over in a moment, so the storm alone would seldom meet one."""
        world = self.world
        if world.is_faulty and world.chance(0.3):
            action = world.random.choice((self.fault, self.workload.meddle))
            world.later(world.random.uniform(0, 0.02), action)

    def _partition(self, node, directions):
        until = self.world.now + self.world.random.choice((5, 15, 45))
        self.world.note(f"{node.name} is cut off {directions} until {until:.1f}")
        node.cut_until.update(dict.fromkeys(directions, until))

    def heal(self):
        for node in self.nodes:
            node.lacks_mount = False
        self.workload.tidy_up()

    def is_at_rest(self):
        state = self.head.state
        return (
            state
            and not state.jobs.by_id
            and not self.workload.open_requests
            and all(node.connected and not node.strays for node in state.nodes.by_name.values())
            and all(node.core and node.core.is_idle for node in self.nodes)
        )


def weather(world, clusters, is_at_rest=lambda: True):
    """The storm, the peace after it, and the last checks."""
    with mock.patch.object(cycle, "plan", checked_plan(cycle.plan)):
        for cluster in clusters:
            cluster.plan_storm()
        world.run_until(STORM_SECONDS)
        world.is_faulty = False
        world.note("the faults stop")
        while world.now < PEACE_SECONDS:
            for cluster in clusters:
                cluster.heal()
            if world.run_until(
                world.now + 100, lambda: all(c.is_at_rest() for c in clusters) and is_at_rest()
            ):
                break
    for cluster in clusters:
        cluster.watcher.check_all_ended(cluster.nodes)


def one_site(world):
    weather(world, [SimCluster(world)])


def run(seed, scenario=one_site):
    """Returns the history. A failure carries its seed and the history of the job concerned."""
    world = World(seed)
    try:
        scenario(world)
    except Exception as error:
        error.add_note(world.story(getattr(error, "job", None)))
        error.add_note(f"Seed {seed}. Replay it with: make soak FIRST={seed} SEEDS=1")
        raise
    return world.history
