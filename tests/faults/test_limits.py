"""Past each limit the head refuses clearly, stays small, and goes on serving."""

import os
import random
import socket
from contextlib import ExitStack, suppress

import psutil
import pytest
from msgspec import Raw

import hpcnode
from hpcnode.client.connection import Connection
from hpcnode.model import limits
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.sweep import Sweep
from hpcnode.model.units import Span
from hpcnode.protocol import framing, requests
from tests.faults.helpers import submit
from tests.faults.peers import Network, ask, local, refusal
from tests.support.live import wait_until


@pytest.fixture(scope="module")
def head(make_module_cluster):
    return make_module_cluster(nodes={"ash": 2})


def peak_memory(cluster):
    with open(f"/proc/{cluster.head.pid}/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) << 10


def job(origin=None, tasks=None, **terms):
    tasks = tasks or [TaskSpec(**{"command": "true", **terms})]
    return requests.CreateJob(JobSpec(tasks=tasks), origin or Origin())


def sweep(*parts):
    return job(sweep=Sweep(parts))


# How to pass each limit by a little, and what the refusal must say.
PAST = {
    "FRAME_BYTES": (lambda n: job(script="x" * n), "limit is 64 MiB"),
    "ITEMS_BYTES": (lambda n: job(items=["x" * 1024] * (n // 1024 + 1)), "more than 48 MiB"),
    "ENVIRONMENT_BYTES": (lambda n: job(Origin(env=("BIG=" + "x" * n,))), "1 MiB.*'BIG'"),
    "COMMAND_BYTES": (lambda n: job(command="x" * n), "more than 2 MiB"),
    "EXEC_STRING_BYTES": (lambda n: job(command=["x" * (n - 1)]), "128 KiB"),
    "SCRIPT_BYTES": (lambda n: job(script="x" * n), "more than 8 MiB"),
    "OUTPUT_BYTES": (lambda n: requests.SetParams({"output_limit": f"{n}B"}), "above 8 MiB"),
    "NAME_LENGTH": (lambda n: job(name="x" * n), "1,?024"),
    "TASKS_IN_JOB": (lambda n: job(tasks=[TaskSpec(command="x")] * n), "100,?000"),
    "JOBS_IN_REQUEST": (lambda n: requests.CreateJobs([job().spec] * n, Origin()), "<= 100"),
    "WORKERS": (lambda n: hpcnode.connect("/none").executor(workers=n), "10,000"),
    "PARAMETERS": (lambda n: job(grid={f"p{i}": ["1"] for i in range(n)}), "limit is 256"),
    "SWEEP_SIZE": (lambda n: sweep((0, 1, 1, n)), "10,000,000"),
    "SWEEP_PARTS": (lambda n: sweep(*((i, i * i, 1, 1) for i in range(n))), "out of range"),
    "LARGEST_INDEX": (lambda n: sweep((0, n, 1, 1)), "1,000,000,000,000,000"),
    "LARGEST_COUNT": (lambda n: job(cores=Span(n, n)), "1,000,000,000"),
    "LARGEST_SIZE": (lambda n: job(memory=2 * n), "1024 PiB"),
    "LONGEST_DURATION": (lambda n: job(runtime=n), "100 years"),
}
TRIED_BELOW = {"ANONYMOUS_FRAME_BYTES", "JOB_FILE_BYTES", "HANDSHAKE_SECONDS"}


def test_every_limit_is_tried():
    not_on_input = {"MIB", "CHECKPOINTS"}
    assert {name for name in vars(limits) if name.isupper()} - not_on_input == {*PAST, *TRIED_BELOW}


@pytest.mark.parametrize("name", PAST)
def test_a_request_just_past_a_limit_is_refused_with_that_limit(head, name):
    make, words = PAST[name]
    before = head.connect().view().jobs
    with pytest.raises((BadInput, Refused), match=words) as caught:
        Connection(head.socket).call(make(getattr(limits, name) + 1))
    assert len(str(caught.value)) < 400
    assert head.connect().view().jobs == before and peak_memory(head) < 500 << 20


def test_a_frame_of_very_many_small_things_is_refused_before_they_are_built(head):
    count = 5_000_000
    tasks = b"\xdd" + count.to_bytes(4) + b"\x80" * count
    body = framing.encode({"spec": {"tasks": Raw(tasks)}, "origin": {}})
    with local(head) as channel:
        ask(channel, requests.ViewCluster())
        channel.stream.sendall(framing.frame(framing.Call("CreateJob", Raw(body))))
        assert framing.decode(channel.read_frame(), framing.Reply).error
    assert peak_memory(head) < 500 << 20


@pytest.mark.slow
def test_tasks_that_together_or_alone_overfill_a_frame_stop_nobody(make_cluster):
    cluster = make_cluster(nodes={"ash": 2}).connect()
    together = cluster.create_job()
    together.add_task("true", extended={"data": "x" * (33 << 20)})
    together.save()
    together.add_task("true", extended={"data": "x" * (33 << 20)})
    assert together.submit().wait(60).state == "Finished"
    alone = cluster.create_job(job_env={f"BIG{n}": "x" * 100_000 for n in range(9)})
    alone.save()
    alone.add_task("true", extended={"data": "x" * (limits.FRAME_BYTES - 500_000)})
    assert alone.submit().wait(60).state == "Failed"
    assert b"too large" in alone.output("stderr") and cluster.view().faults == []


def test_a_hold_until_the_end_of_the_calendar_can_be_explained(head):
    held = head.connect().create_job(hold_until="9999-12-31T23:59:59.999999+00:00")
    held.add_task("true")
    assert held.submit().why().expected_start.year == 9999
    held.cancel()


def test_a_job_file_past_the_limit_is_not_read_to_its_end(head):
    done = head.run("job", "submit", "--file", "/dev/zero")
    assert done.returncode == 2 and "32 MiB" in done.stderr


def test_a_frame_past_the_limit_is_refused_on_its_header_alone(head):
    for opening, most in (
        (local(head), limits.FRAME_BYTES),
        (Network(head).secure(), limits.ANONYMOUS_FRAME_BYTES),
    ):
        with opening as channel:
            channel.stream.sendall(framing.PREAMBLE + (most + 1).to_bytes(4))
            assert channel.stream.recv(8) == framing.PREAMBLE
            assert (
                f"limit of {most:,}" in framing.decode(channel.read_frame(), framing.Reply).error[1]
            )


def test_half_sent_large_frames_of_one_user_take_little_memory(head):
    before = psutil.Process(head.head.pid).memory_info().rss
    with ExitStack() as stack:
        for _ in range(40):
            stream = stack.enter_context(local(head)).stream
            stream.settimeout(0.05)
            with suppress(TimeoutError):
                stream.sendall(framing.PREAMBLE + (9 << 20).to_bytes(4) + bytes(8 << 20))
        assert head.connect().view().is_admin
        assert psutil.Process(head.head.pid).memory_info().rss - before < 100 << 20


def test_output_past_the_limit_keeps_its_start_and_its_end(head):
    head.connect().set_params(output_limit="64KiB")
    flood = submit(head, "echo first; head -c 200000000 /dev/zero; echo last")
    assert flood.wait().state == "Finished"
    kept = flood.output()
    assert kept.startswith(b"first\n") and kept.endswith(b"last\n") and len(kept) < 66_000


def test_a_user_at_the_limit_of_jobs_is_refused_until_one_ends(head):
    head.connect().set_params(max_jobs_per_user=2)
    held = [submit(head, "true", job={"hold": True}) for _ in range(2)]
    with pytest.raises(Refused, match="2 unended jobs, which is the limit"):
        submit(head, "true")
    for each in held:
        each.cancel()
    assert submit(head, "true").wait().state == "Finished"
    head.connect().set_params(max_jobs_per_user=None)


@pytest.mark.slow
def test_no_value_of_a_parameter_harms_the_head(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    client = cluster.connect()
    for name in client.params():
        for value in ("-5", "0", "0s", "nan", "inf", "9" * 30, "36500d", "1000000000", "\0"):
            with suppress(BadInput, Refused):
                client.set_params(**{name: value})
        client.set_params(**{name: None})
    assert submit(cluster, "true").wait().state == "Finished"


def test_one_user_at_the_limit_of_connections_keeps_nobody_else_out(make_cluster, users):
    cluster = make_cluster({"params": {"max_connections": 16}})
    with ExitStack() as stack:
        for _ in range(4):
            ask(stack.enter_context(local(cluster, users[0])), requests.ViewCluster())
        with local(cluster, users[0]) as fifth:
            assert "4 connections to the head" in refusal(fifth, requests.ViewCluster())
        with local(cluster, users[1]) as channel:
            assert ask(channel, requests.ViewCluster()).user == users[1].name


def is_closed(stream):
    stream.setblocking(False)
    try:
        while stream.recv(1 << 16):
            pass
    except BlockingIOError:
        return False
    except OSError:
        pass
    return True


def test_garbage_silent_and_slow_connections_keep_no_client_or_node_waiting(make_cluster):
    """The head may open fewer files than there are connections, so it has to make room."""
    cluster = make_cluster(prefix=["prlimit", "--nofile=400:400"])
    network, dice = Network(cluster), random.Random(1)
    with ExitStack() as stack:
        for number in range(600):
            stream = stack.enter_context(network.plain() if number % 2 else local(cluster))
            stream = getattr(stream, "stream", stream)
            stream.sendall(dice.choice([b"", b"", b"", b"\x16\x03", b"HP", dice.randbytes(300)]))
        silent = stack.enter_context(network.plain())
        assert cluster.connect().view().is_admin and network.join("ash", approve=True)
        # They were served before the silent ones were timed out, not after.
        assert not is_closed(silent)
    assert len(cluster.head.text().splitlines()) < 40


def test_a_client_that_reads_no_replies_stalls_only_itself(head):
    with local(head) as channel:
        channel.stream.settimeout(0.3)
        with pytest.raises(TimeoutError):
            channel.stream.sendall(
                framing.PREAMBLE + framing.frame(requests.ListParams().as_call()) * 500_000
            )
        assert submit(head, "true").wait().state == "Finished"


def test_an_anonymous_caller_gets_only_a_few_requests(head):
    with Network(head).secure() as channel, pytest.raises(OSError):  # noqa: PT011, PT012
        for _ in range(20):
            refusal(channel, requests.ViewCluster())


@pytest.mark.slow
def test_a_connection_that_never_says_who_it_is_gets_closed(head):
    network = Network(head)
    with network.plain() as silent, network.secure() as shy, local(head) as mute:
        shy.stream.sendall(framing.PREAMBLE + b"\0\0")
        ends = [silent, socket.socket(fileno=os.dup(shy.stream.fileno())), mute.stream]
        wait_until(lambda: all(map(is_closed, ends)), "the handshake's limit")
        ends[1].close()
