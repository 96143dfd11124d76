"""Every attempt's output can be read."""

import json

import pytest

from hpcnode.model.errors import BadInput, NotFound
from tests.support.live import gate, wait_until


@pytest.fixture(scope="module")
def retrying(make_module_cluster):
    return make_module_cluster(nodes={"ash": 2})


def test_the_output_of_a_failed_attempt_outlives_its_retry_and_a_requeue(retrying):
    say = "echo out {index}.$HPCNODE_ATTEMPT; echo err {index}.$HPCNODE_ATTEMPT >&2"
    job = retrying.submit(
        "--retries", "1", "--sweep", "1-3", f"{say}; [ $HPCNODE_ATTEMPT = {{index}} ]"
    )
    retrying.wait(job)
    retrying.out("job", "requeue", job)
    assert retrying.wait(job)["state"] == "Finished"

    assert retrying.out("job", "output", job) == "out 1.1\nout 2.2\nout 3.3\n"
    first = retrying.run("job", "output", job, "--attempt", "1")
    assert (first.stdout, first.stderr) == (
        "out 1.1\nout 2.1\nout 3.1\n",
        "err 1.1\nerr 2.1\nerr 3.1\n",
    )
    assert retrying.out("job", "output", f"{job}.1.3", "--attempt", "2") == "out 3.2\n"
    assert retrying.out("job", "output", job, "--attempt", "3", "--follow") == "out 3.3\n"
    pieces = json.loads(retrying.out("job", "output", job, "--attempt", "2", "--json"))
    assert [(p["index"], p["attempt"]) for p in pieces] == [(2, 2), (2, 2), (3, 2), (3, 2)]
    for words in ((), ("--follow",)):
        missing = retrying.run("job", "output", f"{job}.1.1", "--attempt", "2", *words)
        assert missing.returncode == 1 and "has had 1 attempt." in missing.stderr

    handle = retrying.connect().job(job)
    assert handle.output("stderr", attempt=2) == b"err 2.2\nerr 3.2\n"
    assert handle.task(1).instances(2).output(attempt=1) == b"out 2.1\n"
    with pytest.raises(NotFound, match="no attempt 4"):
        handle.output(attempt=4)
    with pytest.raises(BadInput):
        handle.output(attempt=0)


def test_a_silent_attempt_and_a_running_one_are_told_apart(retrying):
    command = f"[ $HPCNODE_ATTEMPT = 2 ] || exit 1; echo second; {gate('attempt.go')}"
    job = retrying.connect().job(retrying.submit("--retries", "1", command))
    wait_until(lambda: job.output() == b"second\n", "the second attempt")
    assert (job.output(attempt=1), job.output(attempt=2)) == (b"", b"second\n")
    (retrying.work / "attempt.go").touch()
    assert job.wait().state == "Finished"
