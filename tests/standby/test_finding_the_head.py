"""Nodes, logins and sites learn of a standby by themselves, and follow when it takes over."""

import hashlib
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import trio

import hpcnode
from hpcnode.compute.connection.membership import Membership
from hpcnode.protocol.heads import Heads
from hpcnode.security.tokens import parse_token
from tests.console.test_status import on_terminal
from tests.grid import sites
from tests.inside.test_forward import SERVER, digest_through
from tests.keys.machines import log_in
from tests.support.live import HPCNODE, PATIENCE, gate, wait_until
from tests.support.portal import answer, http_client, new_key

pytestmark = pytest.mark.slow

# So that only the watch for a successor can end a wait for a silent head.
PATIENT = {"params": {"heartbeat_interval": "10m", "node_lost_after": "1h"}}


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def heads_known_to(cluster, node):
    return json.loads((cluster.folder / f"node-{node}/membership.json").read_text())["heads"]


def wait_until_known(cluster, node):
    wait_until(lambda: heads_known_to(cluster, node).get("others"), "it to learn of the standby")


def test_all_that_waits_on_a_frozen_head_goes_on_with_its_successor(two_heads, stack):
    heads = two_heads(dict(PATIENT), nodes={"ash": 4}, joined=False)
    cluster = heads.cluster
    afar, work = log_in(cluster, "laptop"), cluster.work
    assert heads_known_to(cluster, "ash") == {}
    heads.make_standby()

    def start(*words):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True}
        env = {**cluster.env, **afar}
        process = stack.enter_context(
            subprocess.Popen([HPCNODE, *words], env=env, cwd=work, **pipes)
        )
        stack.callback(process.kill)
        return process

    script = f"echo once >> {work}/runs; {gate(work / 'go')}; echo done | tee made"
    first = cluster.submit("--shared", "--stage-out", "made", script)
    inside = cluster.submit("--shared", f"touch waits; hpcnode job wait {first}")
    waiting = start("job", "wait", "--json", str(inside))
    stream = start("run", "--shared", f"echo before; {gate('go')}; echo during; {gate('later')}")
    server = cluster.submit("--shared", sys.executable, SERVER, work / "port")
    port = wait_until(lambda: (work / "port").exists() and (work / "port").read_text())
    here = re.search(r"127\.0\.0\.1:(\d+)", start("forward", str(server), port).stdout.readline())
    address = "127.0.0.1", int(here[1])
    tunnel = stack.enter_context(socket.create_connection(address, PATIENCE))
    tunnel.sendall(b"dbefore")
    assert digest_through(address, b"") == hashlib.sha1().digest()
    screen = ExitStack()
    terminal = stack.enter_context(screen).enter_context(on_terminal(cluster, "status", **afar))
    terminal.wait_for("ash")
    assert stream.stdout.readline() == "before\n"
    wait_until(lambda: (work / "runs").exists() and (work / "waits").exists())

    heads.active.process.send_signal(signal.SIGSTOP)
    (work / "go").touch()
    heads.promote()
    assert json.loads(waiting.communicate(timeout=PATIENCE)[0])["state"] == "Finished"
    assert stream.stdout.readline() == "during\n"
    tunnel.sendall(b" and after")
    tunnel.shutdown(socket.SHUT_WR)
    assert tunnel.recv(20) == hashlib.sha1(b"before and after").digest()
    cluster.submit("--hold", "--name", "newcomer", "true")
    terminal.wait_for("newcomer")
    screen.close()
    (work / "later").touch()
    assert stream.wait(PATIENCE) == 0
    assert cluster.out("job", "output", first, env=afar) == "done\n"
    cluster.out("job", "fetch", first, env=afar)
    assert [(work / name).read_text() for name in ("runs", "made")] == ["once\n", "done\n"]
    known = heads_known_to(cluster, "ash")
    assert known["term"] > 1 and known["active"] == [cluster.json("cluscfg", "view")["address"]]

    heads.standby.process.send_signal(signal.SIGCONT)
    woken = cluster.submit("--hold", "true", env={"HPCNODE_SCHEDULER": heads.standby.socket})
    assert cluster.json("job", "view", woken)["state"] == "Queued"
    heads.wait_until_in_step()
    assert not list(Path(heads.standby.state_dir).glob("replaced-*"))
    cluster.out("job", "cancel", server)
    heads.active.kill()
    cluster.nodes["ash"].stop()
    heads.promote()
    cluster.nodes["ash"].start()
    assert cluster.wait(cluster.submit("true", env=afar))["state"] == "Finished"


