"""Requests that read jobs and tasks."""

from bisect import bisect_right

import trio
from msgspec import structs

from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, check_owner
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.store import reads, steps
from hpcnode.head.views import job_views, selection
from hpcnode.head.views.task_views import TaskViewer
from hpcnode.model.ranges import RangeSet
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import Sweep
from hpcnode.model.views import JobEvent, JobView, TaskView, Why
from hpcnode.protocol import requests as r
from hpcnode.protocol.framing import encode
from hpcnode.protocol.step_records import ListSteps, StepView

_LONGEST_WAIT = 600.0
_PAGE_ROWS = 10_000
_PAGE_BYTES = 4 << 20
_TASKS_A_TURN, _JOBS_A_TURN = 200, 2500  # of the event loop


def bounded_wait(seconds: float) -> float:
    return min(seconds, _LONGEST_WAIT) if seconds > 0 else 0.0


def _waiting_for(state: HeadState, job_id: int) -> set[int]:
    jobs = state.jobs
    instances = jobs.awaited_instances.get(job_id, {}).values()
    return {
        *jobs.dependents.get(job_id, ()),
        *jobs.followers.get(job_id, ()),
        *(waiter for each in instances for waits in each.waits.values() for waiter, _ in waits),
    }


@handles(r.ListJobs, Access.USER)
async def list_jobs(head: Head, caller: Caller, request: r.ListJobs) -> list[JobView]:
    await head.engine.settled()
    since = request.since.timestamp() - head.state.skew if request.since else None
    if request.waiting_for is not None:
        waiting = _waiting_for(head.state, request.waiting_for)
        request.ids = sorted(waiting.intersection(request.ids) if request.ids else waiting)
        if not request.ids:
            return []
    records = await reads.job_records(head.database, request, since)
    views: list[JobView] = []
    for at in range(0, len(records), _JOBS_A_TURN):
        if at:
            await trio.lowlevel.checkpoint()
        state = head.state
        views += [job_views.job_view(state, record) for record in records[at : at + _JOBS_A_TURN]]
    return views


@handles(r.ViewJob, Access.USER)
async def view_job(head: Head, caller: Caller, request: r.ViewJob) -> JobView:
    record = await head.record(request.job)
    return job_views.job_view(head.state, record)


@handles(r.WhyJob, Access.USER)
async def why_job(head: Head, caller: Caller, request: r.WhyJob) -> Why:
    await head.engine.settled()
    record = await head.record(request.job)
    return await head.part(SiteLinks).why(record, job_views.why(head.state, record))


def _is_going_down(state: HeadState, job: JobEntry) -> bool:
    """Whether it still has something on a node that can be reached."""
    if job.run is None:
        return bool(job.record.generation) and job.record.away in state.sites.peers
    names = {*job.run.allocation.held, *(pool.record.node for pool in job.run.pools.values())}
    return not all(state.nodes.by_name[name].unreachable for name in names)


@handles(r.WaitJob, Access.USER)
async def wait_job(head: Head, caller: Caller, request: r.WaitJob) -> tuple[JobView, bool]:
    deadline = trio.current_time() + bounded_wait(request.seconds)
    held = head.state.jobs.by_id.get(request.job)
    while True:
        state = head.state
        job = state.jobs.by_id.get(request.job)
        # A job that has just left memory is as it was last seen, so it need not be read back.
        record = (
            held.record if held and not job and held.is_done else await head.record(request.job)
        )
        held = job = head.state.jobs.by_id.get(request.job)
        is_over = record.state.has_ended and not (job and _is_going_down(head.state, job))
        is_over |= request.until_started and record.state is State.RUNNING
        if is_over or trio.current_time() >= deadline:
            return job_views.job_view(head.state, record), is_over
        with trio.move_on_at(deadline):
            await head.changed(request.job)


@handles(r.ReadEvents, Access.USER)
async def read_events(
    head: Head, caller: Caller, request: r.ReadEvents
) -> tuple[int, list[JobEvent]]:
    if request.after is None:
        return head.state.jobs.event_sequence, []
    with trio.move_on_after(bounded_wait(request.seconds)):
        while not head.state.jobs.events or head.state.jobs.events[-1].sequence <= request.after:
            await head.changed(None)
    events = list(head.state.jobs.events)
    news = events[bisect_right(events, request.after, key=lambda event: event.sequence) :]
    return news[-1].sequence if news else request.after, news


@handles(r.ExportJob, Access.USER)
async def export_job(head: Head, caller: Caller, request: r.ExportJob) -> JobSpec:
    if request.with_tasks:
        return selection.whole_spec(await head.own_job(caller, request.job))
    record = await head.record(request.job)
    check_owner(caller, record)
    return record.spec


