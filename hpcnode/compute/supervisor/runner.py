"""Carries out the core's effects with real shepherds, and takes them back after a restart."""

import signal
from collections.abc import Callable
from math import inf
from typing import Protocol

import trio

from hpcnode.compute.launch.preparing import Locale, Prepared, signal_number
from hpcnode.compute.state import effects as fx
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.supervisor import outcomes
from hpcnode.compute.supervisor.batches import Train
from hpcnode.compute.supervisor.disks import DiskWatch
from hpcnode.compute.supervisor.hooks import Arrangement, Hook, SetupFailed
from hpcnode.compute.supervisor.runs import Run
from hpcnode.compute.supervisor.shepherd_pool import Crew, clear_away
from hpcnode.compute.supervisor.shepherds import Shepherd
from hpcnode.compute.supervisor.spool import Contents, Entry, Journal, Spool
from hpcnode.launcher import memory, processes
from hpcnode.launcher import protocol as p
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Peek, Result
from hpcnode.protocol.steps import IsWell

_PAUSES = (0.0, 0.1, 0.5, 1.5)  # before each further try to get a shepherd
_PREPARED_LEASES = 64


class Listener(Protocol):
    def finished(self, result: Result) -> None: ...
    def never_started(self, lease: int, position: int) -> None: ...
    def train_halted(self, leader: fx.Key, results: list[Result]) -> None: ...
    def set_fault(self, fault: str) -> None: ...


