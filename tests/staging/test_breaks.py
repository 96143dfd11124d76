"""Transfers when daemons die, when room runs out, and when time is up."""

import os
import random
import signal

import pytest

import hpcnode
from hpcnode.client import staging, submission
from hpcnode.client.connection import Connection
from hpcnode.model.specs import JobSpec, TaskSpec
from tests.support.live import gate, wait_until

MIB = 1 << 20
QUOTA = 24 * MIB


@pytest.fixture(scope="module")
def own_cluster(make_module_cluster):
    """Its tests restart the daemons, and leave them running."""
    params = {"file_quota": "24M", "heartbeat_interval": "0.2s"}
    return make_module_cluster({"params": params}, nodes={"ash": 4})


def make(path, size):
    path.write_bytes(data := random.Random(f"{path.name}{size}").randbytes(size))
    return data


def start(head, command, **terms):
    job = head.create_job(exclusive=False)
    job.add_task(command, **terms)
    return job.submit()


class Broken(Exception):
    pass


def counting(connection, *, break_after=None):
    """A list that grows by the bytes of each piece that the connection sends or gets."""
    moved, call = [], connection.call

    def counted(request, **options):
        if break_after and sum(moved) >= break_after:
            raise Broken
        moved.extend(len(piece.data) for piece in getattr(request, "pieces", ()))
        moved.extend(span.count for span in getattr(request, "spans", ()))
        return call(request, **options)

    connection.call = counted
    return moved


def test_a_broken_transfer_goes_on_where_it_stopped_in_both_directions(own_cluster, here):
    data = make(here / "in", 5 * MIB)
    task = TaskSpec(command="(echo; cat in) > out", stage_in=["in"], stage_out=["out"])
    spec = JobSpec(tasks=[task])
    with Connection(own_cluster.socket) as broken:
        counting(broken, break_after=3 * MIB)
        with pytest.raises(Broken):
            submission.create_job(broken, spec)
    own_cluster.head.kill()
    own_cluster.start_head()
    with Connection(own_cluster.socket) as again:
        sent = counting(again)
        job = submission.create_job(again, spec).job.id
    assert sum(sent) // MIB == 2
    own_cluster.wait_for_state(job, "Finished")

    with Connection(own_cluster.socket) as broken:
        counting(broken, break_after=2 * MIB)
        with pytest.raises(Broken):
            staging.fetch(broken, job)
    assert not (here / "out").exists()
    with Connection(own_cluster.socket) as again:
        fetched = counting(again)
        staging.fetch(again, job)
    assert sum(fetched) == 3 * MIB + 1
    assert (here / "out").read_bytes() == b"\n" + data
    assert sorted(os.listdir(here)) == ["in", "out"]

    with Connection(own_cluster.socket) as broken:
        counting(broken, break_after=2 * MIB)
        with pytest.raises(Broken):
            staging.fetch(broken, job, "torn")
    [part] = (here / "torn").iterdir()
    part.write_bytes(bytes(MIB))
    own_cluster.out("job", "fetch", job, "--to", here / "torn")
    assert (here / "torn/out").read_bytes() == b"\n" + data


@pytest.mark.slow
def test_outputs_outlive_the_death_of_both_daemons(own_cluster, here, folder):
    data, node = make(here / "in", MIB), own_cluster.nodes["ash"]
    command = f"echo up; {gate(folder / 'go')}; cat in in > out; echo x >> {folder}/runs; exit 4"
    with own_cluster.connect() as head:
        job = start(head, command, stage_in="in", stage_out="out")
        wait_until(job.output)
        node.kill()
        own_cluster.head.kill()
        (folder / "go").touch()
        wait_until((folder / "runs").exists)
        node.start()
        wait_until(lambda: "A transfer of files waits" in node.text(), "the node to try")
        node.kill()
        node.start()
        own_cluster.start_head()
        wait_until(lambda: job.view().state == "Failed")
        own_cluster.head.kill()
        own_cluster.start_head()
        assert job.wait().exit_code == 4
    assert (here / "out").read_bytes() == data * 2
    assert (folder / "runs").read_text() == "x\n"


