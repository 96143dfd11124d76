import json
import socket
import ssl
import threading

import psutil
import pytest
from msgspec import structs

from hpcnode.client.connection import Connection
from hpcnode.model.errors import LoginNeeded, NotPermitted, Refused
from hpcnode.protocol import framing, requests
from hpcnode.protocol import node as wire
from hpcnode.security import certificates, tls
from hpcnode.security.tokens import parse_token
from tests.faults.helpers import QUICK, refusal_of, release, start_gated, start_role, submit
from tests.faults.peers import Network, ask, opened, refusal
from tests.support.live import is_alive, wait_until
from tests.support.stored_keys import stored_keys


@pytest.fixture(scope="module")
def head(make_module_cluster):
    return make_module_cluster({"params": QUICK})


def altered(head, **changes):
    return str(structs.replace(parse_token(head.connect().node_token(), "node"), **changes))


TOKENS = {
    "cut": (lambda head: altered(head)[:-3], "not a whole hpcnode token"),
    "wrong": (lambda head: altered(head, secret="guess"), "does not know this token"),
    "expired": (lambda head: head.connect().node_token(ttl="0.001s"), "token expired"),
    "foreign": (lambda head: altered(head, fingerprint=bytes(32)), "not the one that made"),
}


@pytest.mark.parametrize("kind", TOKENS)
def test_a_bad_token_is_turned_away_with_the_reason(head, kind):
    make, reason = TOKENS[kind]
    assert reason in refusal_of(head.add_node(kind, token=make(head)))
    assert kind not in [node.name for node in head.connect().nodes()]


def test_a_node_cannot_take_the_name_of_another(head):
    network = Network(head)
    network.join("taken", approve=False)
    with pytest.raises(Refused, match="already has a node called taken"):
        network.join("taken", approve=True)


def test_a_certificate_from_another_authority_is_turned_away(head):
    network = Network(head)
    member = network.join("member", approve=True)
    key = member[: member.index(b"-----BEGIN CERTIFICATE")]
    other = certificates.Authority(certificates.new_authority())
    foreign = key + other.issue("node", "member", certificates.public_key_of(key), 3600)
    with network.secure(member) as channel:
        assert ask(channel, wire.Renew()).certificate
    with pytest.raises(OSError), network.secure(foreign) as channel:  # noqa: PT011
        ask(channel, wire.Renew())
    wait_until(lambda: "not from this cluster's authority" in head.head.text())


def test_an_expired_certificate_is_refused_and_renewed_only_for_the_key_on_record(head):
    network = Network(head)
    member = network.join("lapsed", approve=True)
    key = member[: member.index(b"-----BEGIN CERTIFICATE")]
    public = certificates.public_key_of(key)
    authority = certificates.Authority(stored_keys(head.folder / "head")["authority"])
    with network.secure(key + authority.issue("node", "lapsed", public, 0)) as channel:
        assert "has expired" in refusal(channel, wire.Renew(), LoginNeeded)
    with network.secure() as channel:
        other = certificates.public_key_of(certificates.new_key())
        assert refusal(channel, wire.RenewLapsed("lapsed", other), NotPermitted)
        renewed = ask(channel, wire.RenewLapsed("lapsed", public))
    with network.secure(key + renewed.certificate) as channel:
        assert ask(channel, wire.Renew()).certificate


def test_a_removed_nodes_certificate_stops_counting_at_once_and_for_good(head):
    network = Network(head)
    old = network.join("gone", approve=True)
    with network.secure(old) as standing:
        ask(standing, wire.Renew())
        head.connect().remove_nodes("gone")
        assert "was removed" in refusal(standing, wire.Renew(), NotPermitted)
    network.join("gone", approve=True)
    with network.secure(old) as channel:
        assert "was removed" in refusal(channel, wire.Renew(), NotPermitted)


def test_a_removed_node_ends_its_tasks_exits_and_stays_out(head):
    node = head.add_node("ash")
    job = start_gated(head, "removed", rerunnable=False)
    [shell] = [
        p
        for p in psutil.Process(node.pid).children(recursive=True)
        if "removed.go" in " ".join(p.cmdline())
    ][:1]
    second = start_role(head, "compute", "--state-dir", head.folder / "node-ash", log="second")
    assert f"in use by another hpcnode (process {node.pid})" in refusal_of(second)

    head.connect().remove_nodes("ash")
    assert "was removed" in refusal_of(node)
    assert "Node ash was removed" in job.wait().message and not is_alive(shell.pid)
    assert "new token" in refusal_of(node.start()).splitlines()[-1]


