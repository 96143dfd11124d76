"""The calls of a pool, from their submission until their futures are settled."""

import threading
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from math import inf

from hpcnode.client.executors.calls import CallFuture
from hpcnode.client.executors.worker import BATCH_SECONDS
from hpcnode.model.errors import HpcnodeError

_BATCH_BYTES = 1 << 20
_LARGEST_BATCH = 500
_MOST_FUNCTIONS = 1000


@dataclass(slots=True)
class PendingCall:
    function: Hashable  # its code or name, by which calls that are likely to take as long are known
    pickled: bytes
    future: CallFuture = field(default_factory=CallFuture)
    deaths: int = 0  # of workers that were making it


class CallQueue:
    """Its lock guards the whole pool. Futures are settled outside it, since they call back."""

    def __init__(self, reruns: int) -> None:
        self.lock = threading.RLock()
        self.has_calls = threading.Condition(self.lock)  # wakes workers
        self.has_news = threading.Condition(self.lock)  # wakes the thread that sizes the job
        self.reruns = reruns
        self.unsettled = 0
        self.is_shut = self.cancels_waiting = False
        self.failure: HpcnodeError | None = None
        self.waiting: deque[PendingCall] = deque()
        self._seconds: dict[Hashable, float] = {}  # that a call has lately taken, by function

    def take_batch(self, workers: int) -> list[PendingCall]:
        """A few calls of one function, if it is known to be quick. The lock is held."""
        function = self.waiting[0].function
        seconds = max(self._seconds.get(function, inf), 1e-6)
        # Ever shorter toward the end, so that the workers finish together.
        most = min(_LARGEST_BATCH, len(self.waiting) // (2 * workers), BATCH_SECONDS / 2 / seconds)
        batch = [self.waiting.popleft()]
        size = len(batch[0].pickled)
        # If a node is lost, nobody knows how far its batch had come.
        while self.reruns and len(batch) + 1 <= most and self.waiting[0].function == function:
            size += len(self.waiting[0].pickled)
            if size > _BATCH_BYTES:
                break
            batch.append(self.waiting.popleft())
        return batch

    def note_duration(self, function: Hashable, seconds: float) -> None:
        with self.lock:
            if len(self._seconds) > _MOST_FUNCTIONS:
                self._seconds.clear()
            self._seconds[function] = (seconds + 3 * self._seconds.get(function, seconds)) / 4

    def settle(self, call: PendingCall, value: object, *, is_error: bool) -> None:
        call.future.settle(value, is_error=is_error)
        with self.lock:
            self.unsettled -= 1
            if self.is_shut and not self.unsettled:
                self.has_news.notify_all()

    def put_back(self, calls: Sequence[PendingCall]) -> None:
        for call in calls:
            call.future.wait_again()
        with self.lock:
            self.waiting.extendleft(reversed(calls))
            self.has_calls.notify(len(calls))
        if self.failure:
            self.fail(self.failure)
        elif self.cancels_waiting:
            self.cancel_waiting()

    def fail(self, failure: HpcnodeError) -> None:
        """No worker will come any more."""
        with self.lock:
            self.failure = failure
            calls, self.waiting = self.waiting, deque()
        for call in calls:
            self.settle(call, type(failure)(*failure.args), is_error=True)

    def cancel_waiting(self) -> None:
        """Also those that workers give back from now on."""
        with self.lock:
            self.cancels_waiting = True
            calls, self.waiting = self.waiting, deque()
        for call in calls:
            call.future.cancel()
            self.settle(call, None, is_error=False)

    def drop_cancelled(self) -> None:
        with self.lock:
            cancelled, calls, self.waiting = list[PendingCall](), self.waiting, deque()
            for call in calls:
                (cancelled if call.future.cancelled() else self.waiting).append(call)
        for call in cancelled:
            self.settle(call, None, is_error=False)
