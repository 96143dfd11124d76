"""Python function calls as jobs.

A call travels inside its task's script and its result comes back as kept output, so no shared
file system is needed, and only the caller's own processes ever unpickle either.
"""

import base64
import contextlib
import pickle
import shlex
import sys
import threading
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, InvalidStateError, wait
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from hpcnode.client import submission, watching
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, HpcnodeError, NotFound, Refused
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.terms import read_terms, terms_of
from hpcnode.model.text import portable
from hpcnode.model.views import JobView
from hpcnode.protocol import requests

P = ParamSpec("P")
T = TypeVar("T")

_SIZES = ("cores", "nodes", "sockets")
_NOT_FOR_CALLS = (
    *("command", "script", "sweep", "items", "grid", "rows"),
    *("stdin", "stdout", "style", "depend", "depend_each"),
)
_MARK = b"hpcnode result 1\n"
_QUIET_SECONDS = 1.0

_SCRIPT = """\
#!/bin/sh
exec {python} {options} - <<'END_OF_CALL'
import base64, os, pickle, sys, traceback, zlib
results = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:0] = [entry for entry in {path} if entry not in sys.path]
import cloudpickle
try:
    function, args, kwargs = pickle.loads(zlib.decompress(base64.b64decode({call})))
    outcome = cloudpickle.dumps((function(*args, **kwargs), None))
except BaseException as error:
    trace = traceback.format_exc()
    try:
        outcome = cloudpickle.dumps((error, trace))
        pickle.loads(outcome)
    except Exception:
        outcome = pickle.dumps((RuntimeError(repr(error)), trace))
    status = 1
else:
    status = 0
results.write({mark} + zlib.compress(outcome, 1))
results.close()
sys.exit(status)
END_OF_CALL
"""


class ClusterExecutor(Executor):
    def __init__(self, connection: Connection, terms: Mapping[str, object]) -> None:
        try:
            import cloudpickle
        except ImportError:
            raise Refused(
                "The executor needs cloudpickle.", "Install hpcnode with its `executor` extra."
            ) from None
        for name in set(terms) & set(_NOT_FOR_CALLS):
            raise BadInput(f"An executor takes no {name}.", "Remove that term.")
        for_task = set(terms_of(TaskSpec)) - set(terms_of(JobSpec)) | set(_SIZES)
        self._task = read_terms(TaskSpec, {k: v for k, v in terms.items() if k in for_task})
        for_job = {k: v for k, v in terms.items() if k not in for_task}
        self._job = read_terms(JobSpec, {"exclusive": False, **for_job})
        self._dumps = cloudpickle.dumps
        self._connection = connection
        self._lock = threading.Lock()
        self._futures: dict[int, Future[Any]] = {}  # by job, until it has ended
        self._is_watching = self._is_shut = False

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        call = base64.b64encode(zlib.compress(self._dumps((fn, args, kwargs)), 1))
        script = _SCRIPT.format(
            python=portable(shlex.quote(sys.executable)),
            # The task's folder and variables may hold modules that this Python never saw.
            options="-P -E" if sys.flags.ignore_environment else "-P",
            path=ascii(sys.path),
            call=call,
            mark=_MARK,
        )
        name = self._job.name or kinds.NAME.read(str(getattr(fn, "__name__", "call"))[:100])
        task = replace(self._task, script=script, style="literal")
        future: Future[T] = Future()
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
            while True:
                request = requests.ReadEvents(cursor, _QUIET_SECONDS)
                after, (cursor, events) = cursor, self._connection.call(request, patience=FOR_EVER)
                with self._lock:
                    if not self._futures:
                        self._is_watching = False
                        return
                    # Events are only a hint of where to look: a restart of the head loses some.
                    is_complete = events and events[0].sequence == after + 1
                    changed = {e.job_id for e in events} if is_complete else set(self._futures)
                    jobs = sorted(changed & self._futures.keys())
                for at in range(0, len(jobs), 1000):
                    self._look_at(jobs[at : at + 1000])
        except HpcnodeError as error:
            with self._lock:
                futures, self._futures, self._is_watching = self._futures, {}, False
            for future in futures.values():
                _settle(future, error, is_error=True)

    def _look_at(self, jobs: list[int]) -> None:
        found = self._connection.call(requests.ListJobs(ids=jobs), patience=FOR_EVER)
        views = {view.id: view for view in found}
        for job in jobs:
            view, future = views.get(job), self._futures[job]
            if view and not view.state.has_ended:
                if view.state is State.RUNNING:
                    _mark_running(future)
                continue
            try:
                if view is None:
                    raise NotFound(f"The head no longer has job {job}.")
                value, is_error = self._outcome(view)
            except Exception as error:
                value, is_error = error, True
            _settle(future, value, is_error=is_error)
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
        if has_gap:
            raise Refused(
                f"The result of job {view.id} is larger than the cluster's output_limit.",
                "Write large results to a file, and return its name.",
            )
        _, has_result, packed = streams["stdout"].partition(_MARK)
        if not has_result:
            last_words = streams["stderr"][-2000:].decode(errors="replace").strip()
            raise Refused(f"Job {view.id} ended {view.state}: {view.message}", last_words)
        value, trace = pickle.loads(zlib.decompress(packed))
        if trace:
            value.add_note(f"Raised in job {view.id}:\n{trace}")
        return value, bool(trace)


def _wait_for(futures: list[Future[Any]]) -> None:
    wait([future for future in futures if not future.cancelled()])


def _mark_running(future: Future[Any]) -> None:
    """Also wakes those who wait for a future that was cancelled. It may be done only once."""
    if not getattr(future, "was_marked", False):
        future.was_marked = True  # type: ignore[attr-defined]
        future.set_running_or_notify_cancel()


def _settle(future: Future[Any], value: Any, *, is_error: bool) -> None:
    _mark_running(future)
    with contextlib.suppress(InvalidStateError):  # its owner cancelled it
        if is_error:
            future.set_exception(value)
        else:
            future.set_result(value)
