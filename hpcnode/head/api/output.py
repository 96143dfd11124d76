"""Requests for what tasks wrote, and for why they failed."""

import trio

from hpcnode.head.api.queries import position_of
from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.store import reads
from hpcnode.head.views import commands, job_views, quotas, selection
from hpcnode.head.views.task_views import unstarted_failure
from hpcnode.model.errors import HpcnodeError, NotFound
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import Cause
from hpcnode.model.text import plural
from hpcnode.model.views import FailureGroup, Output
from hpcnode.protocol import node as wire
from hpcnode.protocol import requests as r
from hpcnode.protocol.experiments import ListCommands, TaskCommand

_STREAMS = ("stdout", "stderr")
_PAGE_BYTES = 4 << 20
_PEEKS = 64
_GROUPS = 20
_COMMANDS = 10


def _index(task: TaskEntry, position: int) -> int | None:
    sweep = task.spec.instances
    return sweep.index_at(position) if sweep else None


def _position(job: JobEntry, task: int | None, index: int | None) -> int | None:
    if task is None:
        return None
    found = selection.find_task(job, task)
    return None if index is None else position_of(job, found, index)


@handles(r.ReadOutput, Access.USER)
async def read_output(head: Head, caller: Caller, request: r.ReadOutput) -> r.OutputPage:
    job = await head.own_job_to_read(caller, request.job, request.task)
    position = _position(job, request.task, request.index)
    await head.engine.settled()
    rows, more = await reads.outputs(
        head.database,
        job.id,
        request.task,
        position,
        as_ended=request.as_ended,
        cursor=request.cursor,
        most_bytes=_PAGE_BYTES,
        attempt=request.attempt,
    )
    if request.attempt is not None and not (rows or request.cursor or request.as_ended):
        await _check_attempt(head, job, request, position)
    pieces, cursor = [], request.cursor
    for row_id, task_id, position, attempt, streams in rows:
        cursor = [row_id] if request.as_ended else [task_id, position]
        index = _index(job.task(task_id), position)
        for name, kept in zip(_STREAMS, streams, strict=True):
            pieces += [
                Output(
                    task_id=task_id, index=index, attempt=attempt, stream=name,
                    offset=offset, data=data, gap_reason=reason,
                )
                for offset, data, reason in _parts(kept)
            ]  # fmt: skip
    return r.OutputPage(pieces, cursor, more)


def _parts(kept: wire.Stream | None) -> list[tuple[int, bytes, str]]:
    """Offset, bytes and the reason for a gap before them. Empty ones mark the ends of a gap."""
    if kept is None:
        return []
    reason = quotas.explain_cut(kept.cut_by) if kept.cut_by else ""
    parts = [(0, kept.head, ""), (kept.size - len(kept.tail), kept.tail, reason)]
    return [part for part in parts if part[1] or reason]


async def _check_attempt(
    head: Head, job: JobEntry, request: r.ReadOutput, position: int | None
) -> None:
    """An attempt that wrote nothing must not look like one that never was."""
    most = await reads.most_attempts(head.database, job.id, request.task, position)
    for task_id, positions in job_views.running_positions(job).items():
        if request.task in (None, task_id):
            running = (each for each in positions if position in (None, each))
            most = max([most, *map(job.task(task_id).attempt_number, running)])
    if not 1 <= (request.attempt or 0) <= most:
        numbers = (job.id, request.task, request.index)
        name = ".".join(str(number) for number in numbers if number is not None)
        raise NotFound(
            f"{'Task' if request.task else 'Job'} {name} has no attempt {request.attempt}; "
            f"it has had {plural(most, 'attempt')}.",
            "`hpcnode task view` lists them.",
        )


