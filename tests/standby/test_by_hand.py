"""Two real heads without etcd."""

import os
import signal
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest
import tomli_w

from hpcnode.client.connection import Connection
from hpcnode.model.errors import Unreachable
from hpcnode.model.settings import places
from hpcnode.protocol.requests import ViewCluster
from tests.standby.pairs import faults, roles, stored_rows
from tests.support.live import gate, wait_until
from tests.support.needs import needs_root

pytestmark = pytest.mark.slow


def test_all_that_was_acknowledged_outlives_the_head_which_comes_back_as_the_standby(two_heads):
    heads = two_heads(nodes={"ash": 2}, joined=False)
    cluster, work = heads.cluster, heads.cluster.work
    for name in ("early", "late"):
        (work / name).write_bytes(os.urandom(2_500_000))
    early = cluster.submit("--hold", "--stage-in", "early", "cksum early")
    heads.make_standby()
    late = cluster.submit("--hold", "--stage-in", "late", "cksum late")
    done = cluster.submit("--sweep", "1-50", "echo kept")
    cluster.wait(done)
    running = cluster.submit(f"echo ran >> {work}/runs; {gate(work / 'go')}")
    wait_until((work / "runs").exists)

    heads.active.kill()
    heads.promote()
    (work / "go").touch()

    assert cluster.wait(running)["state"] == "Finished"
    assert (work / "runs").read_text() == "ran\n"
    assert cluster.out("job", "output", done).count("kept") == 50
    for job in (early, late):
        cluster.out("job", "modify", "--release", job)
        assert cluster.wait(job)["state"] == "Finished"
        assert " 2500000 " in cluster.out("job", "output", job)
    audit = cluster.out("audit")
    assert "standby join" in audit
    assert "standby promote" in audit
    heads.standby.start()
    heads.wait_until_in_step()
    wait_until(lambda: stored_rows(heads.standby) == stored_rows(heads.active), "equal databases")


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_standby_that_was_left_behind_is_promoted_only_by_force(two_heads, how):
    heads = two_heads(nodes={"ash": 2} if how == signal.SIGSTOP else {})  # as a witness
    cluster = heads.cluster
    kept = cluster.submit("--hold", "true")
    heads.standby.process.send_signal(how)
    lost = cluster.submit("--hold", "true")
    assert roles(heads) == [("active", True), ("standby", False)]
    wait_until(lambda: "works alone" in faults(cluster))
    heads.active.kill()
    if how == signal.SIGKILL:
        heads.standby.process.wait()
        heads.standby.start()
    heads.standby.process.send_signal(signal.SIGCONT)
    heads.swap()

    refusal = cluster.run("standby", "promote")

    assert refusal.returncode != 0
    assert "would be lost: jobs after number" in refusal.stderr
    cluster.out("standby", "promote", "--force")
    assert cluster.json("job", "view", kept)["state"] == "Queued"
    assert cluster.submit("true") > lost
    heads.standby.start()
    heads.wait_until_in_step()
    assert len(list(Path(heads.standby.state_dir).glob("replaced-*.db"))) == 1


def test_a_restarted_head_resumes_only_once_it_has_heard_that_it_was_not_replaced(
    two_heads, monkeypatch
):
    heads = two_heads()
    cluster = heads.cluster
    heads.active.kill()
    heads.standby.kill()
    heads.active.start()
    wait_until(lambda: "Standing by" in heads.active.text())
    assert "would be lost" in cluster.run("standby", "promote").stderr
    monkeypatch.setattr("hpcnode.client.connection._DOWN_SECONDS", -1)
    with Connection(cluster.socket) as connection, pytest.raises(Unreachable, match="promote"):
        connection.call(ViewCluster())

    heads.standby.start()

    heads.wait_until_in_step()
    wait_until(lambda: roles(heads) == [("active", True), ("standby", True)])


