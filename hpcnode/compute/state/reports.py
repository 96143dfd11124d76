"""Results on their way to the head, from the end of an attempt to its acknowledgement."""

from collections import deque
from math import inf

from hpcnode.model.limits import MIB
from hpcnode.model.ranges import RangeSet
from hpcnode.protocol.node import Report, Result

REPORT_BYTES = 4 * MIB
IN_FLIGHT_BYTES = 16 * MIB
BACKLOG_BYTES = 48 * MIB
_RESULT_BYTES = 300  # about what one costs in memory, beside its output


def _size(result: Result) -> int:
    size = _RESULT_BYTES
    if result.stdout:
        size += len(result.stdout.head) + len(result.stdout.tail)
    if result.stderr:
        size += len(result.stderr.head) + len(result.stderr.tail)
    if result.result_file:
        size += len(result.result_file.data)
    return size


class ResultOutbox:
    def __init__(self) -> None:
        self._unsent: deque[Result] = deque()
        self._returned: list[tuple[int, RangeSet]] = []
        self._in_flight: dict[int, tuple[list[Result], int]] = {}
        self._in_flight_bytes = 0
        self._backlog_bytes = 0
        self._sequence = 0
        self._due = inf
        self._is_report_wanted = False
        self.is_connected = False

    @property
    def is_full(self) -> bool:
        return self._backlog_bytes >= BACKLOG_BYTES

    @property
    def due(self) -> float:
        """When `flush` next has something to send."""
        can_send = self.is_connected and self._in_flight_bytes < IN_FLIGHT_BYTES
        return self._due if can_send else inf

    def add(self, result: Result, due: float) -> None:
        self._unsent.append(result)
        self._backlog_bytes += _size(result)
        if self._backlog_bytes - self._in_flight_bytes >= REPORT_BYTES:
            self._due = -inf
        elif due < self._due:
            self._due = due

    def give_back(self, lease: int, positions: RangeSet) -> None:
        self._returned.append((lease, positions))
        self.request_report()

    def request_report(self) -> None:
        self._is_report_wanted = True
        self._due = -inf

    def flush(self, now: float) -> list[Report]:
        reports: list[Report] = []
        while self.is_connected and (self._is_report_wanted or now >= self.due):
            results: list[Result] = []
            size = 0
            while self._unsent and size < REPORT_BYTES and now >= self.due:
                results.append(self._unsent.popleft())
                size += _size(results[-1])
            self._sequence += 1
            if results:
                self._in_flight[self._sequence] = (results, size)
                self._in_flight_bytes += size
            reports.append(Report(self._sequence, now, results, self._returned))
            self._returned, self._is_report_wanted = [], False
            if not self._unsent:
                self._due = inf
        return reports

    def acknowledge(self, sequence: int) -> list[Result]:
        results, size = self._in_flight.pop(sequence, ([], 0))
        self._in_flight_bytes -= size
        self._backlog_bytes -= size
        return results

    def reset(self) -> None:
        """For a new connection: all that is unacknowledged goes again."""
        for results, _ in reversed(self._in_flight.values()):
            self._unsent.extendleft(reversed(results))
        self._in_flight, self._in_flight_bytes = {}, 0
        # `NodeHello` shows these as not held, so the head may send them again. Returning them
        # after that would let it run them a second time elsewhere.
        self._returned, self._is_report_wanted = [], False
        self._due = -inf if self._unsent else inf
        self.is_connected = False
