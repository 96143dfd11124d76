"""Nodes, settings and who may do what, through the commands."""

import signal
import subprocess

import pytest

from tests.support.live import HPCNODE, PATIENCE, gate


def test_a_node_goes_from_pending_to_removed(make_cluster, cli, monkeypatch):
    cluster = make_cluster()
    monkeypatch.setenv("HPCNODE_SCHEDULER", cluster.socket)
    early = cli("job", "submit", "true")
    assert "wait" in early.stderr
    node = cluster.add_node("elm", 3, token=cli("node", "token").stdout.strip())
    cluster.wait_for_node("elm", "Pending")
    assert cli("node", "approve", "--all").stdout == "Approved node elm.\n"
    cli("job", "wait", early.stdout.strip())
    view = cli.json("node", "view", "elm")
    assert (view["state"], view["cores"], view["memory_bytes"]) == ("Ready", 3, 4 << 30)
    cli("node", "pause", "elm", "--reason", "new disk")
    assert "new disk" in cli("node", "list", "--state", "paused").stdout
    assert cli.json("node", "resume", "elm")[0]["state"] == "Ready"
    assert "Did you mean elm?" in cli("node", "view", "elms", status=1).stderr

    assert cli("cluscfg", "setparams", "TaskCancelGracePeriod=9").stdout == "grace_period=9s\n"
    cli("cluscfg", "setparams", "grace_period=soon", status=2)
    assert cli.json("cluscfg", "setparams", "grace_period=")["grace_period"] == "1s"
    cli("cluscfg", "setenv", "DATA=a=b")
    assert cli("cluscfg", "listenvs").stdout == "DATA=a=b\n"
    assert cli("job", "submit", "--wait", "printenv", "DATA").stdout == "a=b\n"
    assert "1 Ready" in cli("cluscfg", "view").stdout

    cli("node", "remove", "elm")
    assert cli.json("node", "list") == []
    assert node.process.wait(PATIENCE) != 0
    assert "removed" in node.text()


def test_only_the_owner_or_an_administrator_changes_a_job_or_reads_it(cluster, users):
    owner, other = users
    job = cluster.submit("id -un; false", user=owner)
    assert cluster.wait(job)["owner"].startswith(owner.name)
    assert cluster.out("job", "output", job) == f"{owner.name}\n"
    assert "Failed" in cluster.out("job", "view", job, user=other)
    for words in (
        *(("job", verb, job) for verb in ("output", "export", "requeue")),
        ("node", "token"),
        ("node", "pause", "ash"),
        ("cluscfg", "setenv", "A=1"),
    ):
        done = cluster.run(*words, user=other)
        assert (done.returncode, done.stdout) == (1, ""), words
        assert "administrator" in done.stderr


@pytest.mark.slow
def test_a_paused_node_starts_only_an_administrators_job_that_names_it(make_cluster, users):
    admin, plain = users
    cluster = make_cluster({"admin_group": admin.name}, nodes={"elm": 2})
    cluster.out("node", "pause", "elm", user=admin)
    waiting = cluster.submit("--asked-nodes", "elm", "true", user=plain)
    ordinary = cluster.submit("true", user=admin)
    for option in ("--asked-nodes", "--required-nodes"):
        said = cluster.out("job", "submit", "--wait", option, "elm", "id", "-un", user=admin)
        assert said == f"{admin.name}\n"
    assert {cluster.json("job", "view", job)["state"] for job in (waiting, ordinary)} == {"Queued"}
    cluster.out("node", "resume", "elm", user=admin)
    assert cluster.wait(waiting)["state"] == "Finished"


@pytest.mark.slow
def test_waiting_rides_out_a_head_restart_and_ctrl_c_leaves_the_job_running(make_cluster):
    cluster = make_cluster(nodes={"elm": 2})
    code = f"echo before; {gate(cluster.work / 'go')}; echo after"
    job = str(cluster.submit(code))

    def follower():
        process = subprocess.Popen(
            [HPCNODE, "job", "output", "--follow", job],
            env=cluster.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        assert process.stdout.readline() == b"before\n"
        return process

    with follower() as interrupted:
        interrupted.send_signal(signal.SIGINT)
        assert (interrupted.stderr.read(), interrupted.wait()) == (b"", 130)
    with follower() as patient:
        cluster.head.kill()
        (cluster.work / "go").touch()
        cluster.start_head()
        assert (patient.stdout.read(), patient.wait()) == (b"after\n", 0)


def test_approving_all_says_so_when_no_node_is_pending(cli):
    done = cli("node", "approve", "--all")
    assert (done.stdout, done.stderr[:19]) == ("", "No node is Pending.")
