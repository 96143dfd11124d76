"""The advice that `job view` gives after a job."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from hpcnode.model.checks.advice import compare
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, State
from hpcnode.model.terms import read_terms
from hpcnode.model.views import Usage

GIB = 1 << 30


def advice(*, cores=8, busy=7.5, peak=7 * GIB, took=3000, cause=None, charged=1, **terms):
    """For one task that asked for 8 cores, 8 GiB and an hour, unless told otherwise."""
    start = datetime(2030, 1, 1, tzinfo=UTC)
    job = SimpleNamespace(
        state=State.FAILED if cause else State.FINISHED,
        counts={"Finished": 1},
        cores=cores,
        runtime_seconds=3600,
        started_at=start,
        ended_at=start + timedelta(seconds=took),
        usage=Usage(
            attempts=1,
            cpu_seconds=busy * took,
            core_seconds=charged * cores * took,
            peak_memory_bytes=peak,
            longest_seconds=took,
        ),
    )
    task = read_terms(TaskSpec, {"cores": cores, **(terms or {"memory": "8G"})})
    rows = compare(job, JobSpec(tasks=[task]), {cause})
    return [row.advice.partition("Try ")[2].rstrip(".") for row in rows if row.advice]


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        ({}, []),
        ({"busy": 0.99}, ["--cores 1"]),
        ({"busy": 2.5}, ["--cores 3"]),
        ({"cores": 1, "busy": 0}, []),
        ({"cores": 1, "busy": 1, "charged": 64}, []),  # alone on a large node
        ({"peak": GIB}, ["--memory 1536MiB"]),
        ({"peak": GIB, "memory_per_core": "1G"}, ["--memory-per-core 192MiB"]),
        ({"took": 100}, ["--runtime 4m"]),
        ({"cause": Cause.OUT_OF_MEMORY, "took": 5}, ["--memory 16GiB"]),
        ({"cause": Cause.JOB_TIME_LIMIT, "took": 3600}, ["--runtime 2h"]),
        ({"cause": Cause.EXIT_CODE, "took": 5, "busy": 0, "peak": 1}, []),
    ],
)
def test_better_terms_are_suggested_only_when_asked_and_used_are_far_apart(usage, expected):
    assert advice(**usage) == expected
