"""No one user can make the head store so much that it stops."""

import json
import os
import shutil

import pytest

from hpcnode.model.errors import NotFound, Refused
from tests.faults.helpers import QUICK, faults, submit
from tests.faults.test_full_disk import move_onto
from tests.support.live import wait_until
from tests.support.needs import needs_root

MB = 1_000_000


@needs_root
@pytest.mark.parametrize("others_take", [0, pytest.param(850, marks=pytest.mark.slow)])
def test_a_sweep_that_prints_twice_the_free_space_stops_nothing(
    small_disk, make_cluster, others_take
):
    cluster = make_cluster({"params": QUICK})
    disk = move_onto(small_disk, cluster.head, cluster.folder / "head", f"{150 + others_take}m")
    with open(disk.path / "other", "wb") as other:
        os.posix_fallocate(other.fileno(), 0, (others_take << 20) + 1)
    cluster.start_head().add_node("ash", 4)

    flood = submit(cluster, f"head -c {MB - 4} /dev/zero; echo end", sweep="1-300")
    view = flood.wait(120)
    assert (view.state, faults(cluster)) == ("Finished", "")
    assert "the disk is full" not in cluster.head.text()
    assert 20 * MB < view.output_bytes < 60 * MB and "free disk space" in view.output_note
    assert cluster.out("job", "submit", "--wait", "echo", "hi") == "hi\n"
    assert len(flood.task(1).instances(1).output()) == MB
    last = cluster.run("job", "output", f"{flood.id}.1.300")
    assert last.stdout.endswith("\0end\n")
    assert "997,952 bytes" in last.stderr and "job delete" in last.stderr

    before = shutil.disk_usage(disk.path).free
    cluster.out("job", "delete", flood.id)
    assert shutil.disk_usage(disk.path).free > before + 0.9 * view.output_bytes
    assert "deleted by" in cluster.run("job", "output", flood.id).stderr


def test_output_past_the_quota_is_cut_to_its_end_and_then_to_nothing(make_cluster):
    cluster = make_cluster({"params": {"output_quota": "40K"}}, nodes={"ash": 1})
    job = submit(cluster, "head -c 19996 /dev/zero; echo end", sweep="1-9")
    assert "output_quota" in job.wait().output_note
    sizes = [len(job.task(1).instances(index).output()) for index in range(1, 10)]
    assert sizes == [20_000] * 2 + [2048] * 5 + [0] * 2
    assert len(job.warnings) == 1 and "output_quota" in job.warnings[0]

    cluster.head.stop()
    client = cluster.start_head().connect()
    late = cluster.run("job", "submit", "--wait", "seq", "1000")
    assert (late.returncode, late.stdout) == (0, "") and "3,893 bytes" in late.stderr
    assert "output_quota" in cluster.out("job", "view", job.id)

    deleted = json.loads(cluster.out("job", "delete", "--mine", "--json"))
    assert [(each["state"], each["output_bytes"]) for each in deleted] == [("Finished", 0)] * 2
    assert client.job(job.id).output() == b""
    assert len(cluster.out("job", "submit", "--wait", "seq", "1000")) == 3893


def test_jobs_and_attempts_count_against_a_quota_until_they_are_forgotten(make_cluster):
    cluster = make_cluster({"params": {**QUICK, "record_quota": "200K"}}, nodes={"ash": 2})
    client = cluster.connect()

    def draft(size):
        job = client.create_job()
        job.add_task(script="#!/bin/sh\n" + "#" * size)
        return job

    with pytest.raises(Refused, match=r"record_quota, 200 KiB.*job delete --record"):
        draft(250_000).save()
    unsubmitted = draft(150_000).save()
    with pytest.raises(Refused, match="record_quota"):
        unsubmitted.add_task(script="#!/bin/sh\n" + "#" * 100_000)
    with pytest.raises(Refused, match=r"not submitted.*job cancel"):
        unsubmitted.delete()

    sweep = submit(cluster, ["true"], sweep="1-1000000")
    wait_until(lambda: sweep.view().message == "record quota", "the sweep to wait", seconds=90)
    waited_at = sweep.view().counts["Finished"]
    assert "record_quota" in sweep.why().message

    unsubmitted.cancel()
    unsubmitted.delete(record=True)
    with pytest.raises(NotFound, match="no longer kept"):
        unsubmitted.view()
    wait_until(lambda: sweep.view().counts["Finished"] > waited_at, "the sweep to go on")
    sweep.cancel()
    sweep.delete(record=True)
    assert client.jobs() == []
    draft(180_000).save()


def test_purged_jobs_are_refunded(make_cluster):
    params = {"output_quota": "30K", "keep_ended_jobs": "1h"}
    cluster = make_cluster({"params": params}, nodes={"ash": 1})
    client = cluster.connect()
    submit(cluster, "head -c 20000 /dev/zero").wait()
    client.set_params(keep_ended_jobs="1s")
    wait_until(lambda: not client.jobs(), "the purge")
    client.set_params(keep_ended_jobs="1h")
    assert submit(cluster, "head -c 20000 /dev/zero").wait().output_bytes == 20_000


def test_deleting_a_job_takes_its_files_and_leaves_those_that_others_need(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    store = cluster.folder / "head/files"
    for name in ("own", "common"):
        (cluster.work / name).write_bytes(os.urandom(MB))
    command = f"head -c {MB} /dev/urandom > out"
    ended = cluster.submit(
        "--stage-in", "own", "--stage-in", "common", "--stage-out", "out", command
    )
    waiting = cluster.submit("--hold", "--stage-in", "common", "wc -c < common")
    cluster.wait_for_state(ended, "Finished")
    assert len(list(store.glob("*/whole"))) == 3

    cluster.out("job", "delete", ended)
    [left] = store.glob("*/whole")
    assert left.read_bytes() == (cluster.work / "common").read_bytes()
    cluster.run("job", "fetch", ended)
    assert not (cluster.work / "out").exists()
    cluster.out("job", "modify", waiting, "--release")
    cluster.wait(waiting)
    assert cluster.out("job", "output", waiting) == f"{MB}\n"


@pytest.mark.slow
@needs_root
def test_a_user_who_has_taken_every_share_leaves_room_for_another(small_disk, make_cluster, users):
    cluster = make_cluster({"params": QUICK})
    move_onto(small_disk, cluster.head, cluster.folder / "head", "60m")
    cluster.start_head().add_node("ash", 4)
    greedy, other = users

    def accepted(*words):
        """How many are, each with a file of its own."""
        for count in range(60):
            (cluster.work / "big").write_text(f"#!/bin/sh\n#{os.urandom(2 * MB).hex()}\n")
            done = cluster.run("job", "submit", "--hold", *words, user=greedy)
            if done.returncode:
                return count, done.stderr
        raise AssertionError("none was refused")

    count, refusal = accepted("--stage-in", "big", "true")
    assert count > 1 and "do not fit" in refusal
    count, refusal = accepted("--script", "big")
    assert count > 0 and "free disk space" in refusal
    flood = cluster.submit("--sweep", "1-40", f"head -c {MB} /dev/zero", user=greedy)
    assert cluster.wait(flood)["output_note"]

    (cluster.work / "in").write_bytes(os.urandom(MB))
    words = ("job", "submit", "--wait", "--stage-in", "in", "wc -c < in; seq 100000")
    assert cluster.out(*words, user=other).split()[::100_000] == [str(MB), "100000"]
    refused = cluster.run("job", "delete", flood, user=other)
    assert refused.returncode == 1 and "belongs to" in refused.stderr
    assert faults(cluster) == "" and cluster.wait(flood)["output_bytes"] > MB
