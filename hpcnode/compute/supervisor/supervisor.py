"""Carries out the core's effects with real shepherds."""

from collections.abc import Callable
from math import inf

import trio

from hpcnode.compute.launch.preparing import NodeContext, PreparedLease, TaskSetup, signal_number
from hpcnode.compute.state import effects as fx
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.supervisor import outcomes
from hpcnode.compute.supervisor.attempts import SupervisedAttempt
from hpcnode.compute.supervisor.disks import DiskWatch
from hpcnode.compute.supervisor.hooks import AttemptSetup, Hook, NodeIsOut, SetupFailed
from hpcnode.compute.supervisor.instance_batches import InstanceBatch
from hpcnode.compute.supervisor.results import ResultReporter
from hpcnode.compute.supervisor.shepherd_link import ShepherdLink
from hpcnode.compute.supervisor.shepherd_pool import ShepherdPool, clean_up_after
from hpcnode.compute.supervisor.spool import Journal, JournalContents, JournalEntry, Spool
from hpcnode.launcher import memory
from hpcnode.launcher import protocol as p
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Peek, Result
from hpcnode.protocol.steps import IsHealthy

_PAUSES = (0.0, 0.1, 0.5, 1.5)  # before each further try to get a shepherd
_PREPARED_LEASES = 64


