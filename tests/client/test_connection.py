"""Lost and late replies, against a listener that the test scripts."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpcnode.client import connection as connection_module
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.client.locating import find_head
from hpcnode.model.errors import NotFound, Refused, Unreachable
from hpcnode.protocol import framing
from hpcnode.protocol.requests import ListEnv


class ScriptedHead:
    """Takes one call on each connection, and does the next of `acts` with it."""

    def __init__(self, address, *acts):
        self.calls = []
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(address)
        self.listener.listen()
        self.thread = threading.Thread(target=self.serve, args=(acts,), daemon=True)
        self.thread.start()

    def serve(self, acts):
        with self.listener:
            for act in acts:
                with self.listener.accept()[0] as peer, peer.makefile("rb") as incoming:
                    assert incoming.read(8) == framing.PREAMBLE
                    body = incoming.read(framing.body_size(incoming.read(4)))
                    self.calls.append(framing.decode(body, framing.Call))
                    act(peer)


def answer(peer):
    peer.sendall(framing.PREAMBLE + framing.frame(framing.Reply.of({"A": "1"})))


def hang_up(peer):
    pass


def half_answer(peer):
    peer.sendall(framing.PREAMBLE + b"\0\0\0\x09ab")


def stay_silent(peer):
    peer.recv(1)


@pytest.fixture
def path(folder):
    return str(folder / "s")


def test_a_lost_or_late_reply_is_asked_for_again_with_the_same_key(path):
    head = ScriptedHead(path, hang_up, half_answer, stay_silent, answer, answer)
    with Connection(path, reply_seconds=0.5) as connection:
        assert connection.call(ListEnv()) == connection.call(ListEnv()) == {"A": "1"}
    keys = [call.key for call in head.calls]
    assert len(set(keys[:4])) == 1 and keys[4] != keys[0]


def test_a_head_that_stays_silent_is_unreachable_and_the_request_may_have_arrived(path):
    ScriptedHead(path, *[stay_silent] * 3)
    connection, notes = Connection(path, reply_seconds=0.02), []
    connection.on_outage = notes.append
    with pytest.raises(Unreachable, match=r"does not answer.*may have arrived"):
        connection.call(ListEnv())
    assert notes == [f"The head at {path} does not answer. Waiting for it."]


def test_a_head_that_is_down_is_given_up_unless_the_caller_is_waiting(path, monkeypatch):
    monkeypatch.setattr(connection_module, "_DOWN_SECONDS", 0.05)
    ScriptedHead(path).thread.join()
    with Connection(path) as connection:
        with pytest.raises(Unreachable, match="refused"):
            connection.call(ListEnv())

        def restart(_notice):
            os.unlink(path)
            ScriptedHead(path, answer)

        connection.on_outage = restart
        assert connection.call(ListEnv(), patience=FOR_EVER) == {"A": "1"}


def test_a_socket_that_never_existed_fails_even_a_patient_call(path):
    with pytest.raises(Unreachable, match="No head is listening"):
        Connection(path).call(ListEnv(), patience=FOR_EVER)


def test_a_refusal_keeps_its_kind_and_remedy(path):
    reply = framing.frame(framing.Reply.of_error(NotFound("No.", "Look.")))
    ScriptedHead(path, lambda peer: peer.sendall(framing.PREAMBLE + reply))
    with Connection(path) as connection, pytest.raises(NotFound) as raised:
        connection.call(ListEnv())
    assert raised.value.remedy == "Look."


def test_another_protocol_version_is_named_and_not_retried(path):
    ScriptedHead(path, lambda peer: peer.sendall(b"HPCN\0\0\0\x63"))
    with pytest.raises(Refused, match="version 99"):
        Connection(path).call(ListEnv())


def test_an_abstract_socket_and_a_very_long_path_are_reached(folder):
    ScriptedHead(f"\0{folder.name}", answer)
    ScriptedHead(str(folder / "s"), answer)
    long = folder / ("x" * 120)
    (folder / "s").rename(long)
    for address in (f"@{folder.name}", str(long)):
        with Connection(address) as connection:
            assert connection.call(ListEnv()) == {"A": "1"}


def test_the_head_is_found_in_the_promised_order(monkeypatch):
    monkeypatch.setenv("HPCNODE_SCHEDULER", "/first")
    monkeypatch.setenv("CCP_SCHEDULER", "second:1")
    assert (find_head("/named"), find_head(None)) == ("/named", "/first")
    monkeypatch.delenv("HPCNODE_SCHEDULER")
    assert find_head(None) == "second:1"
    assert find_head("here/head.sock") == os.path.abspath("here/head.sock")


def test_threads_that_share_a_connection_get_their_own_answers(cluster):
    with cluster.connect() as api, ThreadPoolExecutor(8) as pool:
        names = ["ash", "birch"] * 50
        assert list(pool.map(lambda name: api.nodes(name)[0].name, names)) == names
