"""The stated limits, made small, on a portal of the test's own."""

import socket
import sys
from contextlib import ExitStack, closing, suppress

import httpx
import pytest

from tests.support.live import PATIENCE, Daemon, wait_until
from tests.support.portal import answer, http_client, new_key, refusal

pytestmark = pytest.mark.slow
CONNECTIONS, BYTES = 12, 300_000
SMALL_PORTAL = f"""
from hpcnode.portal import limits, role
from hpcnode.portal.process import connections, listening
limits.CONNECTIONS, limits.CONNECTIONS_OF_AN_ADDRESS = {CONNECTIONS}, {CONNECTIONS // 2}
limits.BODY_BYTES = limits.UPLOAD_BYTES = {BYTES}
limits.IDLE_SECONDS = 4
connections.is_loopback = lambda address: address == "127.0.0.1"
role.run_portal(None, listening.Listener("127.0.0.1:0", "", ""), "", range(0), until_eof=False)
"""


@pytest.fixture(scope="module")
def small(make_module_cluster):
    cluster = make_module_cluster()
    argv, log = [sys.executable, "-c", SMALL_PORTAL], cluster.folder / "small.log"
    with closing(Daemon(argv, log, cluster.env).start()) as portal:
        url = wait_until(lambda: portal.text().partition("The portal is at ")[2].strip())
        with http_client(url, new_key(cluster)) as client:
            client.headers["Connection"] = "close"
            yield client
    assert "Traceback" not in portal.text()


def connect(client, source="127.0.0.1"):
    return socket.create_connection(("127.0.0.1", client.base_url.port), PATIENCE, (source, 0))


def is_served(client, connection):
    """With a stream, which keeps it at work."""
    key = client.headers["authorization"]
    with suppress(ConnectionError):
        connection.sendall(b"GET /api/v1/events HTTP/1.1\r\nHost: here\r\n")
        connection.sendall(f"Authorization: {key}\r\n\r\n".encode())
        return connection.recv(12) == b"HTTP/1.1 200"
    return False


def test_connections_have_limits_at_which_the_idle_ones_make_room(small):
    with ExitStack() as stack:

        def served_from(source):
            made = (stack.enter_context(connect(small, source)) for _ in range(CONNECTIONS))
            return sum(is_served(small, each) for each in made)

        for _ in range(2 * CONNECTIONS):
            stack.enter_context(connect(small))
        assert served_from("127.0.0.2") == CONNECTIONS // 2
        assert served_from("127.0.0.1") == CONNECTIONS // 2

    def has_room():
        with suppress(httpx.TransportError):
            return small.get("/jobs").is_success

    wait_until(has_room, "the connections to count no more")


@pytest.mark.parametrize(("path", "status"), [("/uploads", 201), ("/tables", 200)])
def test_a_body_of_no_stated_length_is_counted_as_it_comes(small, path, status):
    rows = b"sample\n".ljust(BYTES, b"x").replace(b"x" * 100, b"x" * 99 + b"\n")
    answer(small.post(path, content=iter([rows])), status)
    assert "limit" in refusal(small.post(path, content=iter([rows, b"one more\n"])), 413)


def test_silence_or_endless_headers_end_a_connection(small):
    start = b"POST /api/v1/jobs HTTP/1.1\r\nHost: here\r\n"
    key = f"Authorization: {small.headers['authorization']}\r\n".encode()
    answers = {
        b"": b"",
        start: b"",
        start + b"Filler: " + b"x" * 20_000: b"HTTP/1.1 431",
        start + key + b"Content-Length: 9\r\n\r\n{": b"HTTP/1.1 408",
    }
    with ExitStack() as stack:
        connections = {said: stack.enter_context(connect(small)) for said in answers}
        for said, connection in connections.items():
            connection.sendall(said)
        for said, connection in connections.items():
            assert connection.makefile("rb").read()[:12] == answers[said]