@needs_root
def test_users_reach_the_head_through_the_standby_and_so_do_its_file_and_new_keys(two_heads, users):
    heads = two_heads()
    cluster, there = (
        heads.cluster,
        {"user": users[0], "env": {"HPCNODE_SCHEDULER": heads.standby.socket}},
    )
    job = cluster.submit("--hold", "true", **there)
    assert cluster.json("job", "view", job)["owner"] == users[0].name
    for verb in ("token", "promote", "remove"):
        assert "administrators only" in cluster.run("standby", verb, **there).stderr

    cluster.config_file.write_text(tomli_w.dumps({**cluster.config, "licenses": {"matlab": 2}}))
    heads.standby.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "differs in licenses" in faults(cluster))
    heads.active.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "differs" not in faults(cluster))

    heads.standby.stop()
    fingerprint = cluster.json("authority", "rotate")["fingerprint"]
    heads.standby.start()
    heads.wait_until_in_step()
    cluster.out("authority", "retire")
    heads.promote()

    assert cluster.json("authority", "view")["fingerprint"] == fingerprint
    heads.wait_until_in_step()


def test_a_token_makes_one_standby_and_spares_another_cluster(two_heads, make_cluster):
    heads, other = two_heads(), make_cluster()
    cluster = heads.cluster
    other.head.stop()

    def refusal(token, folder):
        options = ["--state-dir", folder, "--socket", f"{folder}.sock", "--listen", "127.0.0.1:0"]
        done = cluster.run("head", "--standby", token, *options)
        assert done.returncode != 0
        return done.stderr

    third, token = cluster.folder / "third", cluster.out("standby", "token").strip()
    assert "does not know this token" in refusal(heads.standby.argv[-1], third)
    assert "not a standby token" in refusal(cluster.out("node", "token").strip(), third)
    assert "token" in refusal(token[:-9], third)
    assert "has a standby already" in refusal(token, third)
    assert "holds another cluster" in refusal(token, other.folder / "head")
    heads.standby.kill()
    heads.make_standby()


def test_a_service_joins_as_it_is_installed_and_runs_a_node_while_it_stands_by(
    two_heads, free_tcp_port
):
    heads = two_heads(joined=False)
    cluster, root = heads.cluster, heads.cluster.folder / "root"
    file = root / places.default_config_file("head").lstrip("/")
    file.parent.mkdir(parents=True)
    file.write_text(f'listen = "127.0.0.1:{free_tcp_port}"\nstate_dir = "/state"\n')
    token = cluster.out("standby", "token").strip()
    config_home = {"XDG_CONFIG_HOME": os.path.dirname(places.user_config_dir())}

    cluster.out("service", "install", "head", "--root", root, "--standby", token, env=config_home)
    argv = heads.standby.argv
    argv[argv.index("--state-dir") + 1] = str(root / "state")
    argv.append("--compute")
    heads.standby.start()

    heads.wait_until_in_step()
    assert cluster.wait(cluster.submit("true"))["state"] == "Finished"
    heads.promote()
    assert cluster.wait(cluster.submit("true"))["state"] == "Finished"


def test_it_catches_up_during_a_sweep_and_follows_large_commits_and_deletions(
    two_heads, free_tcp_port
):
    heads = two_heads({"metrics": f"127.0.0.1:{free_tcp_port}"}, nodes={"ash": 2}, joined=False)
    cluster, work = heads.cluster, heads.cluster.work
    sweep = cluster.submit("--shared", "--cores", "1", "--sweep", "1-1000000", "echo {index}")
    heads.make_standby()
    cluster.out("job", "cancel", sweep)
    (work / "data").write_bytes(os.urandom(300_000))
    (work / "items").write_text("".join(f"{os.urandom(50).hex()}\n" for _ in range(30_000)))
    large = cluster.submit("--hold", "--stage-in", "data", "--each-line", "items", "echo {item}")
    files = Path(heads.standby.state_dir, "files")
    assert len(list(files.glob("*/whole"))) == 1

    cluster.out("job", "cancel", large)
    cluster.wait(sweep)
    cluster.out("job", "delete", sweep, large)

    wait_until(lambda: not list(files.iterdir()), "the standby to delete the file")
    wait_until(lambda: stored_rows(heads.standby) == stored_rows(heads.active), "equal databases")
    with closing(HTTPConnection("127.0.0.1", free_tcp_port)) as metrics:
        metrics.request("GET", "/metrics")
        page = metrics.getresponse().read()
        assert b"hpcnode_standby_in_step 1.0" in page and b"\nhpcnode_term " in page
