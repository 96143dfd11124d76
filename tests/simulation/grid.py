"""Linked sites under the same faults, with links that break, and two more promises.

9. A job runs at one site, and comes home with just the attempts that it had there.
10. What a site has charged another's users is exactly what their home has on record.

Run many seeds with: python -m tests.simulation.grid FIRST COUNT
"""

import sys
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations, count

from msgspec import msgpack, structs

from hpcnode.head.apply import apply
from hpcnode.head.core import cycle
from hpcnode.head.events.sites import (
    GuestAdmitted,
    SiteAdded,
    SiteConnected,
    SiteDisconnected,
    SiteMessageReceived,
)
from hpcnode.head.forwarding import hosting, outbox, sending
from hpcnode.head.state.sites import AdmitGuest, DialledSite, FetchOutputs, SendToSite
from hpcnode.head.views import sites as site_views
from hpcnode.model.states import Cause
from hpcnode.protocol.framing import encode
from hpcnode.protocol.grid import LinkMessage
from tests.simulation.cluster import STORM_SECONDS, SimCluster, run, weather
from tests.simulation.invariants import require
from tests.simulation.world import Wire

_read = msgpack.Decoder(LinkMessage).decode


class SimSite(SimCluster):
    def __init__(self, world, name, others, ledger):
        offers = {other: world.random.choice(({}, {}, {"cores": 4})) for other in others}
        super().__init__(world, name, sites=offers)
        self.name, self.others, self.ledger = name, others, ledger
        self.wires = {}  # by the other site and the session
        head = self.head
        for other in others:
            apply(head.state, SiteAdded(other, DialledSite([], "", name)))
        head.disk.apply(cycle.finish_batch(head.state).changes)
        head.on_effect |= {
            SendToSite: self._transmit,
            AdmitGuest: lambda effect: head.later(world.delay(), self._admit, effect.guest),
            FetchOutputs: lambda effect: head.later(world.delay(), self._collect, effect.sent),
        }
        head.on_commit[:] = [self._committing]
        self._extend(self.workload, "job", self._with_a_site)
        self._extend(self.watcher, "starting", self._starting)

    @staticmethod
    def _extend(owner, name, wrapper):
        plain = getattr(owner, name)
        setattr(owner, name, lambda *arguments: wrapper(plain, *arguments))

    def _draw_facts(self):
        pool = self.world.random.choice(((), ("v1",), ("v1", "v2"), ("v1", "v2")))
        return structs.replace(super()._draw_facts(), virtual_accounts=pool)

    def _with_a_site(self, draw):
        spec, maybe = draw(), self.workload.maybe
        spec.site = maybe(0.9, "any", "any", "any", *self.others)
        spec.series = maybe(0.1, "a", "b")
        for task in spec.tasks:
            task.stage_out = maybe(0.3, ["result"])
        return spec

    def _transmit(self, effect):
        if wire := self.wires.get((effect.site, effect.session)):
            wire.send(encode(effect.message))

    def _admit(self, guest):
        if site_views.is_being_admitted(self.head.state, guest):
            if self.world.is_faulty and self.world.chance(0.05):
                hosting.decline(self.head.state, guest, "The filter says no.")
            elif job := apply(
                self.head.state,
                GuestAdmitted(guest, guest.offer.spec, f"{guest.offer.user}@{guest.site}"),
            ):
                self.world.note(f"{self.name} admits {guest.key} as {job}")
            self.head.poke()

    def _collect(self, sent):
        if site_views.find_forwarded(self.head.state, sent.site, sent.job) is sent:
            sending.conclude(self.head.state, sent)
            self.head.poke()

    def receive(self, other, session, data):
        state = self.head.state
        peer = state.sites.peers.get(other)
        if peer and peer.session == session:
            if data is None:
                apply(state, SiteDisconnected(other))
            else:
                apply(state, SiteMessageReceived(other, session, _read(data)))
                self.head.has_changed = True
            self.head.poke()

    def is_own(self, node):
        return node.startswith(f"{self.name}-")

    def _committing(self, changes):
        """The one-site watcher is shown what happened here, with a name for each guest."""
        self.watcher.committing(
            replace(
                changes,
                jobs=[(*r[:2], r[0], *r[3:]) if "@" in r[1] else r for r in changes.jobs],
                attempts=[each for each in changes.attempts if self.is_own(each.nodes)],
                charges=[each for each in changes.charges if not each.site],
            )
        )
        for attempt in changes.attempts:
            is_new = attempt[:4] not in self.head.disk.attempts
            require(is_new, 9, f"{attempt} comes home twice", attempt.job)

    def known_as(self, record):
        """A job's home and name, wherever this record of it is."""
        return record.owner.partition("@")[2] or self.name, record.spec.name

    def _starting(self, watch, node, process, can_start):
        watch(node, process, can_start)
        job, lease = process.start.job.id, process.start.lease
        home, name = key = self.known_as(self.head.disk.record(job))
        places = self.ledger.places[key]
        places.add((self.name, job))
        workload = self.ledger.sites[home].workload
        # What is left of a job may go on elsewhere after a requeue, or after a start at home.
        away = [place for place in places if place[0] != home]
        is_once = len(away) <= 1 or workload.acknowledged.get(name) in workload.requeued
        require(is_once, 9, f"{key} runs as {sorted(places)}")
        instance = (*key, *process.instance[1:])
        for other in self.ledger.sites.values():
            for each in [p for n in other.nodes if other is not self for p in n.running]:
                record = other.head.disk.record(each.start.job.id)
                is_twin = (*other.known_as(record), *each.instance[1:]) == instance
                # A lost node may still run an attempt that its own head has given up.
                was_given_up = each.grant.lease not in other.leases()
                require(not is_twin or was_given_up, 9, f"{instance} runs at two sites at once")
        if lease.spec.rerunnable is False and not lease.companion:
            self.ledger.starts[instance] += can_start
            require(self.ledger.starts[instance] <= 1, 9, f"{instance} starts again")

    def leases(self):
        pools = [v for (kind, _), v in self.head.disk.items.items() if kind == "pool" and v]
        return {lease for pool in pools for lease in msgpack.decode(pool)["leases"]}

    def has_nothing_to_say(self):
        state = self.head.state
        return not (
            outbox.outbox(state) or site_views.guest_jobs(state) or site_views.forwarded_jobs(state)
        )


