"""Python function calls in warm processes, which are the tasks of one ordinary job."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from itertools import islice, repeat
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from hpcnode.client.connection import Connection
from hpcnode.client.executors import calls, worker
from hpcnode.client.executors.call_queue import CallQueue, PendingCall
from hpcnode.client.executors.pool_job import PoolJob
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import USES_TUNNELS

P = ParamSpec("P")
T = TypeVar("T")

_RERUNS = 3
_UNFIT = (
    *("app", "after_each", "checkpointable", "fail_on_task_failure", "immediate", "kind", "launch"),
    *("run_until_canceled", "stage_out", "valid_exit_codes"),
)


class WorkerPoolExecutor(Executor):
    def __init__(
        self, connection: Connection, workers: object, terms: Mapping[str, object]
    ) -> None:
        self._dumps = calls.pickler()
        size = _read_size(workers)
        job, task = calls.split_terms(terms, _UNFIT)
        if job.site not in (None, "local"):
            raise BadInput("Workers run only on this cluster.", "Leave out site, or workers.")
        reruns = _RERUNS if task.retries is None else task.retries
        self._queue = CallQueue(0 if task.rerunnable is False else reruns)
        task = replace(
            task,
            script=calls.python_script(f"import {worker.__name__} as worker\nworker.main()"),
            retries=None,
            extended={**(task.extended or {}), USES_TUNNELS: "workers"},
        )
        job = replace(job, name=job.name or "workers", site="local")
        self._job = PoolJob(connection, job, task, size, self._queue)
        self._shut = weakref.finalize(self, _shut, self._queue)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        named = args[0] if fn is worker.call_each else fn
        name = getattr(named, "__code__", None) or str(getattr(named, "__name__", type(named)))
        call, queue = PendingCall(name, self._dumps((fn, args, kwargs))), self._queue
        with queue.lock:
            if queue.is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if queue.failure:
                raise type(queue.failure)(*queue.failure.args)
            queue.waiting.append(call)
            queue.unsettled += 1
            queue.has_calls.notify()
            self._job.note_call()
        return call.future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]:
        if chunksize < 1:
            raise ValueError("chunksize must be >= 1.")
        if chunksize == 1:
            return super().map(fn, *iterables, timeout=timeout, **options)
        rows = zip(*iterables, strict=False)
        chunks = iter(lambda: tuple(islice(rows, chunksize)), ())
        lists = super().map(worker.call_each, repeat(fn), chunks, timeout=timeout, **options)
        return (value for chunk in lists for value in chunk)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Local workers would have had the signal too, and stopped.
        self.shutdown(cancel_futures=kind is KeyboardInterrupt)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._shut()
        if cancel_futures:
            self._queue.cancel_waiting()
        self._queue.drop_cancelled()
        if wait:
            self._job.join()


def _shut(queue: CallQueue) -> None:
    with queue.lock:
        queue.is_shut = True
        queue.has_news.notify()


def _read_size(workers: object) -> tuple[int, int]:
    match (workers, workers) if isinstance(workers, int) else workers:
        case (int(least), int(most)) if 0 <= least <= most and 0 < most <= limits.WORKERS:
            return least, most
    raise BadInput(
        f"workers cannot be {workers!r:.50}.",
        f"Give a number from 1 to {limits.WORKERS:,}, or the least and the most, as in (1, 64).",
    )
