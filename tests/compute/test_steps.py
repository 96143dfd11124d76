"""Processes started inside a running task, and the commands that attach to one."""

import fcntl
import hashlib
import os
import random
import select
import signal
import struct
import subprocess
import termios

import pytest

from hpcnode.client.inside import steps
from hpcnode.model.errors import Refused
from hpcnode.protocol.steps import StepSpec
from tests.compute.helpers import ended, lines_of, pids_in, submit
from tests.support.live import HPCNODE, PATIENCE, gate, is_alive, wait_until


@pytest.fixture
def spanning(cluster, folder):
    """A job with one task that holds two cores on each of two nodes."""
    job = submit(cluster, gate("go"), nodes=2, cores_per_node=2, cores=4, workdir=str(folder))
    connection = cluster.connect().connection
    yield job, connection, steps.find_attempt(connection, job.id)
    (folder / "go").touch()
    ended(job)


def shell(code, **more):
    return StepSpec(argv=["sh", "-c", code], **more)


def test_steps_run_on_their_nodes_with_their_own_terms(spanning, folder):
    _, connection, attempt = spanning
    (first, _), (second, _) = attempt.nodes
    said = {}
    placed = [
        (
            first,
            shell(
                "echo $HPCNODE_NODE $RANK ${CCP_JOBID-unset}", env={"RANK": "0", "CCP_JOBID": None}
            ),
        ),
        (second, shell("cat; echo $HPCNODE_NODE $PWD >&2; exit 4", cwd="/usr")),
        (second, shell("env -u OMP_NUM_THREADS nproc", stdout="logs/2", cores=(1, 1))),
        (second, StepSpec(argv=["no-such-program"])),
        ("elm", shell("true")),
    ]
    endings = steps.run_steps(
        connection, attempt, placed, on_output=lambda rank, n, data: said.update({(rank, n): data})
    )
    assert said == {(0, 1): f"{first} 0 unset\n".encode(), (1, 2): f"{second} /usr\n".encode()}
    assert (folder / "logs/2").read_text() == "1\n"
    endings.sort()
    assert [ending.exit_code for ending in endings] == [0, 4, 0, 127, 127]
    assert "no-such-program" in endings[3].message and "not one of" in endings[4].message


def test_the_first_rank_to_fail_comes_first_and_stops_the_others(spanning):
    _, connection, attempt = spanning
    nodes = [name for name, cores in attempt.nodes for _ in range(cores)]
    placed = [(n, shell("kill -SEGV $$" if r == 1 else "sleep 600")) for r, n in enumerate(nodes)]
    first, *rest = steps.run_steps(connection, attempt, placed, stops_the_rest=steps.has_failed)
    assert first == (1, nodes[1], 139, 11, "", False)
    assert [ending.signal for ending in rest] == [signal.SIGTERM] * 3


def test_each_rank_has_a_session_and_so_a_share_of_a_busy_machine(spanning):
    _, connection, attempt = spanning
    placed = [(attempt.nodes[0][0], shell("[ $(cut -d' ' -f6 /proc/$$/stat) = $$ ]"))] * 2
    endings = steps.run_steps(connection, attempt, placed, as_world=True)
    assert [ending.exit_code for ending in endings] == [0, 0]


def test_what_a_step_leaves_ends_with_the_task(spanning, folder):
    job, connection, attempt = spanning
    steps.run_steps(
        connection, attempt, [(attempt.nodes[1][0], shell("sleep 600 & echo $! > pid"))]
    )
    (pid,) = pids_in(folder / "pid")
    assert is_alive(pid)
    (folder / "go").touch()
    assert ended(job).state == "Finished" and not is_alive(pid)
    with pytest.raises(Refused, match="has ended"):
        steps.find_attempt(connection, job.id)


def test_only_the_owner_may_start_a_step(cluster, spanning, users):
    job, _, attempt = spanning
    code = f"""import hpcnode
from hpcnode.protocol.steps import OpenStep, StepSpec
step = OpenStep({job.id}, {attempt.lease}, 0, "ash", StepSpec(argv=["true"]))
try: hpcnode.connect({cluster.socket!r})._connection.call(step)
except hpcnode.NotPermitted as refusal: print(refusal)"""
    python = HPCNODE.replace("bin/hpcnode", "bin/python")
    done = subprocess.run([python, "-c", code], capture_output=True, text=True, **users[0].popen)
    assert "may start processes" in done.stdout, done.stderr


@pytest.mark.slow
def test_a_step_from_outside_is_held_to_the_templates_commands(cluster, folder):
    program = folder / "approved"
    program.write_text(f"#!/bin/sh\n{gate(folder / 'go')}\n")
    program.chmod(0o755)
    limits = f'name = "Fixed"\n[task_limits]\ncommand = {{ allowed = ["{program}", "true"] }}'
    (folder / "fixed.toml").write_text(limits)
    cluster.out("jobtemplate", "add", folder / "fixed.toml")
    job = cluster.submit("--shared", "--template", "Fixed", program)
    connection = cluster.connect().connection
    attempt = steps.find_attempt(connection, job)
    node = attempt.nodes[0][0]
    (allowed,) = steps.run_steps(connection, attempt, [(node, StepSpec(argv=["true"]))])
    (refused,) = steps.run_steps(connection, attempt, [(node, shell(f"touch {folder}/escaped"))])
    assert allowed.exit_code == 0 and "does not allow the step" in refused.message
    both = [(node, StepSpec(argv=["true"])), (node, shell(f"touch {folder}/escaped"))]
    endings = sorted(steps.run_steps(connection, attempt, both))
    assert endings[0].exit_code == 0 and "does not allow the step" in endings[1].message
    (folder / "go").touch()
    assert cluster.wait(job)["state"] == "Finished" and not (folder / "escaped").exists()