class Supervisor:
    def __init__(
        self,
        nursery: trio.Nursery,
        core: NodeCore,
        spool: Spool,
        context: NodeContext,
        scratch: str,
    ) -> None:
        self.hooks: list[Hook] = []
        self.results = ResultReporter(nursery, self.hooks)
        self.handlers: dict[int, Callable[[ShepherdLink, p.Message], None]] = {
            p.OUTCOME: self._on_outcome,
            p.STUCK: lambda shepherd, _: shepherd.kill_descendants(),
        }
        self.fence: Callable[[ShepherdLink, tuple[int, ...]], None] | None = None  # of the GPUs
        self.context, self.scratch = context, scratch
        self.shepherds = ShepherdPool(nursery, spool, self)
        self._nursery, self._core = nursery, core
        self._disks = DiskWatch(nursery, spool, self.results.set_fault)
        self._attempts: dict[fx.Key, SupervisedAttempt] = {}
        self._prepared: dict[int, PreparedLease] = {}
        self._batches: dict[ShepherdLink, InstanceBatch] = {}
        self._is_watching = self._is_timing_batches = self._is_closing = False

    def perform(self, action: fx.Action) -> None:
        if isinstance(action, fx.Start):
            self._start(action)
        elif isinstance(action, fx.Forget):
            self.results.forget(action.results)
        elif not (attempt := self._attempts.get((action.lease, action.position))):
            pass  # It has ended, or is of a batch and never started.
        elif attempt.shepherd and isinstance(action, fx.HaltBatch):
            self._halt_batch(attempt.shepherd)
        elif isinstance(action, fx.End):
            self._end(attempt, action.cause, action.force, action.notice)
        elif attempt.shepherd and isinstance(action, fx.MoveDeadline):
            attempt.shepherd.send_message(p.DEADLINE, action.job_deadline)
        elif attempt.shepherd and isinstance(action, fx.Notify):
            attempt.shepherd.send_message(p.SIGNAL, signal_number(action.signal), action.to)

    def shepherd_of(self, lease: int, position: int) -> ShepherdLink | None:
        for shepherd, batch in list(self._batches.items()):
            if batch.first.grant.lease == lease or any(
                s.lease.id == lease for s in batch.instances
            ):
                self._halt_batch(shepherd)
        attempt = self._attempts.get((lease, position))
        return attempt.shepherd if attempt else None

    def shepherd_pid(self, key: fx.Key) -> int:
        """0 while the attempt has none."""
        attempt = self._attempts.get(key)
        return attempt.shepherd.pid if attempt and attempt.shepherd else 0

    async def peek(self, request: Peek) -> list[tuple[int, bytes]]:
        shepherd = self.shepherd_of(request.lease, request.position)
        answer = shepherd and await shepherd.ask(p.PEEK, tuple(max(n, 0) for n in request.offsets))
        return answer or []

    async def is_healthy(self, request: IsHealthy) -> bool:
        if shepherd := self.shepherd_of(request.lease, request.position):
            return bool(await shepherd.ask(p.IS_HEALTHY))
        return self._core.is_waiting(request.lease, request.position) or (
            (request.lease, request.position) in self._attempts
        )

    async def close(self, *, end_tasks: bool, force: bool) -> None:
        """Stop the shepherds that have no task. The others go on alone."""
        self._is_closing = True
        for shepherd in list(self._batches):
            self._halt_batch(shepherd)
        ending = list(self._attempts.values()) if end_tasks else []
        for attempt in ending:
            self._end(attempt, Cause.NODE_LOST, force)
        self.shepherds.stop_idle()
        with trio.move_on_after(3 + max((each.entry.grace_period for each in ending), default=0)):
            while any(end_tasks or shepherd.is_stopping for shepherd in self.shepherds.live):
                await trio.sleep(0.005)
        await self.shepherds.close()

    # Starting.

    def _start(self, start: fx.Start) -> None:
        grant, setup = start.grant, self._prepare(start).setup
        limits = (start.lease.spec.runtime or 0.0, setup.memory, setup.settings.grace_period)
        attempt = SupervisedAttempt(
            JournalEntry(grant, *limits, inf, {}), AttemptSetup(start, start.job.account)
        )
        self._attempts[grant.lease, grant.position] = attempt
        if self.hooks and (hooks := [hook for hook in self.hooks if hook.concerns(start)]):
            self._dispatch_later(attempt, hooks, 0)
        else:
            self._dispatch(attempt, may_batch=True)

    def _prepare(self, start: fx.Start) -> PreparedLease:
        prepared, settings = self._prepared.get(start.lease.id), self._core.settings
        assert settings
        if prepared and prepared.lease is start.lease and prepared.setup.settings is settings:
            return prepared
        last = next(reversed(self._prepared.values()), None)
        if last and last.setup.suits(start, settings):
            setup = last.setup
        else:
            setup = TaskSetup(start, settings, self.context)
        if len(self._prepared) >= _PREPARED_LEASES:
            del self._prepared[next(iter(self._prepared))]
        prepared = self._prepared[start.lease.id] = PreparedLease(start, setup)
        return prepared

    def _dispatch_later(self, attempt: SupervisedAttempt, hooks: list[Hook], pause: float) -> None:
        async def wait(waiting: trio.CancelScope) -> None:
            assert attempt.setup
            try:
                with waiting:
                    await trio.sleep(pause)
                    for hook in hooks:
                        attempt.entry.notes[hook.name] = await hook.before(attempt.setup)
            except NodeIsOut:
                result = outcomes.substitute_result(attempt.entry, Cause.NODE_FAULT)
                self._finish(attempt, result, has_started=False)
                return
            except SetupFailed as failure:
                self._fail(attempt, failure.cause, failure.message)
                return
            if attempt.stop_cause:
                self._fail(attempt, attempt.stop_cause)
            else:
                self._dispatch(attempt)

        attempt.waiting = trio.CancelScope()
        self._nursery.start_soon(wait, attempt.waiting)

    def _dispatch(self, attempt: SupervisedAttempt, *, may_batch: bool = False) -> None:
        setup, entry = attempt.setup, attempt.entry
        assert setup
        if self._is_closing:
            return  # The head will send it again.
        start, entry.dispatched_at = setup.start, p.boot_clock()
        group = start.origin.group if setup.account == start.job.owner else ""
        shepherd = self.shepherds.take_idle(setup.account, group)
        instances = (
            self._core.form_batch(start, entry.dispatched_at) if may_batch and shepherd else []
        )
        failure = "cannot write to its spool"
        try:
            if not shepherd:
                self._start_watchdog()
                shepherd = self.shepherds.start(
                    self.context.node, setup.account, group, self.scratch
                )
            shepherd.journal.record_dispatch(entry, [each.grant for each in instances])
            if self.fence:
                failure = "cannot fence its GPUs"
                self.fence(shepherd, start.grant.gpus)
        except OSError as error:
            if instances:
                self.results.listener.batch_halted(attempt.key, [])
            if shepherd:
                shepherd.stop()
            self._disks.check_after_failure(self.scratch)
            message = f"The node {self.context.node} {failure}: {error.strerror}."
            self._fail(attempt, Cause.NODE_FAULT, message)
            return
        prepared = self._prepare(start)
        scratch = shepherd.scratch_of(attempt.key)
        request = prepared.request(start, scratch, setup.workdir)
        request.env.update(setup.env)
        data = p.frame((p.RUN, *request))
        if shepherd.setup is not prepared.setup:
            shepherd.setup = prepared.setup
            data = p.frame((p.TEMPLATE, *prepared.setup.template(shepherd.shepherd_dir))) + data
        if instances:
            data = p.frame(self._start_batch(shepherd, entry, instances, scratch)) + data
        attempt.shepherd, shepherd.key = shepherd, (request.lease, request.position)
        shepherd.send(data)

    def _start_batch(
        self, shepherd: ShepherdLink, first: JournalEntry, instances: list[fx.Start], scratch: bytes
    ) -> p.Message:
        """Gives each instance's request, after its template where that changes."""
        permits, journal, last = shepherd.permits, shepherd.journal, shepherd.setup
        assert permits
        setups, launches = [], []
        for start in instances:
            prepared = self._prepare(start)
            template = (
                () if prepared.setup is last else prepared.setup.template(shepherd.shepherd_dir)
            )
            setups.append(last := prepared.setup)
            launches.append((tuple(template), tuple(prepared.request(start, scratch))))
        permits.issue(len(instances))
        batch = InstanceBatch(first, instances, setups, permits, journal, journal.size())
        self._batches[shepherd] = batch
        if not self._is_timing_batches:
            self._is_timing_batches = True
            self._nursery.start_soon(self._halt_old_batches)
        return p.BATCH, first.dispatched_at + p.BATCH_SECONDS, launches

    async def _halt_old_batches(self) -> None:
        """One instance that is long or hangs must not hold up the others, or their results."""
        while self._batches:
            await trio.sleep(p.BATCH_SECONDS)
            for shepherd, batch in list(self._batches.items()):
                if batch.first.dispatched_at + p.BATCH_SECONDS < p.boot_clock():
                    self._halt_batch(shepherd)
        self._is_timing_batches = False

    def _halt_batch(self, shepherd: ShepherdLink) -> None:
        if not (batch := self._batches.pop(shepherd, None)):
            return
        first = shepherd.key
        assert first
        results, current = batch.halt(self.context.node)
        if current:
            del self._attempts[first]
            setup = AttemptSetup(current, shepherd.spec.account)
            attempt = SupervisedAttempt(batch.first.for_instance(current.grant), setup, shepherd)
            self._attempts[attempt.key], shepherd.key = attempt, attempt.key
            shepherd.journal_bytes = batch.journal.size()
            shepherd.setup = batch.setups[len(results) - 1]
        for result in results:
            self.results.await_acknowledgement((result.lease, result.position), batch.journal)
        self.results.listener.batch_halted(first, results)

    # Ending.

    def _end(
        self, attempt: SupervisedAttempt, cause: Cause, force: bool, notice: float | None = None
    ) -> None:
        if not attempt.stop_cause:
            attempt.stop_cause, attempt.stopped_at = cause, p.boot_clock() + (notice or 0.0)
        if attempt.shepherd and notice is not None:
            attempt.shepherd.send_message(p.PREEMPT, notice)
        elif attempt.shepherd:
            attempt.shepherd.send_message(p.END, cause.value, force)
        elif attempt.waiting:
            attempt.waiting.cancel()

    def _on_outcome(self, shepherd: ShepherdLink, message: p.Message) -> None:
        self._halt_batch(shepherd)
        is_saved, outcome = message[1], p.Outcome(*message[2:])
        key = shepherd.key
        if key is None or key != message[2:4]:
            return
        attempt, shepherd.key = self._attempts[key], None
        if outcome.cause in (Cause.NODE_FAULT, Cause.OUT_OF_MEMORY):
            shepherd.is_reusable = False
        if not is_saved or outcome.cause == Cause.NODE_FAULT:
            self._disks.check_after_failure(self.scratch, shepherd.disk_fault)
        if not is_saved:
            self.results.hold_unsaved(key, shepherd)
        else:
            self.shepherds.reuse_or_stop(shepherd, outcome.ended)
        if self._is_closing:
            self.shepherds.stop_idle()
        self.results.await_acknowledgement(key, shepherd.journal)
        self._finish(attempt, outcomes.result_of(outcome, attempt.entry, self.context.node))

    def _finish(self, attempt: SupervisedAttempt, result: Result, has_started: bool = True) -> None:
        del self._attempts[result.lease, result.position]
        self.results.report(result, attempt.entry.notes, has_started)

    def _fail(self, attempt: SupervisedAttempt, cause: Cause, message: str = "") -> None:
        self._finish(attempt, outcomes.substitute_result(attempt.entry, cause, message))

    # A shepherd's life.

    def on_message(self, shepherd: ShepherdLink, message: p.Message) -> None:
        if handler := self.handlers.get(message[0]):
            handler(shepherd, message)

    async def on_exit(self, shepherd: ShepherdLink, cleared: trio.Event | None) -> None:
        self._halt_batch(shepherd)
        if cleared is not None:
            with trio.move_on_after(5):  # The launcher may itself be stopped.
                await cleared.wait()
        attempt = self._attempts[shepherd.key] if shepherd.key else None
        await self._clean_up(shepherd.spec, shepherd.journal, attempt, shepherd.pid)

    async def _clean_up(
        self, spec: p.ShepherdSpec, journal: Journal, attempt: SupervisedAttempt | None, pid: int
    ) -> None:
        """After a shepherd's exit: kill what it left, and resolve the attempt that it had."""
        is_lost = False
        if attempt:
            attempt.update_from(journal)
            is_lost = attempt.entry.started_at is not None and not attempt.entry.outcome
        ran_out = is_lost and bool(spec.cgroup) and memory.kills_in(spec.cgroup) > 0
        await clean_up_after(spec, pid, was_orderly=not is_lost)
        if attempt:
            self._resolve_without_shepherd(attempt, journal, ran_out=ran_out)
        journal.release()

    def _resolve_without_shepherd(
        self, attempt: SupervisedAttempt, journal: Journal, *, ran_out: bool
    ) -> None:
        entry, node, attempt.shepherd = attempt.entry, self.context.node, None
        if entry.outcome or entry.started_at is not None:
            self.results.await_acknowledgement(attempt.key, journal)
        due, cause = attempt.limit()
        if entry.outcome:
            self._finish(attempt, outcomes.result_of(entry.outcome, entry, node))
        elif ran_out:
            self._finish(attempt, outcomes.killed_with_shepherd(entry, node))
        elif entry.started_at is None and not attempt.setup:
            result = outcomes.substitute_result(entry, Cause.NODE_FAULT)  # only the hooks see it
            self._finish(attempt, result, has_started=False)
        elif due <= p.boot_clock():
            self._fail(attempt, cause)
        elif entry.started_at is not None:
            message = f"Its shepherd on {node} died, so its processes were killed."
            self._fail(attempt, Cause.SYSTEM, message)
        elif attempt.tries < len(_PAUSES):
            self._dispatch_later(attempt, [], _PAUSES[attempt.tries])
            attempt.tries += 1
        else:
            message = f"The node {node} cannot start a process to supervise the task."
            self._fail(attempt, Cause.NODE_FAULT, message)

    def _start_watchdog(self) -> None:
        if not self._is_watching:
            self._is_watching = True
            self._nursery.start_soon(self._watchdog)

    async def _watchdog(self) -> None:
        """Let idle shepherds go, and end the attempts of those that are stopped or hung."""
        while self.shepherds.live:
            await trio.sleep(1)
            now = p.boot_clock()
            self.shepherds.stop_long_idle(now)
            self.shepherds.keep_a_spare()
            for attempt in self._attempts.values():
                attempt.enforce(now)
        self._prepared.clear()  # They hold secrets.
        self._is_watching = False

    # A restart: see `recovery`.

    def adopt(
        self,
        spec: p.ShepherdSpec,
        journal: Journal,
        contents: JournalContents,
        unfinished: JournalEntry | None,
    ) -> None:
        """Take over an earlier daemon's shepherd, or clean up after it if it is gone."""
        attempt = None
        if unfinished:
            attempt = SupervisedAttempt(unfinished)
            self._attempts[attempt.key] = attempt
            self._core.adopt(unfinished.grant)
        try:
            shepherd = self.shepherds.adopt(spec, journal)
        except OSError:
            self._nursery.start_soon(self._clean_up, spec, journal, attempt, 0)
            return
        shepherd.pid, shepherd.start_time = contents.pid, contents.start_time
        if attempt:
            attempt.shepherd, shepherd.key = shepherd, attempt.key
        self._start_watchdog()
