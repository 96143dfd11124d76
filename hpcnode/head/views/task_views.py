"""Tasks, instances and attempts as users see them."""

from msgspec import structs

from hpcnode.head.state.entities import JobEntry, LeasePool, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import AttemptRow, LeaseRecord
from hpcnode.head.views.job_views import count_states, running_positions
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause, State
from hpcnode.model.views import AttemptView, TaskView


class TaskViewer:
    """Looks at one job at one moment."""

    def __init__(self, state: HeadState, job: JobEntry) -> None:
        self._state = state
        self._job = job
        self._at = state.now
        self._running = running_positions(job)
        self._leases: dict[int, list[tuple[LeasePool, LeaseRecord]]] = {}
        for pool, lease in job.leases():
            if not lease.companion:
                copy = structs.replace(lease, positions=lease.positions.copy())
                self._leases.setdefault(lease.task, []).append((pool, copy))

    def positions_by_state(self, task: TaskEntry) -> dict[State, RangeSet]:
        progress, running = task.progress, self._running.get(task.id, RangeSet())
        waiting = progress.pending.copy()
        for _, lease in self._leases.get(task.id, ()):
            waiting.update(lease.positions - (lease.decided or RangeSet()))
        finished = RangeSet.span(0, progress.size) - waiting - progress.failed - progress.cancelled
        return {
            self._waiting_state: waiting - running,
            State.RUNNING: running,
            State.FINISHED: finished,
            State.FAILED: progress.failed.copy(),
            State.CANCELLED: progress.cancelled.copy(),
        }

    @property
    def _waiting_state(self) -> State:
        is_new = self._job.record.state is State.NOT_SUBMITTED
        return State.NOT_SUBMITTED if is_new else State.QUEUED

    def whole(self, task: TaskEntry) -> TaskView:
        progress, job, sweep = task.progress, self._job, task.spec.instances
        running = len(self._running.get(task.id, ()))
        failed, cancelled = len(progress.failed), len(progress.cancelled)
        finished = progress.ended - failed - cancelled
        if task.has_ended and (progress.size or job.record.state.has_ended):
            state = State.FAILED if failed else State.CANCELLED if cancelled else State.FINISHED
        elif running or (progress.ended and job.record.state is State.RUNNING):
            state = State.RUNNING
        else:
            state = self._waiting_state
        message = progress.message
        if state is State.QUEUED and task.spec.depend and job.is_blocked(task):
            message = f"Waits for {', '.join(task.spec.depend)}."
        elif state is State.QUEUED and task.spec.depend_each and not task.ready_count:
            message = f"Each instance waits for its own in {', '.join(task.spec.depend_each)}."
        elif state is State.RUNNING and not (failed or cancelled):
            message = ""
        leases = self._leases.get(task.id, ()) if running else ()
        now_on = [name for pool, lease in leases for name in _nodes_of(pool, lease)]
        return TaskView(
            id=task.id,
            job_id=job.id,
            index=None,
            name=task.spec.name or "",
            state=state,
            exit_code=progress.exit_code if state.has_ended else None,
            attempts=progress.attempts + running,
            nodes=sorted({*now_on, *progress.nodes}) if sweep else now_on or list(progress.nodes),
            message=message,
            cause=progress.cause if state.has_ended else None,
            sweep=str(sweep) if sweep else None,
            counts=count_states(
                job.record.state, progress.size, finished, failed, cancelled, running
            ),
            started_at=self._state.wall(
                progress.started_at if progress.attempts + running else None
            ),
            ended_at=self._state.wall(progress.ended_at),
            memory_bytes=task.spec.memory_limit,
            gpus=task.spec.most_gpus,
            max_parallel=task.spec.max_parallel,
            held=len(progress.pending & progress.held) if progress.held else 0,
            runtime_seconds=task.spec.runtime or None if sweep else task.runtime_at(0),
        )

    def history(self, task: TaskEntry, position: int, ended: list[AttemptRow]) -> list[AttemptView]:
        history = [self._ended(attempt) for attempt in ended]
        if position not in self._running.get(task.id, ()):
            return history
        for pool, lease in self._leases.get(task.id, ()):
            if position in lease.positions and not (ended and ended[-1].ended > self._at):
                nodes = _nodes_of(pool, lease)
                history.append(
                    AttemptView(
                        number=len(history) + 1,
                        node=nodes[0],
                        nodes=nodes,
                        cores=sum(m.cores for m in lease.members) or pool.record.share.cores,
                        started_at=self._state.wall(lease.granted_at),
                        ended_at=None,
                        cause=None,
                        exit_code=None,
                        signal=None,
                        cpu_seconds=0.0,
                        peak_memory_bytes=0,
                        message="",
                    )
                )
        return history

    def instance(
        self, task: TaskEntry, position: int, state: State, ended: list[AttemptRow]
    ) -> TaskView:
        sweep, progress = task.spec.instances, task.progress
        history = self.history(task, position, ended)
        last = history[-1] if history else None
        cause, message = (last.cause, last.message) if last else (None, "")
        is_held = state is self._waiting_state and position in (progress.held or ())
        if is_held:
            message = "It is held."
        elif state is State.CANCELLED:
            cause = Cause.CANCELLED
            message = "It was cancelled." if progress.failed else progress.message
        elif state is State.FAILED and last is None:
            cause, message = unstarted_failure(task)
        return TaskView(
            id=task.id,
            job_id=self._job.id,
            index=sweep.index_at(position) if sweep else None,
            name=task.spec.name or "",
            state=state,
            exit_code=last.exit_code if last and state.has_ended else None,
            attempts=len(history),
            nodes=last.nodes if last else [],
            message=message,
            cause=cause if state.has_ended else None,
            sweep=None,
            counts={each.value: int(each is state) for each in State},
            started_at=last.started_at if last and state is not State.QUEUED else None,
            ended_at=last.ended_at if last and state.has_ended else None,
            memory_bytes=task.spec.memory_limit,
            gpus=task.spec.most_gpus,
            history=history,
            held=int(is_held),
            runtime_seconds=task.runtime_at(position),
        )

    def _ended(self, attempt: AttemptRow) -> AttemptView:
        nodes = attempt.nodes.split(",")
        return AttemptView(
            number=attempt.number,
            node=nodes[0],
            nodes=nodes,
            cores=attempt.cores,
            started_at=self._state.wall(attempt.started),
            ended_at=self._state.wall(attempt.ended),
            cause=Cause(attempt.cause),
            exit_code=attempt.exit_code,
            signal=attempt.signal,
            cpu_seconds=attempt.cpu_seconds,
            peak_memory_bytes=attempt.peak_memory,
            message=attempt.message,
        )


def unstarted_failure(task: TaskEntry) -> tuple[Cause | None, str]:
    """Why an instance failed that had no attempt. The task keeps only its first failure."""
    progress = task.progress
    if task.blocked is not None and progress.cause is not Cause.DEPENDENCY:
        return Cause.DEPENDENCY, "Not run: an instance that it waited for ended badly."
    return progress.cause, progress.message


def _nodes_of(pool: LeasePool, lease: LeaseRecord) -> list[str]:
    return [member.node for member in lease.members] or [pool.record.node]
