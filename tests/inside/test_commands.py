"""`run --job`, `shell --job` and `ssh job-7`."""

import os
import subprocess

import pytest

from tests.support.live import PATIENCE, gate
from tests.support.needs import needs_programs

pytestmark = pytest.mark.slow
WHERE = 'echo "$HPCNODE_JOB_ID $HPCNODE_NODE $ODD"; cat /proc/self/cgroup'
ODD = 'it\'s "$odd"\n`line` \\'


def test_a_command_runs_beside_the_task_and_ends_with_it(cluster, running, start, folder):
    command = [f"({WHERE}) > {folder}/own; {gate('never')}"]
    job = running("--nodes", 2, "--env", "ODD=odd", command=command)
    assert cluster.out("run", "--job", job, WHERE) == (folder / "own").read_text()
    for node in ("ash", "birch"):
        assert cluster.out("run", "--job", job, "--node", node, "echo $HPCNODE_NODE") == f"{node}\n"
    done = cluster.run("shell", "--job", f"{job}.1", "--env", "A=b", input="echo $A; exit 3\n")
    assert (done.returncode, done.stdout) == (3, "b\n")

    guest = start("run", "--job", job, "echo here; sleep 600")
    assert guest.stdout.readline() == "here\n"
    cluster.out("job", "cancel", job)
    assert guest.wait(PATIENCE) == 143
    cluster.wait(job)
    assert "has ended" in cluster.run("run", "--job", job, "true").stderr


def test_one_instance_of_a_grid_is_entered_by_its_index(cluster, running):
    job = running("--grid", "lr=0.10,007")
    for index, value in ((1, "0.10\n"), (2, "007\n")):
        assert cluster.out("run", "--job", f"{job}.1.{index}", "echo $HPCNODE_PARAM_lr") == value
    assert f"Name one, such as {job}.1." in cluster.run("run", "--job", job, "true").stderr


def test_an_instance_that_waits_its_turn_is_said_to(cluster, running, start):
    job = running("--sweep", "1-2", "--max-parallel", 1)
    cluster.wait_for_state(job, "Running")
    guest = start("run", "--job", f"{job}.1.2", "echo in")
    assert f"{job}.1.2 is not running yet" in guest.stderr.readline()
    cluster.out("task", "cancel", f"{job}.1.1")
    assert guest.stdout.readline() == "in\n"


def test_what_cannot_be_done_is_refused_with_its_cause(cluster, running):
    job, empty = running(), cluster.submit("--shared", "--run-until-canceled")
    for words, cause in (
        (("run", "--job", job, "--cores", 2, "true"), "--cores cannot go with --job"),
        (("run", "--job", job, "--node", "elm", "true"), "not one of the task's nodes"),
        (("run", "--job", empty, "true"), "no task running"),
        (("run", "--node", "ash", "true"), "--node needs --job"),
        (("run", "--x11", "true"), "DISPLAY is not set"),
        (("forward", job, "example.org:80"), "is not a port"),
    ):
        done = cluster.run(*words)
        assert done.returncode and cause in done.stderr
    cluster.out("job", "cancel", empty)
    cluster.wait(empty)


@needs_programs("ssh", "scp", "rsync", "/usr/sbin/sshd")
def test_openssh_enters_the_owners_job(cluster, running, users):
    owner, other = users

    def call(*argv, user=owner):
        options = {"env": cluster.env | user.env, "cwd": user.home, **user.popen}
        return subprocess.run(argv, capture_output=True, text=True, input="", **options)

    def out(*argv):
        done = call(*argv)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    job = running(user=owner, env={"ODD": ODD})
    out("sh", "-c", "mkdir -pm 700 .ssh; printf 'Host own\\n Port 7\\n' > .ssh/config")
    for user in (owner, owner, other):
        cluster.out("ssh-config", user=user)
    assert out("grep", "-c", "Include", ".ssh/config") == "1\n"
    assert "port 7\n" in out("ssh", "-GT", "own")

    host = f"job-{job}"
    inside = out("ssh", host, WHERE)
    assert ODD in inside and inside == cluster.out("run", "--job", job, WHERE, user=owner)
    assert "PRIVATE KEY" not in out("ssh", host, "env")
    assert call("ssh", host, "exit 7").returncode == 7
    with open(f"{owner.home}/data", "wb") as file:
        file.write(os.urandom(3 << 20))
    out("scp", "data", f"{host}:there")
    out("rsync", f"{host}:there", "back")
    out("cmp", "data", "back")

    assert "belongs to" in call("ssh", host, "true", user=other).stderr
    for words in (("run", "--job", job, "true"), ("shell", "--job", job), ("forward", job, 6006)):
        done = cluster.run(*words, user=other)
        assert done.returncode and "Only its owner may enter it." in done.stderr
    for words in (("run", "--job", job, "true"), ("forward", job, 6006)):
        assert f"Only {owner.name} may" in cluster.run(*words).stderr  # not even root


@needs_programs("ssh", "/usr/sbin/sshd", "unshare")
def test_ssh_gives_a_terminal(make_cluster, users):
    """The node has terminals of the group tty, as distributions mount them and sshd needs."""
    cluster, owner = make_cluster(), users[0]
    mount = "mount -t devpts -o newinstance,gid=5,mode=620,ptmxmode=666 devpts /dev/pts"
    cluster.add_node("ash", prefix=("unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "-"))
    job = cluster.submit(gate("never"), user=owner)
    (cluster.folder / "settings").write_text(cluster.out("ssh-config", "--print", user=owner))
    argv = ["ssh", "-F", cluster.folder / "settings", "-qtt", f"job-{job}"]
    said = subprocess.check_output(argv, input=b"tty; exit\n", env=owner.env, **owner.popen)
    assert b"/dev/pts/" in said