@handles(r.PeekOutput, Access.USER)
async def peek_output(head: Head, caller: Caller, request: r.PeekOutput) -> list[Output]:
    job = await head.own_job_to_read(caller, request.job, request.task)
    only = _position(job, request.task, request.index)
    if job.record.generation:
        return await head.part(SiteLinks).peek(job.record, request)
    seen = {entry[:4]: entry[4] for entry in request.seen}
    running = sorted(
        (lease.task, position, pool.record.node, lease.id)
        for pool in job.lease_pools()
        for lease, positions in pool.running()
        if not lease.companion and request.task in (None, lease.task)
        for position in positions
        if only in (None, position)
    )[:_PEEKS]
    found: dict[tuple[int, int], list[Output]] = {}

    async def peek(task: TaskEntry, position: int, node: str, lease: int, attempt: int) -> None:
        index = _index(task, position)
        out, err = (seen.get((task.id, index, attempt, name), 0) for name in _STREAMS)
        try:
            answer = await head.nodes.ask(node, wire.Peek(lease, position, (out, err)), 3.0)
        except HpcnodeError:
            return  # Its output comes with its result.
        found[task.id, position] = [
            Output(task_id=task.id, index=index, attempt=attempt, stream=name, offset=at, data=data)
            for name, (at, data) in zip(_STREAMS, answer, strict=False)
            if data
        ]

    async with trio.open_nursery() as nursery:
        for task_id, position, node, lease in running:
            task = job.task(task_id)
            nursery.start_soon(peek, task, position, node, lease, task.attempt_number(position))
    return [piece for key in sorted(found) for piece in found[key]]


@handles(ListCommands, Access.USER)
async def list_commands(
    head: Head, caller: Caller, request: ListCommands
) -> tuple[list[TaskCommand], int]:
    target = request.target
    job = await head.own_job_to_read(caller, target.job, target.task)
    tasks, position = job.tasks, None
    if target.task is not None:
        ((task, positions),) = selection.choose(job, target).items()
        tasks, position = [task], positions.first() if len(positions) == 1 else None
    if request.with_files_only:
        tasks = list(filter(commands.writes_files, tasks))
    shown = [commands.command_of(job, task, position) for task in tasks[:_COMMANDS]]
    return shown, len(tasks) - len(shown)


@handles(r.ListFailures, Access.USER)
async def list_failures(head: Head, caller: Caller, request: r.ListFailures) -> list[FailureGroup]:
    job = await head.own_job_to_read(caller, request.job, None)
    unexplained = {
        task.id: task.progress.failed.copy() for task in job.tasks if task.progress.failed
    }
    if not unexplained:
        return []
    await head.engine.settled()
    alike: dict[tuple[int, str, int | None], list[int]] = {}
    for task_id, position, _, cause, code in await reads.last_bad_attempts(head.database, job.id):
        if position in unexplained.get(task_id, ()):
            alike.setdefault((task_id, cause, code), []).append(position)
    groups = {key: RangeSet.of(positions) for key, positions in alike.items()}
    for (task_id, _, _), positions in groups.items():
        unexplained[task_id].remove_all(positions)
    groups |= {(n, Cause.DEPENDENCY, None): rest for n, rest in unexplained.items() if rest}
    largest = sorted(
        groups.items(), key=lambda group: (group[0][1] == Cause.DEPENDENCY, -len(group[1]))
    )
    return [
        await _describe(head, job, job.task(task_id), Cause(cause), code, positions)
        for (task_id, cause, code), positions in largest[:_GROUPS]
    ]


async def _describe(
    head: Head, job: JobEntry, task: TaskEntry, cause: Cause, code: int | None, positions: RangeSet
) -> FailureGroup:
    first, sweep = positions.first(), task.spec.instances
    attempts = await reads.attempts(head.database, job.id, task.id, [(first, first + 1)])
    rows, _ = await reads.outputs(
        head.database, job.id, task.id, first, as_ended=False, cursor=(), most_bytes=1
    )
    errors = rows[0][4][1] if rows else None
    tail = (errors.head + errors.tail)[-2000:].decode(errors="replace") if errors else ""
    unstarted_cause, unstarted_message = unstarted_failure(task)
    return FailureGroup(
        task_id=task.id,
        task_name=task.spec.name or "",
        cause=cause if attempts else unstarted_cause or cause,
        exit_code=code,
        count=len(positions),
        indices=sweep.text_at(positions) if sweep else "",
        message=attempts[first][-1].message if attempts else unstarted_message,
        error_tail="\n".join(tail.splitlines()[-5:]),
    )