@handles(r.ListTerms, Access.USER)
async def list_terms(head: Head, caller: Caller, request: r.ListTerms) -> list[JobSpec | None]:
    records, room = await head.records(request.jobs), _PAGE_BYTES
    found: list[JobSpec | None] = []
    for record in map(records.get, request.jobs):
        found.append(record.spec if record and (caller.admin or caller.owns(record)) else None)
        room -= len(encode(found[-1]))
        if room < 0:
            break
    return found


def position_of(job: JobEntry, task: TaskEntry, index: int) -> int:
    target = r.Instances(job.id, task.id, Sweep.of([range(index, index + 1)]))
    return selection.choose(job, target)[task].first()


async def _instances(
    head: Head, job: JobEntry, viewer: TaskViewer, task: TaskEntry, by_state: dict[State, RangeSet]
) -> list[TaskView]:
    states = {position: state for state, positions in by_state.items() for position in positions}
    await head.engine.settled()
    ended = await reads.attempts(head.database, job.id, task.id, list(RangeSet.of(states).runs()))
    views: list[TaskView] = []
    for position in sorted(states):
        views.append(viewer.instance(task, position, states[position], ended.get(position, [])))
        if len(views) % _TASKS_A_TURN == 0:
            await trio.lowlevel.checkpoint()
    return views


@handles(r.ViewTask, Access.USER)
async def view_task(head: Head, caller: Caller, request: r.ViewTask) -> TaskView:
    job = await head.job_to_read(request.job, request.task)
    task, viewer = selection.find_task(job, request.task), TaskViewer(head.state, job)
    if request.index is None and (task.spec.instances or not task.is_basic):
        return viewer.whole(task)
    position = 0 if request.index is None else position_of(job, task, request.index)
    whole, one = viewer.whole(task), RangeSet.of([position])
    by_state = {state: one & held for state, held in viewer.positions_by_state(task).items()}
    [view] = await _instances(head, job, viewer, task, by_state)
    return view if task.spec.instances else structs.replace(whole, history=view.history)


@handles(r.ListTasks, Access.USER)
async def list_tasks(head: Head, caller: Caller, request: r.ListTasks) -> list[TaskView]:
    job = await head.job_to_read(request.job, request.task)
    viewer = TaskViewer(head.state, job)
    after_task, after_index = request.after or (0, -1)
    if request.task is None:
        chosen = job.tasks[max(after_task - 1, 0) :]
    else:
        chosen = [
            task for task in [selection.find_task(job, request.task)] if task.id >= after_task
        ]
    limit = min(request.limit, _PAGE_ROWS)
    rows: list[TaskView] = []
    for task in chosen:
        if task.id % _TASKS_A_TURN == 0:
            await trio.lowlevel.checkpoint()
            viewer = TaskViewer(head.state, job)
        sweep = task.spec.instances
        if len(rows) >= limit:
            break
        if not (sweep and request.expand):
            view = viewer.whole(task)
            if task.id > after_task and (not request.states or view.state in request.states):
                rows.append(view)
            continue
        by_state = viewer.positions_by_state(task)
        wanted = RangeSet()
        for state in request.states or by_state:
            wanted.update(by_state.get(state, RangeSet()))
        if task.id == after_task:
            skipped = bisect_right(range(len(sweep)), after_index, key=sweep.index_at)
            wanted.remove_all(RangeSet.span(0, skipped))
        page = wanted.take(limit - len(rows))
        by_state = {state: page & positions for state, positions in by_state.items()}
        for view in await _instances(head, job, viewer, task, by_state):
            view.history = []
            rows.append(view)
    return rows


@handles(ListSteps, Access.USER)
async def list_steps(head: Head, caller: Caller, request: ListSteps) -> list[StepView]:
    key = (0, 0, 0, 0, 0)
    if last := request.after:
        index = -1 if last.index is None else last.index
        key = last.job_id, last.task_id, index, last.attempt, last.number
    await head.engine.settled()
    return [
        StepView(
            job_id=row.job,
            task_id=row.task,
            index=None if row.sweep_index < 0 else row.sweep_index,
            attempt=row.attempt,
            number=row.number,
            name=row.name,
            nodes=row.nodes.split(","),
            ranks=row.ranks,
            cores=row.cores,
            started_at=head.state.wall(row.started),
            ended_at=head.state.wall(row.ended),
            exit_code=row.exit_code,
            signal=row.signal,
        )
        for row in await steps.page(head.database, request.jobs, key)
    ]
