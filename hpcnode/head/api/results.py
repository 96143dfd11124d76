"""The request that reads the parameters and results of a job's instances."""

from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.entities import TaskEntry
from hpcnode.head.store import reads
from hpcnode.head.views import selection
from hpcnode.head.views.task_views import TaskViewer
from hpcnode.model.limits import MIB
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import State
from hpcnode.protocol.results import ListResults, ResultEntry, ResultPage

_PAGE_ROWS = 5000
_PAGE_BYTES = 4 * MIB


@handles(ListResults, Access.USER)
async def list_results(head: Head, caller: Caller, request: ListResults) -> ResultPage:
    job = await head.own_job_to_read(caller, request.target.job, request.target.task)
    viewer, page = TaskViewer(head.state, job), ResultPage([], None)
    entries: dict[tuple[int, int], ResultEntry] = {}
    room = _PAGE_BYTES
    for task, positions in selection.each_chosen(job, request.target, request.start[0]):
        if page.next:
            break
        if task.id == request.start[0]:
            positions.remove_all(RangeSet.span(0, request.start[1]))
        some = positions.take(_PAGE_ROWS + 1 - len(entries))
        by_state = viewer.positions_by_state(task).items()
        states = {position: state for state, held in by_state for position in held & some}
        for position in sorted(states):
            if len(entries) == _PAGE_ROWS or room < 0:
                page.next = task.id, position
                break
            entry = entries[task.id, position] = _entry(task, position, states[position])
            room -= sum(map(len, (*entry.params, *entry.params.values())))
    # After the states were noted, so that each instance that has ended has its result stored.
    await head.engine.settled()
    ended = [key for key, entry in entries.items() if entry.state.has_ended]
    found, first_left_out = await reads.results(head.database, job.id, ended, _PAGE_BYTES)
    for key, (data, problem) in found.items():
        entries[key].data, entries[key].problem = None if problem else data, problem
    page.next = first_left_out or page.next
    page.entries = [entry for key, entry in entries.items() if not page.next or key < page.next]
    return page


def _entry(task: TaskEntry, position: int, state: State) -> ResultEntry:
    spec, sweep = task.spec, task.spec.instances
    item = spec.item_at(position)
    params = spec.parameters_at(position) if item is None else {"item": item}
    return ResultEntry(task.id, sweep.index_at(position) if sweep else None, state, params)