def test_run_joins_the_pipes_and_returns_the_exit_code(cluster):
    data = random.Random(1).randbytes(3 << 20)
    done = cluster.run("run", "--shared", "cat; echo bye >&2; exit 5", input=data, text=False)
    assert (done.returncode, done.stderr, done.stdout == data) == (5, b"bye\n", True)


def test_run_says_why_its_command_did_not_start_or_was_ended(cluster):
    missing = cluster.run("run", "--shared", "no-such-program")
    assert missing.returncode == 127 and "Failed" in missing.stderr and "no-such-" in missing.stderr
    late = cluster.run("run", "--shared", "--runtime", "1s", "sleep", "600")
    assert late.returncode and "time limit" in late.stderr


def start(cluster, *words, **popen):
    return subprocess.Popen([HPCNODE, *words], env=cluster.env, cwd=cluster.work, **popen)


def test_run_passes_on_an_interrupt_even_behind_unread_input(cluster, folder):
    script = f"trap 'exit 9' INT; echo > {folder}/ready; while :; do sleep 0.05; done"
    with (
        open("/dev/zero") as endless,
        start(cluster, "run", "--shared", script, stdin=endless) as client,
    ):
        lines_of(folder / "ready")
        client.send_signal(signal.SIGINT)
        assert client.wait(PATIENCE) == 9


@pytest.mark.parametrize("state", ["Queued", "Running"])
def test_the_job_is_cancelled_when_the_client_dies(cluster, folder, state):
    name, api = f"gone-{state}", cluster.connect()
    words = ["run", "--shared", "--name", name, *["--hold"] * (state == "Queued")]
    script = f"echo $$ > {folder}/pid; exec sleep 600"
    with start(cluster, *words, script, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE) as client:
        if state == "Queued":
            assert b"is waiting" in client.stderr.readline()
        pids = pids_in(folder / "pid") if state == "Running" else []
        client.kill()
    assert api.job(api.jobs(name=name)[0].id).wait(PATIENCE).state == "Cancelled"
    assert not any(map(is_alive, pids))


def test_shell_has_a_terminal_that_follows_the_window_and_ctrl_c(cluster):
    master, slave = os.openpty()
    before, screen = termios.tcgetattr(slave), bytearray()

    def resize(rows, columns):
        fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def shows(text, typed=b""):
        os.write(master, typed)
        while select.select([master], [], [], 0.05)[0]:
            screen.extend(os.read(master, 4096))
        return text in screen

    resize(30, 100)
    with start(cluster, "shell", "--shared", stdin=slave, stdout=slave, stderr=slave) as client:
        try:
            wait_until(lambda: termios.tcgetattr(slave) != before, "raw mode")
            wait_until(lambda: shows(b"30 100", b"stty size\r"))
            resize(40, 120)
            client.send_signal(signal.SIGWINCH)
            wait_until(lambda: shows(b"40 120", b"stty size\r"))
            os.write(master, b"sh -c 'echo A$((1+1)); exec sleep 600'\r")
            wait_until(lambda: shows(b"A2"))
            os.write(master, b"\x03")
            wait_until(lambda: shows(b"B2", b"echo B$((1+1))\r"))
            os.write(master, b"exit 6\r")
            assert client.wait(PATIENCE) == 6
        finally:
            client.kill()
    assert termios.tcgetattr(slave) == before


@pytest.mark.slow
def test_run_loses_no_byte_when_the_head_and_the_node_are_killed(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    data, echoed = random.Random(2).randbytes(12 << 20), hashlib.sha256()
    (cluster.work / "data").write_bytes(data)
    with (
        open(cluster.work / "data") as source,
        start(cluster, "run", "cat", stdin=source, stdout=subprocess.PIPE) as client,
    ):
        echoed.update(client.stdout.read(1 << 20))
        cluster.head.kill()
        cluster.start_head()
        echoed.update(client.stdout.read(4 << 20))
        cluster.nodes["ash"].kill()
        cluster.nodes["ash"].start()
        echoed.update(client.stdout.read())
    assert (client.returncode, echoed.digest()) == (0, hashlib.sha256(data).digest())


@pytest.mark.slow
def test_steps_share_a_connection_and_lose_no_byte_when_it_breaks(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    job = cluster.submit(gate(cluster.work / "go"))
    connection = cluster.connect().connection
    attempt, printed = steps.find_attempt(connection, job), [b""] * 3
    descriptors = len(os.listdir("/proc/self/fd"))

    def on_output(rank, _, data):
        if not any(printed):
            assert len(os.listdir("/proc/self/fd")) == descriptors + 1
            cluster.nodes["ash"].kill()
            cluster.nodes["ash"].start()
        printed[rank] += data

    placed = [("ash", shell(f"seq {rank} 300000")) for rank in range(3)]
    endings = steps.run_steps(connection, attempt, placed, on_output=on_output)
    assert [ending.exit_code for ending in endings] == [0] * 3
    assert printed == [b"".join(b"%d\n" % n for n in range(rank, 300001)) for rank in range(3)]
