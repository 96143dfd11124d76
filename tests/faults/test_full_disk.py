import os
import shutil
import signal

import psutil
import pytest

from hpcnode.model.errors import Refused
from tests.faults.helpers import QUICK, faults, node, release, runs, start_gated, submit
from tests.support.live import is_alive, wait_until
from tests.support.needs import needs_root

pytestmark = needs_root


def move_onto(small_disk, daemon, folder, size="4m"):
    daemon.stop()
    folder.rename(aside := folder.with_name("aside"))
    disk = small_disk(folder, size)
    shutil.copytree(aside, folder, dirs_exist_ok=True)
    return disk


def fill_beside_reserve(disk, daemon):
    """Not in the moment that the head has released its reserve, or the filler would get that."""
    head = psutil.Process(daemon.process.pid)

    def try_to_fill():
        head.suspend()
        try:
            wait_until(lambda: head.status() == psutil.STATUS_STOPPED)
            if not (disk.path / ".reserve").stat().st_size:
                return False
            disk.fill()
            return shutil.disk_usage(disk.path).free == 0
        finally:
            head.resume()

    wait_until(try_to_fill, "the disk to fill")


def submit_until_refused(cluster):
    """The log's last page may have room for a few more."""
    accepted = []
    with pytest.raises(Refused, match=r"the disk is full.*Make room"):  # noqa: PT012
        for _ in range(2000):
            accepted.append(submit(cluster, "echo ran >> late.runs"))
    return accepted


@pytest.mark.parametrize(
    "restart",
    [None, *(pytest.param(s, marks=pytest.mark.slow) for s in (signal.SIGTERM, signal.SIGKILL))],
    ids=["running", "stopped", "killed"],
)
def test_a_head_with_a_full_disk_refuses_work_loses_none_and_resumes(
    small_disk, make_cluster, restart
):
    cluster = make_cluster({"params": QUICK})
    disk = move_onto(small_disk, cluster.head, cluster.folder / "head")
    cluster.start_head().add_node("ash", 4)
    ends_meanwhile = start_gated(cluster, "first", "echo kept; touch first.done; exit 7")
    goes_on = start_gated(cluster, "second")

    disk.fill()
    accepted = submit_until_refused(cluster)
    release(cluster, "first")
    wait_until((cluster.work / "first.done").exists)
    if restart:
        cluster.head.stop(restart)
        disk.fill()
        cluster.start_head()
        accepted += submit_until_refused(cluster)
    assert "the disk is full" in cluster.out("cluscfg", "view")
    assert goes_on.view().state == "Running"
    backup = cluster.run("backup", "copy.tar.gz")
    assert (backup.returncode, "free room" in backup.stderr) == (1, True)

    disk.free()
    wait_until(lambda: not faults(cluster), "the fault to clear")
    assert submit(cluster, "true").wait().state == "Finished"
    assert (ends_meanwhile.wait().exit_code, ends_meanwhile.output()) == (7, b"kept\n")
    release(cluster, "second")
    assert {job.wait().state for job in (goes_on, *accepted)} == {"Finished"}
    assert [runs(cluster, name) for name in ("first", "second", "late")] == [1, 1, len(accepted)]
    assert len(cluster.connect().jobs()) == len(accepted) + 3


