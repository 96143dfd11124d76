"""Old copies of a disk, a full disk, wrong clocks, and heads of two formats."""

import shutil
import sys
import time
from pathlib import Path

import psutil
import pytest

from tests.standby.pairs import faults, stored_rows
from tests.support.etcd import Etcd
from tests.support.live import gate, wait_until
from tests.support.needs import needs_programs, needs_root

pytestmark = pytest.mark.slow

NEXT_RELEASE = """
import runpy
from hpcnode.head.store import schema
schema.MIGRATIONS.append("CREATE TABLE later (id INTEGER)")
runpy.run_module("hpcnode", run_name="__main__")
"""


def snapshot(head):
    """As a virtual machine's would be. Returns what stops the head and puts it back."""
    copy, process = f"{head.state_dir}.snapshot", psutil.Process(head.pid)
    process.suspend()
    shutil.copytree(head.state_dir, copy, ignore=shutil.ignore_patterns(".reserve"))
    process.resume()

    def put_back():
        head.kill()
        shutil.rmtree(head.state_dir)
        shutil.copytree(copy, head.state_dir)

    return put_back


def hold_jobs(cluster, count):
    with cluster.connect() as client:
        for _ in range(count):
            job = client.create_job(hold=True)
            job.add_task("true")
            job.submit()
    return job.id


def test_a_head_on_an_old_copy_of_its_disk_does_not_overwrite_its_standby(two_heads):
    heads = two_heads()
    cluster = heads.cluster
    put_back = snapshot(heads.active)
    last = hold_jobs(cluster, 3)
    put_back()

    heads.active.start()

    wait_until(lambda: "is an old copy" in heads.active.text())
    assert "would be lost" in cluster.run("standby", "promote").stderr
    heads.promote()
    assert cluster.json("job", "view", last)["state"] == "Queued"
    heads.wait_until_in_step()

    # This copy says that it works alone, so it goes on. The other keeps what it has lost.
    heads.standby.stop()
    hold_jobs(cluster, 1)
    put_back = snapshot(heads.active)
    heads.standby.start()
    heads.wait_until_in_step()
    hold_jobs(cluster, 3)
    put_back()

    cluster.start_head()

    wait_until(lambda: "from an old copy" in heads.standby.text())
    heads.wait_until_in_step()
    assert len(list(Path(heads.standby.state_dir).glob("replaced-*.db"))) == 1


@needs_programs("etcd")
def test_etcd_keeps_old_copies_of_both_disks_from_leading(two_heads, folder):
    with Etcd(folder) as etcd:
        heads = two_heads({"failover": {"etcd": etcd.urls}})
        cluster, first = heads.cluster, heads.active
        put_backs = [snapshot(heads.standby), snapshot(first)]
        hold_jobs(cluster, 3)
        mark = wait_until(lambda: etcd.key_ending("/mark"))
        etcd.call("kv/deleterange", key=mark)  # So the next is due at once.
        wait_until(lambda: etcd.key_ending("/mark"), "a new mark")
        psutil.Process(heads.standby.pid).suspend()
        first.kill()
        for put_back in put_backs:
            put_back()

        heads.standby.start()
        wait_until(lambda: "lacks acknowledged work" in heads.standby.text())
        heads.swap()
        assert "would be lost" in cluster.run("standby", "promote").stderr
        first.start()
        wait_until(lambda: "is an old copy" in first.text())

        cluster.out("standby", "promote", "--force")
        assert hold_jobs(cluster, 1) > 3
        heads.wait_until_in_step()


def test_a_standby_whose_disk_is_full_says_so_and_follows_once_there_is_room(
    small_disk,
    two_heads,
):
    heads = two_heads(joined=False)
    cluster = heads.cluster
    disk = small_disk(Path(heads.standby.state_dir), "16m")
    heads.make_standby()
    disk.fill()

    wait_until(lambda: hold_jobs(cluster, 20) and "standby's disk is full" in faults(cluster))

    assert "standby's disk is full" in cluster.run("doctor").stdout
    there = {"HPCNODE_SCHEDULER": heads.standby.socket}
    assert "disk is full" in cluster.run("standby", "list", env=there).stderr
    assert "out of step" in cluster.run("standby", "promote", env=there).stderr
    disk.free()
    heads.wait_until_in_step()
    wait_until(lambda: stored_rows(heads.standby) == stored_rows(heads.active), "equal databases")
    assert heads.standby.text().count("Copying") == 1


def test_an_upgrade_to_a_new_format_loses_nothing(two_heads):
    heads = two_heads(nodes={"ash": 1})
    cluster, work = heads.cluster, heads.cluster.work
    job = cluster.submit(f"echo once >> runs; {gate('go')}")
    wait_until((work / "runs").exists)

    def upgrade(head):
        head.stop()
        head.argv[:1] = [sys.executable, "-c", NEXT_RELEASE]
        head.start()

    upgrade(heads.standby)
    wait_until(lambda: "Upgrade the older" in faults(cluster))
    meanwhile = hold_jobs(cluster, 1)
    upgrade(heads.active)
    heads.wait_until_in_step()
    heads.promote()

    (work / "go").touch()
    assert cluster.wait(job)["state"] == "Finished"
    assert (work / "runs").read_text() == "once\n"
    assert cluster.json("job", "view", meanwhile)["state"] == "Queued"


@needs_programs("faketime", "unshare")
@needs_root
def test_time_limits_and_durations_ignore_a_successors_wrong_clock(two_heads, folder):
    heads = two_heads(nodes={"ash": 1}, joined=False)
    cluster = heads.cluster
    (folder / "boot_id").write_text("another machine\n")
    other_boot = f'mount --bind {folder}/boot_id /proc/sys/kernel/random/boot_id; exec "$@"'
    [library] = Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1")
    wrong = [f"LD_PRELOAD={library}", "FAKETIME=+3d", "DONT_FAKE_MONOTONIC=1"]
    heads.standby.argv[:0] = ["unshare", "-m", "sh", "-ec", other_boot, "sh", "env", *wrong]
    heads.make_standby()
    began = time.monotonic()
    job = cluster.submit("--runtime", "1h", gate("go"))
    cluster.wait_for_state(job, "Running")

    for _ in range(2):
        heads.promote()
        heads.wait_until_in_step()
        assert cluster.json("job", "view", job)["state"] == "Running"

    (cluster.work / "go").touch()
    ended = cluster.wait(job)
    assert ended["state"] == "Finished"
    assert ended["usage"]["core_seconds"] < time.monotonic() - began
