"""Invariants G1 and G2: what one site did for another is compared with what that one recorded."""

from collections import Counter, defaultdict
from functools import partial

from msgspec import msgpack

from hpcnode.model.since import readable_in
from hpcnode.model.states import Cause
from tests.simulation.invariants import require

_UNDER_WAY = "SELECT kind, key FROM items WHERE kind IN ('outbox', 'guests', 'sent')"
_ATTEMPTS = "SELECT job, task, position, number, nodes, cause FROM attempts"


def _known_as(site, job):
    """A job's home and name, wherever this copy of it is."""
    [(owner, name)] = site.head.disk.query("SELECT owner, name FROM jobs WHERE id=?", job)
    return owner.partition("@")[2] or site.name, name


def _stored_leases(site):
    pools = site.head.disk.query("SELECT value FROM items WHERE kind='pool'")
    return {lease for (pool,) in pools for lease in msgpack.decode(pool)["leases"]}


class GridWatcher:
    def __init__(self, sites):
        self._sites = {site.name: site for site in sites}
        self._places = defaultdict(set)
        self._starts = Counter()
        self._charged, self._recorded_at_home = Counter(), Counter()
        for site in sites:
            site.watcher.on_start.append(partial(self._starting, site))
            site.head.disk.on_commit.append(partial(self._committed, site))

    def _starting(self, site, node, process, can_start):
        job, lease = process.start.job.id, process.start.lease
        home, name = key = _known_as(site, job)
        places, users = self._places[key], self._sites[home].users
        places.add((site.name, job))
        # What is left of a job may go on elsewhere after a requeue, or after a start at home.
        away = [place for place in places if place[0] != home]
        is_once = len(away) <= 1 or users.may_have_requeued(users.jobs.get(name))
        require(is_once, "G1", f"{key} runs as {sorted(places)}")
        instance = (*key, *process.instance[1:])
        for other in self._sites.values():
            if other is not site:
                self._check_not_running(other, instance)
        if lease.spec.rerunnable is False and not lease.companion:
            self._starts[site.name, instance] += can_start
            places = [name for name in self._sites if self._starts[name, instance]]
            require(len(places) <= 1, "G1", f"{instance} starts at {places}")

    def _check_not_running(self, site, instance):
        for node in site.nodes:
            for each in node.running:
                if (*_known_as(site, each.start.job.id), *each.instance[1:]) == instance:
                    # A lost node may still run an attempt that its own head has given up.
                    was_given_up = each.grant.lease not in _stored_leases(site)
                    require(was_given_up, "G1", f"{instance} runs at two sites at once")

    def _committed(self, site, rows):
        for row in rows["charges"]:
            user, _, home = row.owner.partition("@")
            usage = row.node, row.attempts, row.cpu_seconds, row.core_seconds, row.gpu_seconds
            if home:
                self._charged[user, home, site.name, usage] += 1
            elif row.site:
                self._recorded_at_home[user, site.name, row.site, usage] += 1

    def is_quiet(self):
        return not any(site.head.disk.query(_UNDER_WAY) for site in self._sites.values())

    def check_all_came_home(self):
        """Returns how many instances succeeded away from home."""
        require(self.is_quiet(), 8, "messages or guests are left")
        ran, came_home = Counter(), Counter()
        for site in self._sites.values():
            for job, *attempt, nodes, cause in site.head.disk.query(_ATTEMPTS):
                home, name = _known_as(site, job)
                if home != site.name:
                    # Home may be of release 0.1.0, so it is told only causes which that knows.
                    ran[home, name, *attempt, nodes, readable_in(1, Cause(cause))] += 1
                elif not nodes.startswith(f"{site.name}-"):
                    came_home[home, name, *attempt, nodes, cause] += 1
        for invariant, there, home in (
            ("G2", self._charged, self._recorded_at_home),
            ("G1", ran, came_home),
        ):
            require(
                there == home, invariant, f"only there {there - home}, only home {home - there}"
            )
        return sum(key[-1] == Cause.SUCCESS for key in came_home)
