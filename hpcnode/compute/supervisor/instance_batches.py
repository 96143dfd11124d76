"""Short instances that a shepherd runs one after another, without waking the daemon.

The shepherd gets all their requests at once, and takes a permit from a pipe before it starts each.
It journals every outcome, but sends only the last. The daemon halts a batch by taking the permits
that are left, which needs no help from a shepherd that is stopped or hangs on a mount, and then
knows exactly how far it has come.
"""

import os
from dataclasses import dataclass

from hpcnode.compute.launch.preparing import TaskSetup
from hpcnode.compute.state.effects import Start
from hpcnode.compute.supervisor import outcomes
from hpcnode.compute.supervisor.spool import Journal, JournalEntry
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Result


class Permits:
    def __init__(self) -> None:
        self.read_end, self._write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def issue(self, count: int) -> None:
        os.write(self._write_end, bytes(count))

    def withdraw(self) -> int:
        try:
            return len(os.read(self.read_end, 1 << 12))
        except BlockingIOError:
            return 0

    def close(self) -> None:
        os.close(self.read_end)
        os.close(self._write_end)


@dataclass(slots=True)
class InstanceBatch:
    first: JournalEntry
    instances: list[Start]
    setups: list[TaskSetup]  # of each of those
    permits: Permits
    journal: Journal
    offset: int  # in the journal, of the first record that the shepherd writes

    def halt(self, node: str) -> tuple[list[Result], Start | None]:
        """The results so far, and the instance that now has the slot, if one has."""
        taken = self.instances[: len(self.instances) - self.permits.withdraw()]
        if not taken:
            return [], None
        try:
            found = self.journal.outcomes_from(self.offset)
        except OSError:
            found = {}
        results = []
        for grant in (self.first.grant, *(start.grant for start in taken[:-1])):
            if outcome := found.get((grant.lease, grant.position)):
                results.append(outcomes.result_of(outcome, self.first, node))
            else:
                entry = self.first.for_instance(grant)
                lost = f"The spool on {node} lost its result."
                results.append(outcomes.substitute_result(entry, Cause.SYSTEM, lost))
        return results, taken[-1]
