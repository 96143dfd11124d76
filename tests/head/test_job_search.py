"""Finding jobs by name, project and age, in the real schema."""

import pytest
import trio

from hpcnode.head.store import reads
from hpcnode.protocol.requests import ListJobs
from tests.support.memory_database import MemoryDatabase

OLDEST = ["align", "align-é", "align\U0010ffffx", "alig", "aligo", "Align"]
SEARCHES = [
    (ListJobs(name_prefix="align"), None, [1, 2, 3]),
    (ListJobs(name_prefix="align", before_id=3, limit=1), None, [2]),
    (ListJobs(name_prefix="align", owner="bo"), None, []),
    (ListJobs(name="align"), None, [1]),
    (ListJobs(project="genome", limit=2), None, [5, 6]),
    (ListJobs(name_prefix="other", limit=2, before_id=1500), None, [1498, 1499]),
    (ListJobs(), 50.0, [1, 2, 3, 4, 5, 6]),
]


@pytest.fixture(scope="module")
def databases():
    made = [MemoryDatabase(), MemoryDatabase()]
    for database, others in zip(made, (1500, 6000), strict=True):
        rows = [(name, "genome", [None, 99.0][n % 2], n < 2) for n, name in enumerate(OLDEST)]
        rows += [("other", "", 1.0, False)] * others
        database.connection.executemany(
            "INSERT INTO jobs VALUES (?1, 'ann', ?2, ?3, '', 'Finished', ?4, ?5, ?1)",
            [(number, *row) for number, row in enumerate(rows, 1)],
        )
    yield made
    for database in made:
        database.close()


@pytest.mark.parametrize(("query", "since", "found"), SEARCHES)
def test_a_search_costs_no_more_among_more_jobs(databases, monkeypatch, query, since, found):
    monkeypatch.setattr(reads, "_job", int)
    query.limit = min(query.limit, 50)

    def steps_in(database):
        steps = []
        database.connection.set_progress_handler(lambda: steps.append(1), 10)
        assert trio.run(reads.job_records, database, query, since) == found
        return len(steps)

    few, many = map(steps_in, databases)
    assert many <= 1.2 * few + 5
