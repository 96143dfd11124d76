"""Two failover machines, etcd and the wires between them, on simulated time."""

import heapq
import itertools
import random
from collections import deque

from hpcnode.head.failover import effects as fx
from hpcnode.head.failover import events as ev
from hpcnode.head.failover.facts import Memory
from hpcnode.head.failover.machine import Failover
from hpcnode.head.failover.state import TICK_SECONDS
from hpcnode.head.standby.etcd import LEASE_SECONDS
from hpcnode.head.standby.wire import LIMITS

_TIME_OUT = 1.5


class Link:
    def __init__(self, now, *ends):
        self.heard_at = dict.fromkeys(ends, now)
        self.queued = {end: deque() for end in ends}


class Head:
    def __init__(self, world, name, parity, memory):
        self.world, self.name, self.parity = world, name, parity
        self.memory, self.log = memory, []  # its disk
        self.machine = self.link = self.unacknowledged = None
        self.is_frozen, self.postponed = False, []

    @property
    def other(self):
        return next(head for head in self.world.heads if head is not self)

    def start(self):
        terms = (self.name, self.other.name, self.parity, self.memory)
        self.machine = Failover(*terms, has_etcd=self.world.has_etcd, now=self.world.now)

    def crash(self):
        self.machine = self.link = self.unacknowledged = None
        self.is_frozen, self.postponed = False, []

    def thaw(self):
        self.is_frozen, postponed, self.postponed = False, self.postponed, []
        for action in postponed:
            action()

    def later(self, seconds, event):
        """It is lost if the process ends meanwhile."""
        machine = self.machine

        def deliver():
            if self.is_frozen:
                self.postponed.append(deliver)
            elif self.machine is machine:
                self.handle(event)

        self.world.later(seconds, deliver)

    def handle(self, event):
        for effect in self.machine.handle(event, self.world.now):
            self._perform(effect)
        if self.unacknowledged and self.machine.may_acknowledge(len(self.log)):
            self.world.acknowledge(self, self.unacknowledged)
            self.unacknowledged = None

    def _perform(self, effect):
        match effect:
            case fx.Remember(memory):
                self.memory = memory
            case fx.Activate():
                self.link = None
                self.world.activated(self)
                self.handle(ev.Activated(len(self.log)))
            case fx.Deactivate():
                self.link = self.unacknowledged = None
            case fx.CloseLink():
                self._close_link()
            case fx.SendPulse(term, in_step, has_etcd):
                self._send(ev.PulseHeard(term, in_step, has_etcd))
            case fx.AskPeer():
                self.world.later(self.world.delay(), lambda m=self.machine: self._call(m, effect))
            case fx.AskNodes(question):
                self.later(0.1, ev.NodesAnswered(question, True))
            case fx.AskEtcd():
                self.world.ask_etcd(self, effect)

    def _can_call(self):
        return not (self.other.is_frozen or self.is_frozen or self.world.are_heads_cut())

    def _call(self, machine, ask):
        other = self.other
        if machine is not self.machine:
            return
        if not self._can_call():
            self.later(_TIME_OUT, ev.PeerSilent(ask.question, False))
        elif not other.machine:
            self.later(0.001, ev.PeerSilent(ask.question, True))
        else:
            other.handle(ev.PeerCalled(machine.standing, ask.wants_handover))
            self.later(self.world.delay(), ev.PeerAnswered(ask.question, other.machine.standing))

    def _send(self, message):
        if self.link:
            self.link.queued[self.other].append(message)

    def _close_link(self):
        if self.link:
            self.link = None
            self.handle(ev.LinkClosed())

    def _follow(self):
        other = self.other
        if not (self._can_call() and other.machine):
            return
        other.handle(ev.PeerCalled(self.machine.standing))
        if not other.machine.is_active:
            return
        other._close_link()
        if self.log != other.log[: len(self.log)]:
            other.handle(ev.StandbyDiverged())
            if other.machine.is_alone:
                self.log = other.log[:]
            return
        self.link = other.link = Link(self.world.now, self, other)
        self.link.queued[self] += other.log[len(self.log) :]
        other.handle(ev.StandbyStored(len(self.log)))

    def _read(self):
        link = self.link
        is_open = (self.other.name, self.name) not in self.world.cuts
        while is_open and self.link is link and link.queued[self]:
            message, link.heard_at[self] = link.queued[self].popleft(), self.world.now
            if isinstance(message, int):
                self.log.append(message)
            else:
                self.handle(message)
            if not isinstance(message, ev.StandbyStored):
                self._send(ev.StandbyStored(len(self.log)))
        is_silent = self.world.now - link.heard_at[self] > LIMITS.silence_seconds
        if is_silent or (is_open and self.other.link is not link):
            self._close_link()

    def step(self, *, ticks):
        if self.link:
            self._read()
        elif not self.memory.leads:
            self._follow()
        if ticks:
            self.handle(ev.TimePassed())
        if self.machine.is_active and not self.unacknowledged and self.world.random.random() < 0.3:
            self.unacknowledged = next(self.world.numbers)
            self.log.append(self.unacknowledged)
            self._send(self.unacknowledged)
            self.handle(ev.CommitSent(len(self.log)))


class World:
    def __init__(self, seed, *, has_etcd):
        self.random, self.has_etcd, self.now = random.Random(seed), has_etcd, 0.0
        self.numbers, self._due = itertools.count(1), []
        self.heads = [Head(self, "a", 1, Memory(1, True)), Head(self, "b", 0, Memory(1, False))]
        self.cuts = set()  # from whom to whom
        self.acknowledged, self.leaders = [], {}  # commits; heads by term
        self._record, self._revision, self._leases = None, 0, {}
        for head in self.heads:
            head.start()

    def delay(self):
        return self.random.choice((0.001, 0.001, 0.05, 0.3))

    def later(self, seconds, action):
        heapq.heappush(self._due, (self.now + seconds, next(self.numbers), action))

    def are_heads_cut(self):
        return bool({("a", "b"), ("b", "a")} & self.cuts)

    def run_for(self, seconds):
        for step in range(int(seconds / TICK_SECONDS * 2)):
            self.now += TICK_SECONDS / 2
            while self._due and self._due[0][0] <= self.now:
                heapq.heappop(self._due)[2]()
            for head in self.random.sample(self.heads, 2):
                if head.machine and not head.is_frozen:
                    head.step(ticks=step % 2)

    def ask_etcd(self, head, ask):
        def carry_out():
            did_write = bool(ask.write) and ask.revision == self._revision
            if did_write:
                self._record, self._revision = ask.write, self._revision + 1
            if ask.renews_lease:
                self._leases[head.name] = self.now + LEASE_SECONDS
            is_leased = bool(self._record) and self._leases.get(self._record.leader, 0) > self.now
            return ev.EtcdAnswered(self._record, self._revision, is_leased, did_write)

        if not {(head.name, "etcd"), ("etcd", head.name)} & self.cuts:
            head.later(self.delay(), carry_out())
            return
        if (head.name, "etcd") not in self.cuts:  # It arrives, perhaps long after the time-out.
            self.later(self.random.choice((0.01, 2, 10)), carry_out)
        head.later(_TIME_OUT, ev.EtcdSilent())

    def activated(self, head):
        assert self.leaders.setdefault(head.memory.term, head) is head, "two heads in one term"
        if head.memory.term == max(self.leaders):
            assert set(self.acknowledged) <= set(head.log), "a take-over lost a commit"

    def acknowledge(self, head, commit):
        assert commit in self.leaders[max(self.leaders)].log, "a replaced head acknowledged"
        self.acknowledged.append(commit)
