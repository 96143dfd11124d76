"""Invariant 13: all that any head has acted on lies in one line of commits.

That line is replayed onto a disk of its own, which the other invariants take for the head's. So
they judge the cluster by what was acknowledged, whichever head has it now.
"""

from msgspec import msgpack

from hpcnode.head.state.records import Counters
from hpcnode.head.store.positions import Position, position_after
from hpcnode.head.store.writes import statements_of
from tests.simulation.disk import Disk
from tests.simulation.invariants import require

_START = Position(0, b"")


def position_on(disk):
    for (counters,) in disk.query("SELECT value FROM items WHERE kind='counters'"):
        return Position(msgpack.decode(counters, type=Counters).commit, counters)
    return _START


def _contents(disk):
    tables = disk.query("SELECT name FROM sqlite_master WHERE type='table'")
    rows = {name: sorted(disk.query(f"SELECT * FROM {name}"), key=repr) for (name,) in tables}
    # A crash can leave the row with which a head tries its disk. No commit has it; none reads it.
    rows["items"] = [row for row in rows["items"] if row[0] != "probe"]
    return rows


class History:
    def __init__(self):
        self.disk = Disk()
        self.leaders = {}  # by term
        self._made = {}  # by position: the one before it, and the statements that lead from there
        self._line = [_START]
        self._obeyed = {}  # the highest term, by node

    def made(self, disk, commit):
        self._made[position_after(commit)] = position_on(disk), statements_of(commit)

    def _beyond_the_line(self, position):
        """Where the way to `position` leaves the line, and the positions from there on."""
        way = []
        while self._line[position.sequence : position.sequence + 1] != [position]:
            way.append(position)
            position = self._made[position][0]
        return position, way[::-1]

    def is_all_on(self, disk):
        return self._beyond_the_line(position_on(disk))[0] == self._line[-1]

    def leads(self, machine, term):
        """A head that was replaced may not know it yet. One that begins a term lacks nothing."""
        if term > max(self.leaders, default=-1):
            lack = f"{machine.name} begins term {term} without commit {self._line[-1].sequence}"
            require(self.is_all_on(machine.disk), 13, lack)
        first = self.leaders.setdefault(term, machine.name)
        require(first == machine.name, 13, f"both heads lead term {term}")

    def acts_on(self, machine, term, position):
        fork, way = self._beyond_the_line(position)
        if not way:
            return
        what = f"{machine.name} acts on commit {position.sequence} in term {term}"
        require(fork == self._line[-1], 13, f"{what}, but lacks commit {fork.sequence + 1}")
        for each in way:
            self._line.append(each)
            self.disk.commit(self._made[each][1])

    def obeys(self, node, term):
        highest = self._obeyed[node.name] = max(term, self._obeyed.get(node.name, 0))
        require(term == highest, 13, f"{node.name} obeys term {term} after term {highest}")

    def check_stored_by(self, machine):
        ours, theirs = _contents(self.disk), _contents(machine.disk)
        differing = [table for table in ours if ours[table] != theirs[table]]
        require(not differing, 13, f"{machine.name} has other {differing} than were acknowledged")
