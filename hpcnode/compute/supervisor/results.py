"""A result's way from the end of its attempt, through the hooks, to the head's acknowledgement."""

from typing import Protocol

import trio

from hpcnode.compute.state.effects import Key
from hpcnode.compute.supervisor.hooks import Hook
from hpcnode.compute.supervisor.shepherd_link import ShepherdLink
from hpcnode.compute.supervisor.spool import Journal
from hpcnode.launcher import protocol as p
from hpcnode.protocol.node import Result


class ResultListener(Protocol):
    def finished(self, result: Result) -> None: ...
    def never_started(self, lease: int, position: int) -> None: ...
    def batch_halted(self, first: Key, results: list[Result]) -> None: ...
    def set_fault(self, fault: str) -> None: ...


class ResultReporter:
    listener: ResultListener

    def __init__(self, nursery: trio.Nursery, hooks: list[Hook]) -> None:
        self._nursery, self._hooks = nursery, hooks
        self._journal_of: dict[Key, Journal] = {}  # of each unacknowledged result
        self._unsaved: dict[Key, ShepherdLink] = {}

    def set_fault(self, fault: str) -> None:
        self.listener.set_fault(fault)

    def await_acknowledgement(self, key: Key, journal: Journal) -> None:
        self._journal_of[key] = journal
        journal.unacknowledged += 1

    def hold_unsaved(self, key: Key, shepherd: ShepherdLink) -> None:
        """The spool had no room for its outcome, so the shepherd keeps it until the head has it."""
        self._unsaved[key] = shepherd

    def report(self, result: Result, notes: dict[str, str], has_started: bool = True) -> None:
        """`notes` names the hooks that have to run first."""
        if notes:
            self._nursery.start_soon(self._run_hooks, result, notes, has_started)
        elif has_started:
            self.listener.finished(result)
        else:
            self.listener.never_started(result.lease, result.position)

    async def _run_hooks(self, result: Result, notes: dict[str, str], has_started: bool) -> None:
        for hook in reversed(self._hooks):
            if hook.name in notes:
                result = await hook.after(notes[hook.name], result)
        self.report(result, {}, has_started)

    def forget(self, results: list[Result]) -> None:
        """The head has these on disk."""
        by_journal: dict[Journal, list[Key]] = {}
        for result in results:
            key = (result.lease, result.position)
            if journal := self._journal_of.pop(key, None):
                by_journal.setdefault(journal, []).append(key)
            if self._unsaved and (shepherd := self._unsaved.pop(key, None)):
                shepherd.send_message(p.RELEASE)
                shepherd.stop()
        for journal, keys in by_journal.items():
            journal.forget(keys)
