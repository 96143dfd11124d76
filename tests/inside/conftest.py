import subprocess
from contextlib import ExitStack

import pytest

from tests.support.live import HPCNODE, PATIENCE, gate


@pytest.fixture
def start(cluster):
    """Starts `hpcnode WORDS`, or another `program`, and ends it with the test."""
    with ExitStack() as stack:

        def start(*words, user=None, env=None, program=HPCNODE):
            process = subprocess.Popen(
                [program, *map(str, words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                cwd=cluster.work,
                env=cluster.env | (user.env if user else {}) | (env or {}),
                **(user.popen if user else {}),
            )
            stack.enter_context(process)
            stack.callback(process.wait, PATIENCE)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def running(cluster):
    """Gives the id of a job that runs until the test ends."""
    jobs = []

    def running(*terms, command=(), **options):
        jobs.append(cluster.submit("--shared", *terms, *(command or [gate("never")]), **options))
        return jobs[-1]

    yield running
    for job in jobs:
        cluster.run("job", "cancel", job)
        cluster.wait(job)
