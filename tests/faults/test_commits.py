"""All that the head stores is in its numbered commits, so another can follow them."""

import os
import shutil
import sys
from pathlib import Path
from typing import get_args

import pytest
import trio
from msgspec import msgpack

from hpcnode.head.state.commit import Commit, ReplyRow
from hpcnode.head.state.deletions import JobDetails, JobOutput, OldReplies, UnusedOrigins
from hpcnode.head.state.file_changes import FileChange
from hpcnode.head.store import deletions, writes
from hpcnode.head.store.database import open_database
from hpcnode.protocol.requests import ReadEvents
from tests.faults.helpers import submit
from tests.faults.test_database import open_and_read
from tests.faults.test_format_2 import dump
from tests.support.live import wait_until
from tests.support.memory_database import MemoryDatabase
from tests.support.needs import needs_root

RECORDING_HEAD = str(Path(__file__).with_name("recording_head.py"))


def commits_in(folder):
    paths = sorted(folder.glob("*.commit"), key=lambda path: int(path.stem))
    return [msgpack.decode(path.read_bytes(), type=Commit) for path in paths]


async def follow(commits, path):
    async with open_database(path) as database:
        for commit in commits:
            await writes.commit(database, commit)


def use_everything(cluster):
    """Returns a job that is left held, with staged files."""
    for name, size in (("small", 10_000), ("large", 300_000), ("own", 400_000)):
        (cluster.work / name).write_bytes(os.urandom(size))
    inputs = ("--stage-in", "small", "--stage-in", "large")
    held = cluster.submit("--hold", "--secret", "K", *inputs, "cat * | wc -c", env={"K": "k"})
    staged = cluster.submit("--stage-in", "own", "--stage-out", "out", "cp own out; echo hi")
    cluster.wait(staged)
    cluster.out("job", "fetch", staged)
    cluster.out("job", "delete", staged)
    cluster.out("cluscfg", "setparams", "keep_ended_jobs=1s")
    wait_until(lambda: cluster.run("job", "view", staged).returncode, "the purge")
    cluster.out("cluscfg", "setparams", "keep_ended_jobs=1h")
    # Side by side, they put one content that is the same and one that is their own.
    command = "head -c 50000 /dev/zero > same; head -c 50000 /dev/urandom > other"
    sweep = submit(cluster, command, sweep="1-12", stage_out=["same", "other"], workdir=None)
    wait_until(lambda: sweep.view().state.has_ended)
    assert sweep.view().state == "Finished"
    return held


@pytest.mark.slow
def test_the_same_commits_give_the_same_database_and_a_head_carries_on_from_it(
    make_cluster, tmp_path
):
    cluster = make_cluster(nodes={"ash": 4}, prefix=[sys.executable, RECORDING_HEAD, str(tmp_path)])
    held = use_everything(cluster)
    last_event, _ = cluster.connect().connection.call(ReadEvents())
    cluster.head.stop()
    commits = commits_in(tmp_path)
    assert [commit.sequence for commit in commits] == list(range(1, len(commits) + 1))
    assert {type(each) for commit in commits for each in commit.files} == set(get_args(FileChange))
    deleted = {type(each) for commit in commits for each in commit.deletions}
    assert deleted == {JobOutput, JobDetails, UnusedOrigins}

    state = cluster.folder / "head"
    shutil.move(state, tmp_path / "leader")
    state.mkdir()
    trio.run(follow, commits, state / "head.db")
    assert dump(state / "head.db") == dump(tmp_path / "leader/head.db")
    [(counted, held_bytes, contents)] = open_and_read(
        state / "head.db",
        "SELECT value, (SELECT sum(size) FROM contents) + (SELECT sum(size) FROM output_sets),"
        " (SELECT count(*) FROM contents WHERE size=50000) FROM items WHERE kind='file_bytes'",
    )
    assert (msgpack.decode(counted), contents) == (held_bytes, 13)

    # The node trusts it, the secret opens and the inputs are found.
    shutil.copytree(tmp_path / "leader/files", state / "files")
    client = cluster.start_head().connect()
    cluster.out("job", "modify", held, "--release")
    assert cluster.wait(held)["state"] == "Finished"
    assert client.job(int(held)).output() == b"310000\n"
    _, events = client.connection.call(ReadEvents(after=last_event))
    assert [(event.job_id, event.state) for event in events][-2:] == [
        (int(held), "Running"),
        (int(held), "Finished"),
    ]
    cluster.head.stop()
    later = commits_in(tmp_path)
    assert later[: len(commits)] == commits and later[-1].sequence == len(later) > len(commits)


@pytest.mark.parametrize(("before", "newest", "left"), [(7, 100, 3), (0, 4, 4), (0, 100, 10)])
def test_old_and_surplus_replies_go_a_few_in_each_commit(before, newest, left):
    async def main():
        replies = [ReplyRow(f"key {at}", at, b"") for at in range(10)]
        await writes.commit(database, Commit(replies=replies))
        deletion, steps = OldReplies(before, newest, most=2), 0
        while await deletions.has_rows(database, deletion):
            await writes.commit(database, Commit(deletions=[deletion]))
            steps += 1
        assert await database.read("SELECT * FROM replies") == replies[-left:]
        assert steps == (11 - left) // 2

    database = MemoryDatabase()
    trio.run(main)
    database.close()


@needs_root
@pytest.mark.slow
def test_a_deleted_record_and_its_audit_entry_are_in_one_commit(make_cluster, users, tmp_path):
    cluster = make_cluster(prefix=[sys.executable, RECORDING_HEAD, str(tmp_path)])
    job = cluster.json("job", "new", user=users[0])["id"]
    cluster.out("job", "cancel", job, user=users[0])
    cluster.out("job", "delete", "--record", job)
    assert cluster.run("job", "view", job).returncode
    cluster.head.stop()
    [commit] = [commit for commit in commits_in(tmp_path) if commit.forgotten]
    assert [(row.action, row.target) for row in commit.audit] == [("job delete", str(job))]