def test_two_heads_share_neither_a_folder_nor_a_socket(head):
    for folder, path, reason in (
        ("head", "other.sock", "in use by another hpcnode"),
        ("other", "head.sock", "Another head is listening"),
    ):
        words = ["--state-dir", head.folder / folder, "--socket", head.folder / path]
        second = start_role(head, "head", "--listen", "127.0.0.1:0", *words, log=folder + "2")
        assert reason in refusal_of(second)
    assert head.connect().view().is_admin


def test_only_tls_1_3_is_spoken(head):
    network, old = Network(head), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    old.maximum_version = ssl.TLSVersion.TLSv1_2
    old.load_verify_locations(cadata=network.authority)
    with pytest.raises(OSError, match="PROTOCOL_VERSION|EOF|reset"):  # noqa: RUF043
        old.wrap_socket(network.plain(), server_hostname=tls.HEAD_NAME)
    wait_until(lambda: "It does not speak TLS 1.3" in head.head.text())
    with pytest.raises((OSError, framing.ProtocolError)), opened(network.plain()) as channel:
        ask(channel, requests.ViewCluster())
    with network.secure() as channel:
        assert channel.stream.version() == "TLSv1.3"


def test_the_head_shows_its_protocol_version_to_a_peer_with_another(head):
    with Network(head).secure() as channel:
        channel.stream.sendall(b"HPCN" + (99).to_bytes(4))
        assert channel.stream.makefile("rb").read() == framing.PREAMBLE
    wait_until(lambda: "The caller speaks protocol version 99" in head.head.text())


def serve_as_version_99(listener, context=None):
    def serve():
        while True:
            try:
                stream = listener.accept()[0]
            except OSError:
                return
            try:
                with context.wrap_socket(stream, server_side=True) if context else stream as peer:
                    peer.sendall(b"HPCN" + (99).to_bytes(4))
                    peer.recv(1 << 16)
            except OSError:
                continue

    threading.Thread(target=serve, daemon=True).start()


def test_a_client_names_both_protocol_versions(folder):
    with socket.create_server(path := str(folder / "s"), family=socket.AF_UNIX) as listener:
        serve_as_version_99(listener)
        with pytest.raises(Refused, match=r"version 99, and this release speaks version \d"):
            Connection(path).call(requests.ViewCluster())
        listener.shutdown(socket.SHUT_RDWR)


def test_a_node_that_meets_a_head_of_another_version_says_so_and_keeps_its_tasks(head):
    node = head.add_node("birch")
    job = start_gated(head, "upgrade", rerunnable=False)
    context = tls.server_context(
        Network(head).authority, stored_keys(head.folder / "head")["server"]
    )
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serve_as_version_99(listener, context)
        node.stop()
        node.argv += ["--head", f"127.0.0.1:{listener.getsockname()[1]}"]
        node.start()
        wait_until(lambda: "speaks protocol version 99" in node.text())
        listener.shutdown(socket.SHUT_RDWR)
    assert node.stop() == 0
    node.argv[-2:] = ["--forget"]
    node.start()
    release(head, "upgrade")
    assert job.wait().state == "Finished"


@pytest.mark.slow
def test_certificates_renew_while_running_and_after_they_have_lapsed(make_cluster):
    cluster = make_cluster({"params": {**QUICK, "certificate_lifetime": "3s"}}, nodes={"ash": 2})
    network, node = Network(cluster), cluster.nodes["ash"]

    def identity():
        stored = json.loads((cluster.folder / "node-ash/membership.json").read_text())
        return (stored["key"] + stored["certificate"]).encode()

    def has_lapsed(old):
        with network.secure(old) as channel:
            return bool(channel.exchange(wire.Renew(), "", 60).error)

    job, first = start_gated(cluster, "long", rerunnable=False), identity()
    wait_until(lambda: has_lapsed(first), "the first certificate to run out")
    assert identity() != first
    node.stop()
    wait_until(lambda: has_lapsed(identity()), "the last certificate to run out")
    node.start()
    release(cluster, "long")
    assert job.wait().state == submit(cluster, "true").wait().state == "Finished"
