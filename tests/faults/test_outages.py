"""Lost replies, broken nodes, hung mounts and the purge."""

import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from hpcnode.client.connection import Connection
from hpcnode.model.errors import NotFound
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.protocol import requests
from tests.chaos.proxy import Proxy
from tests.faults.helpers import QUICK, faults, node, release, runs, start_gated, submit
from tests.support.live import HPCNODE, wait_until
from tests.support.needs import needs_root

SUBMISSION = requests.CreateJob(JobSpec(tasks=[TaskSpec(command="true")]), Origin())


def test_a_submission_repeated_to_a_paused_head_makes_one_job(make_cluster):
    cluster, tries = make_cluster(), []
    connection = Connection(cluster.socket, reply_seconds=0.2)
    open_channel = connection.open_channel
    connection.open_channel = lambda seconds: tries.append(1) or open_channel(seconds)
    cluster.head.process.send_signal(signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(connection.call, SUBMISSION, patience=60)
        try:
            wait_until(lambda: len(tries) >= 3, "the client to repeat itself")
        finally:
            cluster.head.process.send_signal(signal.SIGCONT)
    assert [job.id for job in cluster.connect().jobs()] == [answer.result().job.id] == [1]


def test_a_reply_lost_in_a_crash_is_given_again_after_the_restart(make_cluster):
    cluster = make_cluster()
    with closing(Proxy(cluster.socket, str(cluster.folder / "door"))) as door:
        door.replies_flow.clear()
        with ThreadPoolExecutor() as pool:
            answer = pool.submit(Connection(door.address).call, SUBMISSION, patience=60)
            wait_until(cluster.connect().jobs, "the job to be stored")
            cluster.head.kill()
            door.cut()
            door.heal()
            cluster.start_head()
    assert [job.id for job in cluster.connect().jobs()] == [answer.result().job.id] == [1]


@pytest.mark.slow
def test_commands_wait_out_a_restart_of_the_head(make_cluster):
    cluster = make_cluster(nodes={"ash": 2})
    argv = [HPCNODE, "job", "submit", "--wait", "echo ran > a.runs; cat fifo"]
    os.mkfifo(cluster.work / "fifo")
    with subprocess.Popen(argv, env=cluster.env, cwd=cluster.work, stdout=subprocess.PIPE) as waits:
        wait_until(lambda: runs(cluster, "a"))
        cluster.head.kill()
        (cluster.work / "fifo").write_text("all of it\n")
        cluster.start_head()
        assert (waits.stdout.read(), waits.wait()) == (b"all of it\n", 0)


def in_own_mounts(command):
    return ["unshare", "--mount", "sh", "-c", f'{command} && exec "$@"', "sh"]


@pytest.fixture(scope="module")
def one_lacks_data(make_module_cluster):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    cluster = make_module_cluster({"params": {"task_retry_count": 0}}, nodes={"birch": 2})
    (cluster.folder / "data/set").mkdir(parents=True)
    hide = in_own_mounts(f"mount -t tmpfs tmpfs {cluster.folder}/data")
    cluster.add_node("ash", 2, memory="8G", prefix=hide)  # the larger node is tried first
    return cluster


def submit_in_data(cluster, name, *options, user=None):
    data, line = cluster.folder / "data/set", f"echo $HPCNODE_NODE >> {cluster.work}/{name}.runs"
    return cluster.wait(cluster.submit("--workdir", data, *options, line, user=user))


def test_a_node_where_tasks_cannot_start_is_paused_and_they_run_elsewhere(one_lacks_data):
    cluster = one_lacks_data
    job = submit_in_data(cluster, "moved", "--sweep", "1-12", "--no-rerunnable")
    assert job["state"] == "Finished"
    assert (cluster.work / "moved.runs").read_text() == "birch\n" * 12
    for number in range(3):
        assert submit_in_data(cluster, f"single{number}")["state"] == "Finished"
    assert node(cluster, "ash").state == "Paused"
    assert "data/set' does not exist on ash" in faults(cluster)
    cluster.connect().resume_nodes("ash")
    assert submit(cluster, "true").wait().nodes == ["ash"]


def test_broken_jobs_pause_no_node(one_lacks_data):
    cluster = one_lacks_data
    jobs = [submit(cluster, ["no-such-program"], sweep="1-30") for _ in range(2)]
    jobs += [submit(cluster, "true", workdir="/no/such/folder") for _ in range(6)]
    jobs.append(submit(cluster, "exit 1", sweep="1-30"))
    assert {job.wait().state for job in jobs} == {"Failed"}
    assert not faults(cluster)


@pytest.mark.slow
def test_one_users_word_pauses_no_node_but_that_of_two_does(one_lacks_data, users):
    cluster = one_lacks_data
    for number in range(4):
        assert submit_in_data(cluster, f"one{number}", user=users[0])["state"] == "Finished"
    assert node(cluster, "ash").state == "Ready"
    assert submit_in_data(cluster, "two", user=users[1])["state"] == "Finished"
    assert node(cluster, "ash").state == "Paused"
    cluster.connect().resume_nodes("ash")


class HungMount:
    """A FUSE mount whose server never answers."""

    def __init__(self, path):
        self._path = path
        path.mkdir()
        self._device = open("/dev/fuse", "r+b", buffering=0)  # noqa: SIM115
        options = f"fd={self._device.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
        mount = ["mount", "-i", "-t", "fuse", "-o", options, "hung", str(path)]
        subprocess.run(mount, pass_fds=[self._device.fileno()], check=True)

    def __str__(self):
        return str(self._path)

    def give_up(self):
        self._device.close()

    def close(self):
        self.give_up()
        subprocess.run(["umount", "--lazy", "--no-canonicalize", str(self)], check=True)


@pytest.fixture
def hang(folder):
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs /dev/fuse")
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(closing(HungMount(folder / name)))


@needs_root
@pytest.mark.slow
def test_a_hung_mount_stalls_only_the_tasks_that_touch_it(make_cluster, hang):
    cluster = make_cluster({"params": QUICK}, nodes={"ash": 10})
    os.mkfifo(fifo := cluster.work / "fifo")
    # Of those that wait for one name, the kernel lets only the first be killed.
    shared = hang("shared")
    beyond_killing = submit(cluster, "true", workdir=f"{shared}/in", sweep="1-2")
    stalled = [
        submit(cluster, "true", workdir=f"{hang('a')}/in"),
        submit(cluster, "true", stdout=f"{hang('b')}/out"),
        submit(cluster, [f"{hang('c')}/program"]),
        submit(cluster, ["cat", f"{hang('d')}/data"]),
        submit(cluster, "cat", stdin=str(fifo)),
    ]
    limited = submit(cluster, "true", workdir=f"{hang('e')}/in", runtime="1s")
    assert submit(cluster, "true", sweep="1-50").wait().state == "Finished"
    cluster.nodes["ash"].kill()
    cluster.nodes["ash"].start()
    assert submit(cluster, "true", sweep="1-50").wait().state == "Finished"
    assert limited.wait(30).cause == "time_limit"
    assert [job.view().state for job in stalled] == ["Running"] * 5
    for job in stalled:
        job.cancel()
    assert {job.wait(30).state for job in stalled} == {"Cancelled"}
    shared.give_up()
    assert "cannot be used on ash" in beyond_killing.wait(30).message
    assert (node(cluster, "ash").state, node(cluster, "ash").cores_used) == ("Ready", 0)


@pytest.mark.slow
def test_ended_jobs_are_purged_and_their_usage_and_numbers_are_not(make_cluster):
    cluster = make_cluster({"params": {"keep_ended_jobs": "1s"}}, nodes={"ash": 2})
    running = start_gated(cluster, "stays")
    ended = submit(cluster, "echo $WORD", sweep="1-20", env={"WORD": "forgettable"})
    client = cluster.connect()
    wait_until(lambda: [job.id for job in client.jobs()] == [running.id], "the purge")
    with pytest.raises(NotFound, match="no longer kept"):
        ended.view()
    with closing(sqlite3.connect(cluster.folder / "head/head.db")) as database:
        counts = [
            database.execute(f"SELECT count(*) FROM {table} WHERE job=?", [ended.id]).fetchone()[0]
            for table in ("tasks", "progress", "attempts", "outputs", "charges")
        ]
    assert counts[:4] == [0] * 4 and counts[4]
    cluster.head.kill()
    assert submit(cluster.start_head(), "true").id == ended.id + 1
    assert running.view().state == "Running"
    release(cluster, "stays")