def test_a_node_refuses_a_lower_term_and_that_head_steps_down(two_heads):
    heads = two_heads(nodes={"ash": 1}, joined=False)
    cluster = heads.cluster
    heads.make_standby()
    wait_until_known(cluster, "ash")
    cluster.nodes["ash"].stop()
    token = parse_token(cluster.out("node", "token").strip(), "node")
    heads.standby.kill()
    cluster.submit("touch ran")
    folder = cluster.folder / "node-ash"
    known = heads_known_to(cluster, "ash")
    Membership(folder, "ash", None).learn(Heads(7, tuple(known["others"]), tuple(known["active"])))
    cluster.nodes["ash"].start()
    wait_until(lambda: "term 7" in heads.active.text(), "the head to step down")
    assert not (cluster.work / "ran").exists()
    heads.active.kill()

    assert Membership(folder, "ash", None).term == 7
    trio.run(Membership(folder, "ash", token).follow_token)
    assert Membership(folder, "ash", None).term == 0


def test_a_program_and_the_heads_own_portals_carry_on_and_a_repeat_is_done_once(
    two_heads, monkeypatch
):
    heads = two_heads({"portal": "127.0.0.1:0"}, joined=False)
    cluster, key = heads.cluster, new_key(heads.cluster)
    for name, value in log_in(cluster, "laptop").items():
        monkeypatch.setenv(name, value)

    def submit():
        url = wait_until(lambda: re.search(r"The portal is at (\S+)", heads.active.text()))[1]
        assert cluster.out("portal", "link").startswith(url)
        job = {"hold": True, "task": [{"command": "true"}]}
        with http_client(url, key) as client:
            reply = client.post("/jobs", json=job, headers={"Idempotency-Key": "once"})
        return answer(reply, 201)["id"]

    with hpcnode.connect() as program:
        first = program.view().address
        heads.make_standby()
        assert [program.view().address for _ in range(2)] == [first, first]
        job = submit()
        heads.active.kill()
        heads.promote()
        assert program.view().address != first
    assert submit() == job
    assert [each["id"] for each in cluster.json("job", "list")] == [job]


def test_those_who_were_away_find_the_successor_and_then_a_head_from_a_backup(two_heads):
    heads = two_heads(nodes={"ash": 1}, joined=False)
    cluster = heads.cluster
    afar = log_in(cluster, "laptop")
    cluster.nodes["ash"].stop()
    heads.make_standby()
    cluster.out("backup", "then.tar.gz", env={"HPCNODE_SCHEDULER": heads.standby.socket})
    heads.promote()
    cluster.nodes["ash"].start()
    assert cluster.wait(cluster.submit("true", env=afar))["state"] == "Finished"
    address = next(head["address"] for head in heads.listed() if head["role"] == "standby")
    assert "it is the standby" in cluster.run("login", address, env=afar).stderr

    heads.wait_until_in_step()
    heads.promote()
    assert cluster.wait(cluster.submit("true", env=afar))["state"] == "Finished"
    heads.standby.kill()
    heads.active.kill()
    shutil.rmtree(heads.active.state_dir)
    restored = cluster.run("restore", "--state-dir", heads.active.state_dir, "then.tar.gz")
    assert "replaces both" in restored.stderr
    cluster.start_head()
    assert cluster.wait(cluster.submit("true", env=afar))["state"] == "Finished"
    assert "others" not in heads_known_to(cluster, "ash")


@pytest.mark.parametrize("dials", [True, False])
def test_a_link_with_another_site_outlives_a_frozen_head(two_heads, make_cluster, dials):
    heads = two_heads({"site_name": "ost"}, joined=False)
    ours, theirs = heads.cluster, make_cluster({"site_name": "west"})
    ours.name, theirs.name = "ost", "west"
    sites.link(*((ours, theirs) if dials else (theirs, ours)))
    heads.make_standby()
    wait_until(lambda: theirs.head.text().count("is connected") > 1, "it to be told of the standby")
    sites.wait_for_site(ours, "west")
    heads.active.process.send_signal(signal.SIGSTOP)
    heads.promote()
    sites.wait_for_site(ours, "west")
    sites.wait_for_site(theirs, "ost")
    assert "fell silent" not in theirs.head.text()