class Runner:
    listener: Listener

    def __init__(
        self, nursery: trio.Nursery, core: NodeCore, spool: Spool, locale: Locale, scratch: str
    ) -> None:
        self.hooks: list[Hook] = []
        self.handlers: dict[int, Callable[[Shepherd, p.Message], None]] = {
            p.OUTCOME: self._on_outcome,
            p.STUCK: self._on_stuck,
        }
        self.locale, self.scratch = locale, scratch
        self.crew = Crew(nursery, spool, self)
        self._nursery, self._core, self._spool = nursery, core, spool
        self._disks = DiskWatch(nursery, spool, lambda fault: self.listener.set_fault(fault))
        self._runs: dict[fx.Key, Run] = {}
        self._prepared: dict[int, Prepared] = {}
        self._journal_of: dict[fx.Key, Journal] = {}  # of each unacknowledged result
        self._unsaved: dict[fx.Key, Shepherd] = {}
        self._trains: dict[Shepherd, Train] = {}
        self._is_watching = self._is_timing_trains = self._is_closing = False

    def perform(self, action: fx.Action) -> None:
        if isinstance(action, fx.Start):
            self._start(action)
        elif isinstance(action, fx.Forget):
            self._forget(action.results)
        elif not (run := self._runs.get((action.lease, action.position))):
            pass  # It has ended, or is of a train and never started.
        elif run.shepherd and isinstance(action, fx.HaltTrain):
            self._halt_train(run.shepherd)
        elif isinstance(action, fx.End):
            self._end(run, action.cause, action.force)
        elif run.shepherd and isinstance(action, fx.MoveDeadline):
            run.shepherd.tell(p.DEADLINE, action.job_deadline)
        elif run.shepherd and isinstance(action, fx.Notify):
            run.shepherd.tell(p.SIGNAL, signal_number(action.signal), action.to)

    def shepherd_of(self, lease: int, position: int) -> Shepherd | None:
        for shepherd, train in list(self._trains.items()):
            if train.leader.grant.lease == lease:
                self._halt_train(shepherd)
        run = self._runs.get((lease, position))
        return run.shepherd if run else None

    async def peek(self, request: Peek) -> list[tuple[int, bytes]]:
        shepherd = self.shepherd_of(request.lease, request.position)
        answer = shepherd and await shepherd.ask(p.PEEK, tuple(max(n, 0) for n in request.offsets))
        return answer or []

    async def is_well(self, request: IsWell) -> bool:
        if shepherd := self.shepherd_of(request.lease, request.position):
            return bool(await shepherd.ask(p.IS_WELL))
        return self._core.is_waiting(request.lease, request.position) or (
            (request.lease, request.position) in self._runs
        )

    async def close(self, *, end_tasks: bool, force: bool) -> None:
        """See off the shepherds that have no task. The others go on alone."""
        self._is_closing = True
        for shepherd in list(self._trains):
            self._halt_train(shepherd)
        ending = list(self._runs.values()) if end_tasks else []
        for run in ending:
            self._end(run, Cause.NODE_LOST, force)
        self.crew.dismiss_idle()
        with trio.move_on_after(3 + max((r.entry.grace_period for r in ending), default=0)):
            while any(end_tasks or shepherd.is_dismissed for shepherd in self.crew.members):
                await trio.sleep(0.005)
        self.crew.cgroups.close()

    # Starting.

    def _start(self, start: fx.Start) -> None:
        grant, prepared = start.grant, self._prepare(start)
        limits = (start.lease.spec.runtime or 0.0, prepared.memory, prepared.settings.grace_period)
        run = Run(Entry(grant, *limits, inf, {}), Arrangement(start, start.job.account))
        self._runs[grant.lease, grant.position] = run
        if self.hooks and (hooks := [hook for hook in self.hooks if hook.concerns(start)]):
            self._hand_over_later(run, hooks, 0)
        else:
            self._hand_over(run, may_lead=True)

    def _prepare(self, start: fx.Start) -> Prepared:
        prepared, settings = self._prepared.get(start.lease.id), self._core.settings
        assert settings
        if not prepared or prepared.lease is not start.lease or prepared.settings is not settings:
            if len(self._prepared) >= _PREPARED_LEASES:
                del self._prepared[next(iter(self._prepared))]
            prepared = self._prepared[start.lease.id] = Prepared(start, settings, self.locale)
        return prepared

    def _hand_over_later(self, run: Run, hooks: list[Hook], pause: float) -> None:
        async def wait(waiting: trio.CancelScope) -> None:
            assert run.arrangement
            try:
                with waiting:
                    await trio.sleep(pause)
                    for hook in hooks:
                        run.entry.notes[hook.name] = await hook.before(run.arrangement)
            except SetupFailed as failure:
                self._conclude(run, outcomes.stand_in(run.entry, failure.cause, failure.message))
                return
            if run.stop_cause:
                self._conclude(run, outcomes.stand_in(run.entry, run.stop_cause))
            else:
                self._hand_over(run)

        run.waiting = trio.CancelScope()
        self._nursery.start_soon(wait, run.waiting)

    def _hand_over(self, run: Run, *, may_lead: bool = False) -> None:
        arrangement, entry = run.arrangement, run.entry
        assert arrangement
        if self._is_closing:
            return  # The head will send it again.
        start, entry.handed_at = arrangement.start, p.boot_clock()
        group = start.origin.group if arrangement.account == start.job.owner else ""
        shepherd = self.crew.take_idle(arrangement.account, group)
        followers = self._core.couple(start, entry.handed_at) if may_lead and shepherd else []
        try:
            if not shepherd:
                self._keep_watch()
                shepherd = self.crew.hire(
                    self.locale.node, arrangement.account, group, self.scratch
                )
            shepherd.journal.hand(entry, [each.grant.position for each in followers])
        except OSError as error:
            if followers:
                self.listener.train_halted(run.key, [])
            if shepherd:
                shepherd.dismiss()
            self._disks.suspect(self.scratch)
            message = f"The node {self.locale.node} cannot write to its spool: {error.strerror}."
            self._conclude(run, outcomes.stand_in(entry, Cause.NODE_FAULT, message))
            return
        prepared = self._prepare(start)
        scratch = shepherd.scratch_of(run.key)
        order = prepared.order(start, scratch, arrangement.workdir)
        order.env.update(arrangement.env)
        data = p.frame((p.RUN, *order))
        if followers:
            self._start_train(shepherd, entry, followers)
            orders = [tuple(prepared.order(each, scratch)) for each in followers]
            data = p.frame((p.TRAIN, entry.handed_at + p.TRAIN_LASTS, orders)) + data
        if shepherd.prepared is not prepared:
            shepherd.prepared = prepared
            data = p.frame((p.RECIPE, *prepared.recipe(shepherd.home))) + data
        run.shepherd, shepherd.key = shepherd, (order.lease, order.position)
        shepherd.send(data)

    def _start_train(self, shepherd: Shepherd, leader: Entry, followers: list[fx.Start]) -> None:
        tickets, journal = shepherd.tickets, shepherd.journal
        assert tickets
        tickets.issue(len(followers))
        self._trains[shepherd] = Train(leader, followers, tickets, journal, journal.size())
        if not self._is_timing_trains:
            self._is_timing_trains = True
            self._nursery.start_soon(self._time_trains)

    async def _time_trains(self) -> None:
        """One instance that is long or hangs must not hold up the others, or their results."""
        while self._trains:
            await trio.sleep(p.TRAIN_LASTS)
            for shepherd, train in list(self._trains.items()):
                if train.leader.handed_at + p.TRAIN_LASTS < p.boot_clock():
                    self._halt_train(shepherd)
        self._is_timing_trains = False

    def _halt_train(self, shepherd: Shepherd) -> None:
        if not (train := self._trains.pop(shepherd, None)):
            return
        leader = shepherd.key
        assert leader
        results, current = train.halt(self.locale.node)
        if current:
            del self._runs[leader]
            arrangement = Arrangement(current, shepherd.post.account)
            run = Run(train.leader.follower(current.grant), arrangement, shepherd)
            self._runs[run.key], shepherd.key = run, run.key
            shepherd.journal_bytes = train.journal.size()
        for result in results:
            self._await_acknowledgement((result.lease, result.position), train.journal)
        self.listener.train_halted(leader, results)

    # Ending.

    def _end(self, run: Run, cause: Cause, force: bool) -> None:
        if not run.stop_cause:
            run.stop_cause, run.stopped_at = cause, p.boot_clock()
        if run.shepherd:
            run.shepherd.tell(p.END, cause.value, force)
        elif run.waiting:
            run.waiting.cancel()

    def _on_outcome(self, shepherd: Shepherd, message: p.Message) -> None:
        self._halt_train(shepherd)
        is_saved, outcome = message[1], p.Outcome(*message[2:])
        key = shepherd.key
        if key is None or key != message[2:4]:
            return
        run, shepherd.key = self._runs[key], None
        if outcome.cause in (Cause.NODE_FAULT, Cause.OUT_OF_MEMORY):
            shepherd.is_reusable = False
        if not is_saved or outcome.cause == Cause.NODE_FAULT:
            self._disks.suspect(self.scratch, outcome.message)
        if not is_saved:
            self._unsaved[key] = shepherd
        else:
            self.crew.rest(shepherd, outcome.ended)
        if self._is_closing:
            self.crew.dismiss_idle()
        self._await_acknowledgement(key, shepherd.journal)
        self._conclude(run, outcomes.result_of(outcome, run.entry, self.locale.node))

    def _await_acknowledgement(self, key: fx.Key, journal: Journal) -> None:
        self._journal_of[key] = journal
        journal.unacknowledged += 1

    def _conclude(self, run: Run, result: Result, has_started: bool = True) -> None:
        del self._runs[result.lease, result.position]
        if run.entry.notes:
            self._nursery.start_soon(self._run_after_hooks, run.entry.notes, result, has_started)
        else:
            self._hand_on(result, has_started)

    async def _run_after_hooks(self, notes: dict[str, str], result: Result, started: bool) -> None:
        for hook in reversed(self.hooks):
            if hook.name in notes:
                result = await hook.after(notes[hook.name], result)
        self._hand_on(result, started)

    def _hand_on(self, result: Result, has_started: bool) -> None:
        if has_started:
            self.listener.finished(result)
        else:
            self.listener.never_started(result.lease, result.position)

    def _forget(self, results: list[Result]) -> None:
        by_journal: dict[Journal, list[fx.Key]] = {}
        for result in results:
            key = (result.lease, result.position)
            if journal := self._journal_of.pop(key, None):
                by_journal.setdefault(journal, []).append(key)
            if self._unsaved and (shepherd := self._unsaved.pop(key, None)):
                shepherd.tell(p.RELEASE)
                shepherd.dismiss()
        for journal, keys in by_journal.items():
            journal.forget(keys)

    # A shepherd's life.

    def on_message(self, shepherd: Shepherd, message: p.Message) -> None:
        if handler := self.handlers.get(message[0]):
            handler(shepherd, message)

    def _on_stuck(self, shepherd: Shepherd, _: p.Message) -> None:
        for process in processes.families([shepherd.pid], processes.every_process())[1:]:
            processes.signal_exactly(process.pid, process.start_time, signal.SIGKILL)

    async def on_exit(self, shepherd: Shepherd, cleared: trio.Event | None) -> None:
        self._halt_train(shepherd)
        if cleared is not None:
            with trio.move_on_after(5):  # The launcher may itself be stopped.
                await cleared.wait()
        run = self._runs[shepherd.key] if shepherd.key else None
        await self._clear_up(shepherd.post, shepherd.journal, run, shepherd.pid)

    async def _clear_up(self, post: p.Post, journal: Journal, run: Run | None, pid: int) -> None:
        """After a shepherd's exit: kill what it left, and settle the attempt that it had."""
        if run:
            try:
                if found := journal.read().entries.get(run.key):
                    run.entry.started_at, run.entry.outcome = found.started_at, found.outcome
            except OSError:
                run.entry.started_at = run.entry.handed_at
        is_lost = run is not None and run.entry.started_at is not None and not run.entry.outcome
        ran_out = is_lost and bool(post.cgroup) and memory.kills_in(post.cgroup) > 0
        await clear_away(post, pid, was_orderly=not is_lost)
        if run:
            self._settle_orphan(run, journal, ran_out=ran_out)
        journal.release()

    def _settle_orphan(self, run: Run, journal: Journal, *, ran_out: bool) -> None:
        entry, node, run.shepherd = run.entry, self.locale.node, None
        if entry.outcome or entry.started_at is not None:
            self._await_acknowledgement(run.key, journal)
        due, cause = run.limit()
        if entry.outcome:
            self._conclude(run, outcomes.result_of(entry.outcome, entry, node))
        elif ran_out:
            self._conclude(run, outcomes.killed_with_shepherd(entry, node))
        elif entry.started_at is None and not run.arrangement:
            self._conclude(run, outcomes.stand_in(entry, Cause.NODE_FAULT), has_started=False)
        elif due <= p.boot_clock():
            self._conclude(run, outcomes.stand_in(entry, cause))
        elif entry.started_at is not None:
            message = f"Its shepherd on {node} died, so its processes were killed."
            self._conclude(run, outcomes.stand_in(entry, Cause.SYSTEM, message))
        elif run.tries < len(_PAUSES):
            self._hand_over_later(run, [], _PAUSES[run.tries])
            run.tries += 1
        else:
            message = f"The node {node} cannot start a process to supervise the task."
            self._conclude(run, outcomes.stand_in(entry, Cause.NODE_FAULT, message))

    def _keep_watch(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            self._nursery.start_soon(self._watch)

    async def _watch(self) -> None:
        """Let idle shepherds go, and end the attempts of those that are stopped or hung."""
        while self.crew.members:
            await trio.sleep(1)
            now = p.boot_clock()
            self.crew.dismiss_long_idle(now)
            for run in self._runs.values():
                run.enforce(now)
        self._prepared.clear()  # They hold secrets.
        self._is_watching = False

    # A restart.

    def recover(self) -> None:
        """Give the core all that the spool holds. Call it before the first `Attend`."""
        # An attempt that may never have started must not claim cores that another has since taken.
        for journal, contents in sorted(self._spool.read(), key=lambda each: each[1].has_unstarted):
            self._recover_journal(journal, contents)
        self._keep_watch()
        self.crew.warm_up()

    def _recover_journal(self, journal: Journal, contents: Contents) -> None:
        is_this_boot, post = contents.boot_id == self._spool.boot_id, contents.post
        unfinished = None
        for entry in contents.entries.values():
            if outcome := entry.outcome:
                outcome = outcome if is_this_boot else outcomes.from_earlier_boot(outcome)
                self._restore(entry, outcomes.result_of(outcome, entry, self.locale.node), journal)
            else:
                unfinished = entry
        if post is None:  # A power cut can leave a young journal empty, and its folder full.
            home = f"{self.scratch}/{journal.name}"
            post = p.Post(journal.name, self.locale.node, "", home, "", journal.mark)
        run = None
        if unfinished and is_this_boot:
            run = Run(unfinished)
            self._runs[run.key] = run
            self._core.adopt(unfinished.grant)
        elif unfinished and unfinished.started_at is not None:
            unfinished.started_at = None
            message = f"The node {self.locale.node} was restarted while it ran."
            self._restore(
                unfinished, outcomes.stand_in(unfinished, Cause.NODE_LOST, message), journal
            )
        try:
            shepherd = self.crew.adopt(post, journal)
        except OSError:
            self._nursery.start_soon(self._clear_up, post, journal, run, 0)
            return
        shepherd.pid, shepherd.start_time = contents.pid, contents.start_time
        if run:
            run.shepherd, shepherd.key = shepherd, run.key

    def _restore(self, entry: Entry, result: Result, journal: Journal) -> None:
        self._await_acknowledgement((result.lease, result.position), journal)
        if entry.notes:
            entry.grant.cores = entry.grant.gpus = ()
            entry.grant.job_deadline = None
            self._core.adopt(entry.grant)
            self._nursery.start_soon(self._run_after_hooks, entry.notes, result, True)
        else:
            self._core.restore(entry.grant, result)
