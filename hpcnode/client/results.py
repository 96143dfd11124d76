"""The parameters and results of a job's instances, a page at a time."""

from collections.abc import Iterator

from hpcnode.client.connection import Connection
from hpcnode.model.experiments.results import ResultView, read_result
from hpcnode.protocol.requests import Instances
from hpcnode.protocol.results import ListResults


def list_results(connection: Connection, target: Instances) -> Iterator[ResultView]:
    start: tuple[int, int] | None = (0, 0)
    while start:
        page = connection.call(ListResults(target, start))
        for row in page.entries:
            result, problem = (None, row.problem) if row.data is None else read_result(row.data)
            yield ResultView(row.task, row.index, row.state, row.params, result, problem)
        start = page.next