class SimLink:
    """It connects whenever both heads live, and breaks when either dies or the storm says so."""

    def __init__(self, world, ends, sessions):
        self.world, self.ends, self.sessions = world, ends, sessions
        self.lives, self.wires, self.cut_until = None, [], 0.0
        for _ in range(world.random.choice((0, 2, 6, 20))):
            world.later(world.random.uniform(0, STORM_SECONDS), self._fault)
        self._watch()

    def _fault(self):
        if self.world.chance(0.3):
            self.cut_until = self.world.now + self.world.random.choice((2, 10, 30))
        else:
            self._hang_up()

    def _hang_up(self):
        self.world.note(f"the link of {[end.name for end in self.ends]} breaks")
        for wire in self.wires:
            wire.send(None)
        self.lives, self.wires = None, []

    def _watch(self):
        lives = [end.head.life for end in self.ends]
        if self.lives not in (None, lives):
            self._hang_up()
        elif not self.lives and all(end.head.state for end in self.ends):
            self.lives, session = lives, next(self.sessions)
            for one, other in (self.ends, self.ends[::-1]):
                self._join(one, other, session)
        self.world.later(0.5 if self.world.is_faulty or not self.lives else 5.0, self._watch)

    def _join(self, one, other, session):
        wire = one.wires[other.name, session] = Wire(self.world, lambda: self.cut_until)
        self.wires.append(wire)
        life = other.head.life
        wire.deliver = lambda data: other.head._if_alive(
            life, other.receive, (one.name, session, data)
        )
        apply(one.head.state, SiteConnected(other.name, session))
        one.head.poke()


class Ledger:
    def __init__(self):
        self.sites = {}
        self.places = defaultdict(set)
        self.starts = Counter()

    def check(self):
        sent, received = Counter(), Counter()
        ran, came_home = Counter(), Counter()
        for site in self.sites.values():
            disk = site.head.disk
            for c in disk.charges:
                user, _, home = c.owner.partition("@")
                if home:
                    sent[user, home, site.name, c.node, *c[6:]] += 1
                elif c.site:
                    received[user, site.name, c.site, c.node, *c[6:]] += 1
            for a in disk.attempts.values():
                record = disk.record(a.job)
                key = (*site.known_as(record), a.task, a.position, a.number, a.nodes, a.cause)
                if "@" in record.owner:
                    ran[key] += 1
                elif not site.is_own(a.nodes):
                    came_home[key] += 1
        require(sent == received, 10, f"only there {sent - received}, only home {received - sent}")
        require(ran == came_home, 9, f"only there {ran - came_home}, only home {came_home - ran}")
        return sum(key[-1] == Cause.SUCCESS for key in came_home)


def linked_sites(world):
    names, ledger = ("ost", "west", "nord")[: world.random.choice((2, 2, 3))], Ledger()
    for name in names:
        ledger.sites[name] = SimSite(world, name, [n for n in names if n != name], ledger)
    sites, sessions = list(ledger.sites.values()), count(1)
    for ends in combinations(sites, 2):
        SimLink(world, ends, sessions)
    weather(world, sites, lambda: all(site.has_nothing_to_say() for site in sites))
    require(all(site.has_nothing_to_say() for site in sites), 8, "messages or guests are left")
    world.note(f"{ledger.check()} instances succeeded away from home")


if __name__ == "__main__":
    first, seeds = map(int, sys.argv[1:])
    for seed in range(first, first + seeds):
        try:
            run(seed, linked_sites)
        except Exception as error:
            if seeds == 1:
                raise
            print(f"seed {seed}: {error!r:.300}", flush=True)
