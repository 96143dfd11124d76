"""Short instances that a shepherd runs one after another, without waking the daemon.

The shepherd gets all their orders at once, and takes a ticket from a pipe before it starts each.
It journals every outcome, but sends only the last. The daemon halts a train by taking the tickets
that are left, which needs no help from a shepherd that is stopped or hangs on a mount, and then
knows exactly how far it has come.
"""

import os
from dataclasses import dataclass

from hpcnode.compute.state.effects import Start
from hpcnode.compute.supervisor import outcomes
from hpcnode.compute.supervisor.spool import Entry, Journal
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Result


class Tickets:
    def __init__(self) -> None:
        self.outlet, self._inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def issue(self, count: int) -> None:
        os.write(self._inlet, bytes(count))

    def withdraw(self) -> int:
        try:
            return len(os.read(self.outlet, 1 << 12))
        except BlockingIOError:
            return 0

    def close(self) -> None:
        os.close(self.outlet)
        os.close(self._inlet)


@dataclass(slots=True)
class Train:
    leader: Entry
    followers: list[Start]
    tickets: Tickets
    journal: Journal
    offset: int  # in the journal, of the first record that the shepherd writes

    def halt(self, node: str) -> tuple[list[Result], Start | None]:
        """The results so far, and the follower that now has the slot, if one has."""
        taken = self.followers[: len(self.followers) - self.tickets.withdraw()]
        if not taken:
            return [], None
        try:
            found = self.journal.outcomes_from(self.offset)
        except OSError:
            found = {}
        results = [
            outcomes.result_of(found[grant.position], self.leader, node)
            if grant.position in found
            else outcomes.stand_in(
                self.leader.follower(grant), Cause.SYSTEM, f"The spool on {node} lost its result."
            )
            for grant in (self.leader.grant, *(start.grant for start in taken[:-1]))
        ]
        return results, taken[-1]
