"""The real node core inside a simulated shell, with pretended processes that outlive it."""

from dataclasses import dataclass, field
from functools import partial
from math import inf

from msgspec import msgpack, structs

from hpcnode.compute.state import effects as fx
from hpcnode.compute.state.core import NodeCore
from hpcnode.head.state.callers import Caller, Role
from hpcnode.launcher.protocol import BATCH_SECONDS
from hpcnode.model.gpus import CardUse, OutsideProcess
from hpcnode.model.resources import Load
from hpcnode.model.states import Cause
from hpcnode.protocol import framing
from hpcnode.protocol import node as wire
from tests.simulation.network import Wire, WireStream, bodies_of

_read = msgpack.Decoder(wire.ToNode).decode


@dataclass(eq=False)
class InstanceBatch:
    first: fx.Key
    instances: list[fx.Start]  # that are yet to start
    results: list[wire.Result] = field(default_factory=list)


@dataclass(eq=False)
class Process:
    start: fx.Start
    grant: fx.AttemptGrant
    began: float
    stopped: Cause | None = None
    result: wire.Result | None = None
    batch: InstanceBatch | None = None
    may_return: bool = False  # the spool can still hold its result after the acknowledgement

    @property
    def instance(self):
        return self.start.job.id, self.start.lease.task_id, self.grant.position


