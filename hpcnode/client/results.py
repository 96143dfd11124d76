"""The parameters and results of a job's instances, a page at a time."""

from collections.abc import Iterator

from hpcnode.client.connection import Connection
from hpcnode.model.experiments.results import ResultView, read_result
from hpcnode.protocol.requests import Instances
from hpcnode.protocol.results import ListResults, ResultEntry


def list_results(connection: Connection, target: Instances) -> Iterator[ResultView]:
    start: tuple[int, int] | None = (0, 0)
    while start:
        page = connection.call(ListResults(target, start))
        yield from map(view_of, page.entries)
        start = page.next


def view_of(row: ResultEntry) -> ResultView:
    result, problem = (None, row.problem) if row.data is None else read_result(row.data)
    return ResultView(row.task, row.index, row.state, row.params, result, problem)
