"""The job that holds a pool's workers, a task for each. One thread sizes it to the calls."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

from msgspec.structs import replace

from hpcnode.client import submission, watching
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.client.executors.call_queue import CallQueue
from hpcnode.client.executors.worker_link import WorkerLink, is_readable
from hpcnode.client.inside import steps
from hpcnode.model.errors import HpcnodeError, Refused, Unreachable
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, State
from hpcnode.protocol import requests
from hpcnode.protocol.steps import OpenTasks, WatchTasks

_SHRINK_SECONDS = 3.0  # A worker goes once it has not been needed for a whole such period.
# After so many in a row the pool fails, or if it has other workers does not grow for a while.
_MOST_FAILED_STARTS, _RETRY_SECONDS = 3, 60.0


class PoolJob:
    """The queue's lock guards it, and is never held while the head is asked."""

    def __init__(
        self,
        connection: Connection,
        job: JobSpec,
        task: TaskSpec,
        size: tuple[int, int],
        queue: CallQueue,
    ) -> None:
        self._connection, self._queue, (self._least, self._most) = connection, queue, size
        # Once, so that every worker starts from the same folder, variables and files.
        (self._task,), self._origin = submission.stage(connection, job, [task])
        self._terms, self._secrets = job, submission.read_secrets(job.secret or ())
        self._id = 0  # while there is no job
        self._tasks: dict[int, WorkerLink | None] = {}  # those not ended; None while one waits
        self._news: OpenTasks | HpcnodeError | None = None
        self._peak = 0  # of unsettled calls, since the last time to shrink
        self._shrink_at = self._retry_at = 0.0
        self._failed_starts = 0
        self._problem: Refused | requests.ViewTask | None = None  # the last of those
        if self._least:
            self._grow(self._least, patience=None)
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def join(self) -> None:
        self._thread.join()
        with self._queue.lock:  # If the job was ended for us, its last calls are being failed.
            self._queue.has_news.wait_for(lambda: not self._queue.unsettled)

    def note_call(self) -> None:
        self._peak = max(self._peak, self._queue.unsettled)
        if len(self._tasks) < min(self._most, self._queue.unsettled) and self._shortfall():
            self._queue.has_news.notify()

    def _links(self) -> list[WorkerLink]:
        return [link for link in self._tasks.values() if link]

    def _shortfall(self) -> int:
        """Few more are asked for than run already, since the cluster may have no room for them."""
        if self._failed_starts >= _MOST_FAILED_STARTS and time.monotonic() < self._retry_at:
            return 0
        could_use = min(self._most, self._queue.unsettled, 2 * len(self._links()) + 4)
        return max(0, max(self._least, could_use) - len(self._tasks))

    def _run(self) -> None:
        try:
            while action := self._await_action():
                action()
        except HpcnodeError as failure:
            self._queue.fail(failure)
        except (OSError, RuntimeError) as error:  # no more files, or no more threads
            self._queue.fail(Refused(f"The executor cannot go on: {error}.", "Use fewer workers."))
        finally:
            self._finish()

    def _await_action(self) -> Callable[[], None] | None:
        """What to ask of the head next. None once the pool is shut and its calls are done."""
        queue = self._queue
        with queue.lock:
            while queue.unsettled or not queue.is_shut:
                self._take_news()
                if self._failed_starts >= _MOST_FAILED_STARTS and not self._tasks:
                    return self._give_up
                if count := self._shortfall():
                    return lambda: self._grow(count)
                if len(self._tasks) <= self._least:
                    queue.has_news.wait()
                elif (left := self._shrink_at - time.monotonic()) > 0:
                    queue.has_news.wait(left)
                else:
                    return self._shrink
        return None

    def _take_news(self) -> None:
        """The same news may be taken twice, since it can arrive before its tasks are known."""
        if isinstance(news := self._news, HpcnodeError):
            raise news
        if news is None or news.job.id != self._id:
            return
        job = news.job
        if job.state is State.CANCELLED or job.cause is Cause.CANCELLED:
            raise Refused(f"Job {job.id} ended {job.state}: {job.message}", "Make a new executor.")
        for task, link in list(self._tasks.items()):
            attempt = news.attempts.get(task)
            if link and link.attempt != attempt:
                link.close()
                self._tasks[task] = None
            if task <= news.count and task not in news.attempts:
                del self._tasks[task]
                if link and link.has_greeted:
                    self._failed_starts = 0
                else:
                    self._note_failed_start(requests.ViewTask(job.id, task))
            elif attempt and not self._tasks[task]:
                self._tasks[task] = WorkerLink(
                    self._connection, attempt, self._queue, self._tasks.__len__
                )
        if job.state.has_ended:
            self._id = 0

    def _note_failed_start(self, problem: Refused | requests.ViewTask) -> None:
        self._failed_starts += 1
        self._problem, self._retry_at = problem, time.monotonic() + _RETRY_SECONDS

    def _grow(self, count: int, patience: float | None = FOR_EVER) -> None:
        tasks, is_new = [self._task] * count, not self._id
        if is_new:
            spec = replace(self._terms, tasks=tasks)
            request = requests.CreateJob(spec, self._origin, secrets=self._secrets)
            self._id = self._connection.call(request, patience=patience).job.id
            added = list(range(1, count + 1))
        else:
            try:
                adding = requests.AddTasks(self._id, tasks, self._origin)
                added = self._connection.call(adding, patience=patience).task_ids
            except Refused as refusal:
                self._note_failed_start(refusal)
                # Most likely the job is ending, which the watcher then reports.
                self._connection.call(requests.WaitJob(self._id, 1.0), patience=patience)
                return
        with self._queue.lock:
            self._tasks.update(dict.fromkeys(added))
            self._shrink_at = time.monotonic() + _SHRINK_SECONDS
        if is_new:
            threading.Thread(target=self._watch, args=(self._id,), daemon=True).start()

    def _shrink(self) -> None:
        self._queue.drop_cancelled()
        with self._queue.lock:
            surplus = len(self._tasks) - max(self._least, self._peak)
            self._peak = self._queue.unsettled
            self._shrink_at = time.monotonic() + _SHRINK_SECONDS
            waiting = [task for task, link in self._tasks.items() if not link]
            idle = [task for task, link in self._tasks.items() if link and not link.is_busy]
            retired = [*reversed(waiting), *reversed(idle)][: max(surplus, 0)]
            links = [link for task in retired if (link := self._tasks.pop(task))]
            for link in links:
                link.close()
        if retired and not self._tasks:
            self._finish()
        for task in retired if self._id else ():
            self._end(requests.Instances(self._id, task))

    def _finish(self) -> None:
        with self._queue.lock:
            job, self._id, self._news = self._id, 0, None
            links = self._links()
            self._tasks.clear()
            for link in links:
                link.close()
        if job:
            self._end(requests.Instances(job))
            with suppress(HpcnodeError):
                self._connection.call(requests.WaitJob(job, 5.0))

    def _end(self, target: requests.Instances) -> None:
        # It may have ended already. And a worker ends by itself when its caller has gone.
        with suppress(Refused, Unreachable):
            self._connection.call(requests.Cancel(target, "No longer needed.", finish=True))

    def _give_up(self) -> None:
        assert self._problem
        if isinstance(self._problem, Refused):
            raise self._problem
        task = self._connection.call(self._problem)
        pieces = watching.read_output(self._connection, task.job_id, task.id)
        said = b"".join(piece.data for piece in pieces if piece.stream == "stderr")
        raise Refused(
            f"No worker of job {task.job_id} could start: {task.message}",
            said[-2000:].decode(errors="replace").strip(),
        )

    def _watch(self, job: int) -> None:
        """In a thread of its own. It also has the head cancel the job if this process dies."""
        request, tether = WatchTasks(job), None
        with ExitStack() as stack:
            while self._id == job:
                # The head says nothing on it, so it is readable only after a restart.
                if not tether or is_readable(tether.fileno()):
                    with suppress(HpcnodeError):
                        tether = stack.enter_context(closing(steps.tether(self._connection, job)))
                news: OpenTasks | HpcnodeError
                try:
                    news = self._connection.call(request, patience=FOR_EVER)
                except HpcnodeError as error:
                    news = error
                with self._queue.lock:
                    if self._id == job:
                        self._news = news
                        self._queue.has_news.notify()
                if isinstance(news, HpcnodeError) or news.job.state.has_ended:
                    return
                request = WatchTasks(job, news.count, news.leases)
