"""Linked sites under the same faults, with links that break."""

from itertools import combinations

from hpcnode.head.state.callers import Caller, Role
from hpcnode.protocol.sites import JoinSite, MakeSiteToken, OpenSiteLink
from hpcnode.security.tokens import parse_token
from tests.simulation.cluster import ANONYMOUS, public_key
from tests.simulation.invariants.grid import GridWatcher
from tests.simulation.network import Wire, WireStream
from tests.simulation.scenario import FAULTY_SECONDS, Scenario, draw_cluster, play
from tests.simulation.workload import Workload

_ACCOUNT_POOLS = ((), ("v1",), ("v1", "v2"), ("v1", "v2"))


class _GridWorkload(Workload):
    def job(self, priorities):
        spec = super().job(priorities)
        spec.site = self.maybe(0.9, "any", "any", "any", *self.head.config.sites)
        spec.series = self.maybe(0.1, "a", "b")
        for task in spec.tasks:
            task.stage_out = self.maybe(0.3, ["result"])
        return spec


class SimLink:
    """Two connections, one for files. They are made anew whenever they are broken."""

    def __init__(self, world, ends):
        self.world, self.ends = world, ends
        self._wires, self._cut_until = [], 0.0
        for one, other in (ends, ends[::-1]):
            secret = parse_token(one.head.ask(MakeSiteToken()), "site").secret
            one.head.ask(JoinSite(secret, other.name, public_key()), ANONYMOUS)
        self._keep_connected()

    def plan_faults(self):
        world = self.world
        for _ in range(world.random.choice((0, 2, 6, 20))):
            world.later(world.random.uniform(0, FAULTY_SECONDS), self._fault)

    def cut(self, seconds):
        self._cut_until = self.world.now + seconds

    def _fault(self):
        if self.world.chance(0.3):
            self.cut(self.world.random.choice((2, 10, 30)))
        else:
            self._hang_up()

    def _hang_up(self):
        if self._wires:
            self.world.note(f"the link of {[end.name for end in self.ends]} breaks")
        for wire in self._wires:
            wire.send(None)
        self._wires = []

    def _keep_connected(self):
        if not all(wire.is_open for wire in self._wires):
            self._hang_up()
        if not self._wires and all(end.head.service for end in self.ends):
            self._connect(is_for_files=False)
            self._connect(is_for_files=True)
        is_settled = self._wires and not self.world.is_faulty
        self.world.later(5.0 if is_settled else 0.5, self._keep_connected)

    def _connect(self, *, is_for_files):
        """Each head is told that the other has dialled it, since after that the ends are alike."""
        wires = [Wire(self.world, lambda: self._cut_until) for _ in self.ends]
        self._wires += wires
        for (one, other), pair in ((self.ends, wires), (self.ends[::-1], wires[::-1])):
            call = OpenSiteLink(is_for_files).as_call()
            one.head.accept(Caller(Role.SITE, other.name), WireStream(*pair), call)


def linked_sites(world):
    """Returns how many instances succeeded away from home."""
    pick = world.random.choice
    names, sites = ("ost", "west", "nord")[: pick((2, 2, 3))], []
    for name in names:
        offers = {other: pick(({}, {}, {"cores": 4})) for other in names if other != name}
        sites.append(draw_cluster(world, name, offers, _ACCOUNT_POOLS))
    watcher = GridWatcher(sites)
    for ends in combinations(sites, 2):
        SimLink(world, ends).plan_faults()
    play(world, [Scenario(site, _GridWorkload(site)) for site in sites], watcher.is_quiet)
    return watcher.check_all_came_home()
