import hashlib
import os
import re
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.live import PATIENCE, wait_until

pytestmark = pytest.mark.slow
SERVER = Path(__file__).with_name("server.py")
ZEROS = bytes(1 << 20)
CALL = """
import socket, sys
with socket.create_connection(("127.0.0.1", sys.argv[1])) as server:
    server.send(b"z")
    print(len(server.recv(1)))
"""


@pytest.fixture
def serving(cluster, running, start, folder):
    """Gives a job with a server, the program that forwards it, and the address here."""

    def serving(user=None):
        folder.chmod(0o1777)
        said = folder / "port"
        job = running(command=[sys.executable, SERVER, said], user=user)
        port = wait_until(lambda: said.exists() and said.read_text())
        forward = start("forward", job, port, user=user)
        here = re.search(r"127\.0\.0\.1:(\d+)", forward.stdout.readline())
        return job, forward, ("127.0.0.1", int(here[1]))

    return serving


def digest_through(address, data):
    with socket.create_connection(address, PATIENCE) as server:
        server.sendall(b"d" + data)
        server.shutdown(socket.SHUT_WR)
        return server.makefile("rb").read()


def test_calls_are_carried_whole_until_the_job_ends(cluster, serving):
    job, forward, address = serving()
    sent = [os.urandom(size) for size in (0, 1, 70_000, 5 << 20)]
    with ThreadPoolExecutor() as pool:
        digests = list(pool.map(digest_through, [address] * len(sent), sent))
    assert digests == [hashlib.sha1(data).digest() for data in sent]
    cluster.out("job", "cancel", job)
    assert forward.wait(PATIENCE) == 0
    assert forward.stderr.read() == f"hpcnode: Job {job} has ended.\n"


def test_a_slow_reader_holds_the_server_back_and_nobody_else(cluster, serving):
    _, forward, address = serving()
    on_the_way = [
        psutil.Process(one.pid) for one in (cluster.head, forward, *cluster.nodes.values())
    ]
    digest_through(address, bytes(8 << 20))
    before = [process.memory_info().rss for process in on_the_way]
    with socket.create_connection(address, PATIENCE) as slow:
        slow.sendall(b"z")
        assert slow.recv(1) == b"\0"
        # While this much passes beside it, an unchecked stream would have piled up as much.
        assert len(digest_through(address, bytes(100 << 20))) == 20
        assert cluster.out("run", "--shared", "echo", "scheduled") == "scheduled\n"
        growth = [p.memory_info().rss - was for p, was in zip(on_the_way, before, strict=True)]
        assert max(growth) < 16 << 20
        assert slow.makefile("rb").read(20 << 20) == bytes(20 << 20)


def test_heartbeats_and_scheduling_go_on_beside_endless_transfers(make_cluster, start, folder):
    own = make_cluster({"params": {"heartbeat_interval": "1s"}}, nodes={"ash": 2, "silent": 1})
    on_ash = ("--shared", "--asked-nodes", "ash")
    job = own.submit(*on_ash, sys.executable, SERVER, said := folder / "port")
    port = wait_until(lambda: said.exists() and said.read_text())
    local = re.search(r":(\d+)", start("forward", job, port, env=own.env).stdout.readline())[1]
    moved, enough = {b"z": 0, b"d": 0}, threading.Event()

    def transfer(way):
        with socket.create_connection(("127.0.0.1", local), PATIENCE) as server:
            server.sendall(way)
            while not enough.is_set():
                moved[way] += len(server.recv(1 << 20)) if way == b"z" else server.send(ZEROS)

    with ThreadPoolExecutor() as pool:
        transfers = [pool.submit(transfer, way) for way in moved]
        try:
            wait_until(lambda: min(moved.values()) > 16 << 20, "both ways to flow")
            # Once this one is missed, ash would have been too, had its heartbeats been held up.
            own.nodes["silent"].process.send_signal(signal.SIGSTOP)
            assert own.out("run", *on_ash, "echo", "scheduled") == "scheduled\n"
            own.wait_for_node("silent", "Unreachable")
            so_far = dict(moved)
            wait_until(lambda: all(moved[way] > so_far[way] + (16 << 20) for way in moved))
        finally:
            enough.set()
        for one in transfers:
            one.result()
    assert re.findall(r"Node (\w+) is Unreachable", own.head.text()) == ["silent"]


def test_both_ends_are_the_owners_alone(cluster, serving, start, users):
    owner, other = users
    job, _, (_, port) = serving(owner)
    for user, got in ((owner, "1\n"), (other, "")):
        said = start("-c", CALL, port, program=sys.executable, user=user).communicate()[0]
        assert said.replace("0\n", "") == got  # It is hung up on, or reset.
    assert cluster.run("forward", job, port, user=other).returncode == 1

    with socket.socket() as roots:
        roots.bind(("127.0.0.1", 0))
        taken = roots.getsockname()[1]
        early = start("forward", job, taken, user=owner)
        local = re.search(r":(\d+)", early.stdout.readline())[1]
        assert "Nothing listens" in early.stderr.readline()
        roots.listen()
        start("-c", CALL, local, program=sys.executable, user=owner)
        assert "Another user listens" in early.stderr.readline()
        late = cluster.run("forward", job, taken, user=owner)
        assert late.returncode == 1 and "Another user listens" in late.stderr
        roots.setblocking(False)
        with pytest.raises(BlockingIOError):
            roots.accept()


def test_a_call_survives_a_restart_of_the_head(make_cluster, start, folder):
    own = make_cluster(nodes={"ash": 1})
    job = own.submit(sys.executable, SERVER, said := folder / "port")
    port = wait_until(lambda: said.exists() and said.read_text())
    local = re.search(r":(\d+)", start("forward", job, port, env=own.env).stdout.readline())[1]
    data = os.urandom(1 << 20)
    with socket.create_connection(("127.0.0.1", local), PATIENCE) as endless:
        endless.sendall(b"z")
        assert endless.recv(1) == b"\0"
        own.head.kill()
        own.start_head()
        assert endless.makefile("rb").read(30 << 20) == bytes(30 << 20)
    assert digest_through(("127.0.0.1", local), data) == hashlib.sha1(data).digest()