class SimNode:
    def __init__(self, world, head, name, facts, watcher):
        self.world, self.head, self.name, self.facts, self.watcher = (
            world,
            head,
            name,
            facts,
            watcher,
        )
        self.boots = self.spools = 0
        self.booted_at = -100.0
        self.spool = {}  # processes by attempt, running or with a result
        self.core = self.up = None
        self.cut_until = {"up": 0.0, "down": 0.0}
        self.lacks_mount = False
        self.prologs = {}  # by job: whether its prolog succeeded, or None while that runs
        self.seconds_to_stop = (0.01, 1)  # that a process may take once it is told to
        self.batches = {}  # by their first instance
        self.on_batch = lambda: None
        self._expected = []  # grants that the spool cannot rule out, though they never started
        self.start()

    @property
    def clock(self):
        return self.world.now - self.booted_at

    @property
    def running(self):
        return [process for process in self.spool.values() if process.result is None]

    def start(self):
        if self.core:
            return
        core = self.core = NodeCore(self.facts.cores, [str(n) for n in range(self.facts.gpus)])
        for process in self.spool.values():
            process.grant, process.may_return = structs.replace(process.grant), False
            if process.result:
                core.restore(process.grant, process.result)
            else:
                core.adopt(process.grant)
        for grant in self._expected:
            if not core.holds(grant.lease, grant.position):
                core.adopt(structs.replace(grant))
                self.world.later(self.world.delay(), self._find_unstarted, core, grant)
        self._tick_at = inf
        self._dial(core)

    def _find_unstarted(self, core, grant):
        if core is self.core:
            self._expected.remove(grant)
            self._perform(core.never_started(grant.lease, grant.position, self.clock))

    def stop(self, what="daemon is killed"):
        self.world.note(f"{self.name}: {what}")
        self.hang_up()
        self.core, self.batches = None, {}
        self.world.later(self.world.random.choice((0.1, 2, 15, 60)), self.start)

    def reboot(self):
        """Nothing was synced, so any part of the spool may be gone."""
        self.stop("reboots")
        self.boots, self.booted_at = self.boots + 1, self.world.now
        kept = {k: p for k, p in self.spool.items() if p.result and self.world.chance(0.6)}
        self.spool, self._expected = kept, []

    def lose_spool(self):
        self.stop("loses its spool")
        self.spools, self.spool, self._expected = self.spools + 1, {}, []

    def cut_off(self, seconds, directions=("up", "down")):
        until = self.world.now + seconds
        self.world.note(f"{self.name} is cut off {directions} until {until:.1f}")
        self.cut_until.update(dict.fromkeys(directions, until))

    def kill_a_shepherd(self):
        if running := self.running:
            self._exit(self.world.random.choice(running), Cause.SYSTEM)

    def hang_up(self):
        if self.up:
            self.up.send(None)
            self.down.deliver, self.up = None, None
            self.core.disconnected()
            self.world.later(self.world.random.uniform(0.05, 2), self._dial, self.core)

    def _dial(self, core):
        if core is not self.core or self.up:
            return
        head = self._choose_head()
        self.up = Wire(self.world, partial(self._cut_until, head, "up"))
        self.down = Wire(self.world, partial(self._cut_until, head, "down"))
        self.down.deliver, self._heard = self._receive, self.world.now
        self._is_greeted = False
        caller = Caller(Role.NODE, self.name, since=self.world.now)
        head.accept(caller, WireStream(self.up, self.down))
        self.up.send(framing.frame(self._hello().as_call()))
        self.world.later(self.head.config.params.heartbeat_interval, self._beat, self.up)

    def _choose_head(self):
        return self.head

    def _cut_until(self, head, direction):
        return self.cut_until[direction]

    def _hello(self):
        return self.core.hello(self.facts, f"boot {self.boots}", f"spool {self.spools}")

    def _card_uses(self):
        """Now and then a card fails, or is used from outside, until the next heartbeat."""
        uses = []
        for card in self.facts.cards:
            trouble = {}
            if self.world.is_faulty and self.world.chance(0.05):
                outside = (OutsideProcess(1, "eve", "python"),)
                trouble = {"fault": "lost"} if self.world.chance(0.5) else {"outside": outside}
            if "fault" in trouble:
                self.watcher.card_failed(self, card)
            uses.append(CardUse(card.id, **trouble))
        return tuple(uses)

    def _beat(self, up):
        params = self.head.config.params
        if up is not self.up:
            return
        if self.world.now - self._heard > params.unreachable_after:
            self.hang_up()
        else:
            if self._is_greeted:
                up.send(framing.frame(wire.Heartbeat(Load(cards=self._card_uses()))))
            self.world.later(params.heartbeat_interval, self._beat, up)

    def _receive(self, data):
        self._heard = self.world.now
        if data is None:
            self.hang_up()
            return
        for body in bodies_of(data):
            if not self.up:
                return
            if not self._is_greeted:
                self._take_reply(framing.decode(body, framing.Reply))
            elif isinstance(message := _read(body), wire.Ask):
                self._answer(message)
            elif isinstance(message, wire.Occupants):
                self._follow_jobs(message)
            elif not isinstance(message, wire.Pong):
                self._perform(self.core.receive(message, self.clock))

    def _follow_jobs(self, news):
        arrived = [occupant.job for occupant in news.arrived]
        for job in set(self.prologs) - set(arrived) if news.is_whole else news.left:
            self.prologs.pop(job, None)
        for job in arrived:
            if job not in self.prologs:
                self.prologs[job] = None
                self.world.later(self.world.random.choice((0.01, 0.3, 3)), self._end_prolog, job)
            elif self.prologs[job] is not None:
                self._end_prolog(job)

    def _end_prolog(self, job):
        if job not in self.prologs:
            return
        if self.prologs[job] is None:
            self.prologs[job] = not self.world.chance(0.15)
        if self.up and self._is_greeted:
            self.up.send(framing.frame(wire.PrologEnded(job, self.prologs[job])))

    def _take_reply(self, reply):
        if reply.error:
            self.hang_up()
            return
        self._is_greeted = True
        self.world.note(f"{self.name} is connected")
        self._perform(self.core.receive(reply.result(wire.Settings), self.clock))

    def _answer(self, question):
        """Only an administrator has an account on a node that has virtual ones."""
        value = None
        if question.call.name == wire.FindUnknownUsers.wire_name():
            users = framing.decode(question.call.body, wire.FindUnknownUsers).users
            value = [user for user in users if user != "root"]
        self.up.send(framing.frame(wire.Answer(question.id, framing.Reply.of(value))))

    def _tick(self, core, moment):
        if core is self.core and moment == self._tick_at:
            self._tick_at = inf
            self._perform(core.tick(self.clock))

    def _perform(self, effects):
        """As in the daemon, what an effect leads to comes after the effects beside it."""
        effects = list(effects)
        for effect in effects:
            match effect:
                case fx.Start():
                    self._spawn(effect, self._form_batch(effect))
                case fx.HaltBatch(lease, position):
                    effects += self._halt(self.batches.get((lease, position)))
                case fx.End() | fx.MoveDeadline() if not self._has_slot(effect):
                    pass
                case fx.End(lease, position, cause, _, notice):
                    process = self.spool[lease, position]
                    process.stopped = process.stopped or cause
                    seconds = self.world.random.choice(self.seconds_to_stop)
                    self.world.later(notice or seconds, self._exit, process, cause)
                case fx.MoveDeadline(lease, position):
                    self._watch_deadline(self.spool[lease, position])
                case fx.Forget(results):
                    for result in results:
                        self._forget(result)
                case wire.Report():
                    self.watcher.reported(self, effect)
                    self.up.send(framing.frame(effect))
        if (moment := self.core.wake_at) < self._tick_at:
            self._tick_at = moment
            self.world.later(max(0.0, moment - self.clock) + 1e-6, self._tick, self.core, moment)

    def _has_slot(self, effect):
        process = self.spool.get((effect.lease, effect.position))
        return process and not process.result

    def _form_batch(self, start):
        if instances := self.core.form_batch(start, self.clock):
            first = start.grant.lease, start.grant.position
            batch = self.batches[first] = InstanceBatch(first, instances)
            self.world.note(f"{self.name} couples {len(instances)} to {first}", start.job.id)
            self.world.later(BATCH_SECONDS, lambda: self.core and self._perform(self._halt(batch)))
            self.on_batch()
            return batch
        return None

    def _is_under_way(self, batch):
        return batch is not None and self.batches.get(batch.first) is batch

    def _halt(self, batch):
        if not self._is_under_way(batch):
            return []
        del self.batches[batch.first]
        return self.core.batch_halted(batch.first, batch.results, self.clock)

    def _forget(self, result):
        process = self.spool[result.lease, result.position]
        self.watcher.acknowledged(self, process)
        process.may_return = self.world.chance(0.3)
        if not process.may_return:
            del self.spool[result.lease, result.position]

    def _spawn(self, start, batch):
        world, spec, grant = self.world, start.lease.spec, start.grant
        process = Process(start, grant, self.clock, batch=batch)
        behaviour = spec.command[0]
        can_start = start.lease.companion or not (behaviour == "missing" or self.lacks_mount)
        self.watcher.starting(self, process, can_start)
        self.spool[grant.lease, grant.position] = process
        if not can_start:
            world.later(0.001, self._exit, process, Cause.START_FAILED)
            return
        if not start.lease.companion:
            fails = behaviour == "false" or (behaviour == "flaky" and world.chance(0.4))
            seconds = float(spec.command[1])
            if behaviour != "steady":
                seconds *= world.random.choice((0.2, 1, 1, 1, 4))
            world.later(seconds, self._exit, process, Cause.EXIT_CODE if fails else Cause.SUCCESS)
            if spec.runtime:
                world.later(spec.runtime, self._time_out, process, Cause.TIME_LIMIT)
        self._watch_deadline(process)

    def _watch_deadline(self, process):
        def expire(deadline):
            if process.grant.job_deadline == deadline:
                self._time_out(process, Cause.JOB_TIME_LIMIT)

        if (deadline := process.grant.job_deadline) is not None:
            self.world.later(max(0.0, deadline - self.clock), expire, deadline)

    def _time_out(self, process, cause):
        lease = process.start.lease
        # A checkpoint brings progress, so they do not go on for ever.
        is_early = lease.earlier_attempts.get(process.grant.position, 0) < 3
        saves = lease.spec.checkpointable and is_early and not lease.companion
        self._exit(process, Cause.CHECKPOINT if saves else cause)

    def _exit(self, process, cause):
        grant = process.grant
        if process.result or self.spool.get((grant.lease, grant.position)) is not process:
            return
        cause = process.stopped or cause
        code = {Cause.SUCCESS: 0, Cause.START_FAILED: None}.get(cause, 1)
        # Each costs one second of CPU, so the accounts count attempts.
        process.result = wire.Result(
            grant.lease, grant.position, cause, code, process.began, self.clock, 1.0
        )
        self.watcher.ended(self, process)
        batch = process.batch
        may_go_on = batch and batch.instances and cause in (Cause.SUCCESS, Cause.EXIT_CODE)
        if may_go_on and self._is_under_way(batch):
            batch.results.append(process.result)
            self._spawn(batch.instances.pop(0), batch)
        elif self.core:
            self._perform(self._halt(batch) + self.core.finished(process.result, self.clock))
        elif may_go_on:
            self._expected.append(batch.instances[0].grant)
