"""Python function calls as jobs.

A call travels inside its task's script and its result comes back as kept output, so no shared
file system is needed, and only the caller's own processes ever unpickle either.
"""

import base64
import contextlib
import pickle
import threading
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, wait
from functools import cached_property
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from hpcnode.client import submission, watching
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.client.executors import calls, large_results
from hpcnode.client.executors.calls import CallFuture
from hpcnode.model import kinds
from hpcnode.model.errors import HpcnodeError, NotFound, Refused, Unreachable
from hpcnode.model.states import State
from hpcnode.model.views import JobView
from hpcnode.protocol import requests

P = ParamSpec("P")
T = TypeVar("T")

_MARK, _STORED_MARK = b"hpcnode result 1\n", b"hpcnode stored result 1\n"
_QUIET_SECONDS = 60.0

_CODE = """\
import base64, os, pickle, traceback, zlib
results = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
import cloudpickle
own_pid = os.getpid()
try:
    function, args, kwargs = pickle.loads(zlib.decompress(base64.b64decode({call})))
    value = function(*args, **kwargs)
    if os.getpid() != own_pid:
        sys.exit()
    outcome = cloudpickle.dumps((value, None))
except BaseException as error:
    if os.getpid() != own_pid:  # A process that the call has forked must not answer for it.
        raise
    trace = traceback.format_exc()
    try:
        outcome = cloudpickle.dumps((error, trace))
        pickle.loads(outcome)
    except Exception:
        outcome = pickle.dumps((RuntimeError(repr(error)), trace))
    status = 1
else:
    status = 0
packed = zlib.compress(outcome, 1)
if len(packed) > {most_kept}:
    from hpcnode.client.executors.large_results import store
    results.write({stored_mark} + pickle.dumps(store(packed)))
else:
    results.write({mark} + packed)
results.close()
sys.exit(status)"""


class JobPerCallExecutor(Executor):
    def __init__(self, connection: Connection, terms: Mapping[str, object]) -> None:
        self._dumps = calls.pickler()
        self._job, self._task = calls.split_terms(terms)
        self._connection = connection
        self._lock = threading.Lock()
        self._futures: dict[int, CallFuture] = {}  # by job, until it has ended
        self._is_watching = self._is_shut = False

    @cached_property
    def _most_kept(self) -> int:
        limit: int = kinds.SIZE.read(self._connection.call(requests.ListParams())["output_limit"])
        return limit - len(_MARK)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = base64.b64encode(zlib.compress(self._dumps((fn, args, kwargs)), 1))
        code = _CODE.format(
            call=call, most_kept=self._most_kept, mark=_MARK, stored_mark=_STORED_MARK
        )
        name = self._job.name or kinds.NAME.read(str(getattr(fn, "__name__", "call"))[:100])
        task = replace(self._task, script=calls.python_script(code))
        future = CallFuture()
        # Held while submitting, so that the watcher cannot hear of a job that it does not know.
        with self._lock:
            if self._is_shut:
                raise RuntimeError("cannot schedule new futures after shutdown")
            if not self._is_watching:
                cursor, _ = self._connection.call(requests.ReadEvents(None, 0.0))
                threading.Thread(target=self._watch, args=(cursor,), daemon=True).start()
                self._is_watching = True
            spec = replace(self._job, name=name, tasks=[task])
            job = submission.create_job(self._connection, spec).job.id
            self._futures[job] = future
        future.add_done_callback(lambda done: self._cancel(job) if done.cancelled() else None)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shut = True
            futures = list(self._futures.values())
        if cancel_futures:
            for future in futures:
                future.cancel()
        if wait:
            _wait_for(futures)

    def _cancel(self, job: int) -> None:
        with contextlib.suppress(Refused):  # it has just ended
            self._connection.call(requests.Cancel(requests.Instances(job)))

    def _watch(self, cursor: int) -> None:
        try:
            while self._has_futures():
                cursor, changed = self._await_changes(cursor)
                with self._lock:
                    jobs = sorted(
                        self._futures if changed is None else changed & self._futures.keys()
                    )
                for at in range(0, len(jobs), 1000):
                    self._look_at(jobs[at : at + 1000])
        except HpcnodeError as error:
            with self._lock:
                futures, self._futures, self._is_watching = self._futures, {}, False
            for future in futures.values():
                future.settle(error, is_error=True)

    def _has_futures(self) -> bool:
        with self._lock:
            self._is_watching = bool(self._futures)
            return self._is_watching

    def _await_changes(self, after: int) -> tuple[int, set[int] | None]:
        """The next cursor and the jobs that changed, or None if events were lost in a restart."""
        with contextlib.suppress(Unreachable):
            request = requests.ReadEvents(after, _QUIET_SECONDS)
            cursor, events = self._connection.call(request, patience=0)
            if events:
                is_complete = events[0].sequence == after + 1
                return cursor, {event.job_id for event in events} if is_complete else None
        cursor, _ = self._connection.call(requests.ReadEvents(None, 0.0), patience=FOR_EVER)
        return cursor, set() if cursor == after else None

    def _look_at(self, jobs: list[int]) -> None:
        found = self._connection.call(requests.ListJobs(ids=jobs), patience=FOR_EVER)
        views = {view.id: view for view in found}
        for job in jobs:
            view, future = views.get(job), self._futures[job]
            if view and not view.state.has_ended:
                if view.state is State.RUNNING:
                    future.begin()
                continue
            try:
                if view is None:
                    raise NotFound(f"The head no longer has job {job}.")
                value, is_error = self._outcome(view)
            except BaseException as error:  # Unpickling runs the user's code, which may exit.
                value, is_error = error, True
            future.settle(value, is_error=is_error)
            with self._lock:
                del self._futures[job]

    def _outcome(self, view: JobView) -> tuple[Any, bool]:
        streams = {"stdout": b"", "stderr": b""}
        has_gap = False
        for piece in watching.read_output(
            self._connection, view.id, with_running=False, patience=FOR_EVER
        ):
            has_gap |= piece.stream == "stdout" and piece.offset != len(streams["stdout"])
            streams[piece.stream] += piece.data
            if piece.gap_reason and piece.stream == "stdout":
                raise Refused(f"The result of job {view.id} was not kept.", piece.gap_reason)
        _, has_result, packed = streams["stdout"].partition(_MARK)
        _, is_stored, place = streams["stdout"].partition(_STORED_MARK)
        if has_gap or (is_stored and not has_result and view.site):
            raise Refused(
                f"The result of job {view.id} is larger than the cluster's output_limit.",
                "Write large results to a file, and return its name.",
            )
        if not (has_result or is_stored):
            last_words = streams["stderr"][-2000:].decode(errors="replace").strip()
            raise Refused(f"Job {view.id} ended {view.state}: {view.message}", last_words)
        whole = (
            packed if has_result else large_results.fetch(self._connection, *pickle.loads(place))
        )
        value, trace = pickle.loads(zlib.decompress(whole))
        if trace:
            calls.add_trace(value, view.id, trace)
        return value, bool(trace)


def _wait_for(futures: list[CallFuture]) -> None:
    wait([future for future in futures if not future.cancelled()])