@pytest.mark.parametrize(
    "restart", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["running", "killed"]
)
def test_cancels_and_deletions_work_on_a_disk_with_no_free_byte(small_disk, make_cluster, restart):
    cluster = make_cluster({"params": QUICK})
    disk = move_onto(small_disk, cluster.head, cluster.folder / "head", "200m")
    cluster.start_head().add_node("ash", 4)
    # It has more to delete than the reserve holds.
    large = submit(cluster, "head -c 1M /dev/urandom", sweep="1-30")
    assert large.wait().output_bytes == 30 << 20
    (cluster.work / "in").mkdir()
    for number in range(200):
        (cluster.work / f"in/{number}").write_bytes(os.urandom(100_000))
    staged = cluster.submit("--hold", "--stage-in", "in", "true")
    running = submit(cluster, "echo $$ > pid.new; mv pid.new pid; exec sleep 1000")
    ends_meanwhile = start_gated(cluster, "first", "echo kept; touch first.done")
    wait_until((cluster.work / "pid").exists)

    def fill():
        fill_beside_reserve(disk, cluster.head)
        submit_until_refused(cluster)
        fill_beside_reserve(disk, cluster.head)  # Again, with whatever the head has given back.

    if restart:
        cluster.head.kill()
        disk.fill()
        cluster.start_head()
    fill()
    release(cluster, "first")
    wait_until((cluster.work / "first.done").exists)
    cluster.out("job", "cancel", running.id)
    assert running.wait(60).state == "Cancelled"
    assert not is_alive(int((cluster.work / "pid").read_text()))
    fill()
    cluster.out("job", "cancel", staged)
    fill()
    cluster.out("job", "delete", "--record", staged)
    assert shutil.disk_usage(disk.path).free > 15 << 20
    assert (ends_meanwhile.wait(60).state, ends_meanwhile.output()) == ("Finished", b"kept\n")

    fill()
    cluster.out("job", "delete", large.id)
    assert shutil.disk_usage(disk.path).free > 25 << 20
    wait_until(lambda: not faults(cluster), "the fault to clear")
    assert cluster.out("job", "submit", "--wait", "echo", "hi") == "hi\n"
    cluster.head.kill()
    client = cluster.start_head().connect()
    assert (client.job(running.id).view().state, client.job(large.id).output()) == (
        "Cancelled",
        b"",
    )


@pytest.mark.slow
def test_a_first_start_on_a_full_disk_says_so_and_spoils_nothing(small_disk, make_cluster):
    cluster = make_cluster()
    cluster.head.stop()
    shutil.rmtree(cluster.folder / "head")
    disk = small_disk(cluster.folder / "head")
    disk.fill()
    assert cluster.head.start().process.wait(60) == 1
    assert "free space" in cluster.head.text().splitlines()[-1]
    disk.free()
    assert cluster.start_head().connect().jobs() == []


@pytest.mark.parametrize("restart", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_node_with_a_full_spool_takes_no_work_loses_none_and_resumes(
    small_disk, make_cluster, restart
):
    cluster = make_cluster({"params": {**QUICK, "task_retry_count": 0}}, nodes={"ash": 4})
    ash = cluster.nodes["ash"]
    disk = move_onto(small_disk, ash, cluster.folder / "node-ash")
    ash.start()
    running = start_gated(cluster, "first", "head -c 100000 /dev/zero; exit 7", rerunnable=False)

    disk.fill()
    if restart:
        ash.kill()
        disk.fill()
        ash.start()
    waiting = submit(cluster, "echo ran >> second.runs", rerunnable=False)
    wait_until(lambda: "No space left on device" in faults(cluster), "the fault to show")
    assert "spool" in node(cluster, "ash").message
    release(cluster, "first")
    assert (running.wait().exit_code, len(running.output())) == (7, 100_000)
    assert runs(cluster, "second") == 0

    disk.free()
    assert waiting.wait().state == "Finished"
    assert (runs(cluster, "first"), runs(cluster, "second"), faults(cluster)) == (1, 1, "")


@pytest.mark.slow
def test_a_node_whose_scratch_has_no_room_waits_for_some(small_disk, make_cluster):
    cluster = make_cluster({"params": {**QUICK, "task_retry_count": 0}})
    disk = small_disk(cluster.folder / "scratch-ash")
    cluster.add_node("ash")
    disk.fill()
    job = submit(cluster, None, script="#!/bin/sh\necho ran >> script.runs\n")
    wait_until(lambda: faults(cluster) or job.view().state.has_ended)
    assert "scratch folder" in faults(cluster), job.view().message
    disk.free()
    assert (job.wait().state, runs(cluster, "script")) == ("Finished", 1)