def test_an_input_that_a_sweep_shares_crosses_to_the_node_once(own_cluster, here):
    make(here / "shared", 4 * MIB)

    def bytes_read():
        with open(f"/proc/{own_cluster.head.pid}/io") as counters:
            return int(counters.readline().split()[1])

    with own_cluster.connect() as head:
        job = head.create_job(hold=True)
        job.add_task("cksum < shared; : > shared", stage_in="shared", sweep="1-12")
        job.submit()
        before = bytes_read()
        job.modify(hold=False)
        assert job.wait().state == "Finished"
        assert (bytes_read() - before) // (4 * MIB) == 1
        sums = job.output().splitlines()
    assert len(sums) == 12 and len(set(sums)) == 1 and sums[0].endswith(b" %d" % (4 * MIB))


def test_the_quota_counts_what_is_still_needed_and_no_more(own_cluster, here):
    make(here / "large", QUOTA * 2 // 3)
    with own_cluster.connect() as head:
        unfetched = start(head, f"head -c {QUOTA // 2} /dev/urandom > out", stage_out="out")
        wait_until(lambda: unfetched.view().state == "Finished")
        with pytest.raises(hpcnode.Refused, match=r"file_quota of \w+, 24M.*job fetch"):
            start(head, "true", stage_in="large")
        unfetched.fetch()
        assert (here / "out").stat().st_size == QUOTA // 2

        command = "(cat large; echo) > out; echo why > log"
        view = start(head, command, stage_in="large", stage_out=["out", "log"]).wait()
        assert (view.state, view.cause) == ("Failed", "transfer") and "file_quota" in view.message
        assert (here / "log").read_text() == "why\n"
        assert (here / "out").stat().st_size == QUOTA // 2
        make(here / "next", QUOTA * 2 // 3)
        assert start(head, "test -s next", stage_in="next").wait().state == "Finished"


@pytest.mark.slow
def test_files_are_purged_with_their_job_but_not_while_they_are_needed(make_cluster, here):
    cluster = make_cluster({"params": {"keep_ended_jobs": "1s"}}, nodes={"ash": 2})
    store = cluster.folder / "head/files"
    data = make(here / "in", MIB)
    make(here / "spent", MIB + 1)

    def sizes():
        return sorted(path.stat().st_size for path in store.glob("*/whole"))

    with cluster.connect() as head:
        held = head.create_job(hold=True)
        held.add_task("cp in back", stage_in="in", stage_out="back")
        held.submit()
        unfetched = start(head, "cat spent spent > out", stage_in="spent", stage_out="out")
        later = start(head, "true")
        wait_until(lambda: cluster.run("job", "view", later.id).returncode, "the purge of jobs")
        wait_until(lambda: sizes() == [MIB, 2 * MIB + 2], "the purge of files")
        assert unfetched.fetch() == [f"{here}/out"]
        held.modify(hold=False)
        held.wait()
        assert (here / "back").read_bytes() == data
        wait_until(lambda: cluster.run("job", "view", unfetched.id).returncode)
        wait_until(lambda: sizes() == [])


@pytest.mark.slow
def test_outputs_of_an_attempt_that_was_given_up_do_not_count(make_cluster, here, folder):
    params = {"heartbeat_interval": "0.2s", "node_lost_after": "1s"}
    cluster = make_cluster({"params": params}, nodes={"ash": 1})
    ash = cluster.nodes["ash"]
    command = f"echo up; {gate(folder / 'go')}; echo $HPCNODE_NODE > out"
    with cluster.connect() as head:
        job = start(head, command, stage_out="out")
        wait_until(job.output)
        os.kill(ash.pid, signal.SIGSTOP)
        (folder / "go").touch()
        cluster.add_node("birch", 1)
        wait_until(lambda: job.view().state == "Finished")
        os.kill(ash.pid, signal.SIGCONT)
        wait_until(lambda: not list(cluster.folder.glob("scratch-ash/staged-*/*/out")))
        job.wait()
    assert (here / "out").read_text() == "birch\n"


def test_a_start_removes_the_files_that_no_commit_names(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    make(cluster.work / "in", MIB)
    held = cluster.submit("--hold", "--stage-in", "in", "test -s in")
    cluster.head.kill()
    # As if it had died between the commit that dropped this one and the unlinking.
    (orphan := cluster.folder / "head/files" / ("0" * 40)).mkdir()
    (orphan / "whole").write_bytes(b"dropped")
    cluster.start_head().out("job", "modify", held, "--release")
    assert not orphan.exists() and cluster.wait(held)["state"] == "Finished"
