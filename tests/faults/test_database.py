import sqlite3
from contextlib import closing

import pytest
import trio

from hpcnode.head.state.commit import Commit, ItemRow
from hpcnode.head.store import reads, schema, writes
from hpcnode.head.store.database import StoreFailure, open_database
from hpcnode.model.errors import Refused
from tests.faults.helpers import digest, refusal_of, submit
from tests.support.live import wait_until
from tests.support.memory_database import MemoryDatabase

SPOIL_KEY = "UPDATE items SET value=x'c400' WHERE kind='head_keys' AND key='{}'"


def open_and_read(path, sql="PRAGMA user_version"):
    async def main():
        async with open_database(path) as database:
            return await database.read(sql)

    return trio.run(main)


def change(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


@pytest.fixture
def path(tmp_path):
    open_and_read(path := tmp_path / "head.db")
    change(path, "INSERT INTO items VALUES ('env', 'A', 'old')")
    return path


def test_new_migrations_run_once_each_and_in_order(path, monkeypatch):
    steps = ["ALTER TABLE items ADD extra DEFAULT 1", "UPDATE items SET extra=extra+1"]
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, *steps])
    for _ in range(2):
        assert open_and_read(path, "SELECT value, extra FROM items") == [("old", 2)]
    assert open_and_read(path) == [(len(schema.MIGRATIONS),)]


def test_a_migration_that_fails_midway_leaves_the_old_database(path, monkeypatch):
    failing = "UPDATE items SET value='new'; DROP TABLE jobs; INSERT INTO nowhere VALUES (1)"
    version = len(schema.MIGRATIONS)
    with monkeypatch.context() as later_release:
        later_release.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, failing])
        with pytest.raises(Refused, match=f"stays whole, at format {version}"):
            open_and_read(path)
    assert open_and_read(path, "SELECT value, (SELECT count(*) FROM jobs) FROM items") == [
        ("old", 0)
    ]


def overwrite(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


HARM = {
    "newer": (lambda path: change(path, "PRAGMA user_version=999"), "newer release"),
    "not ours": (lambda path: change(path, "PRAGMA application_id=1"), "not an hpcnode"),
    "header": (lambda path: overwrite(path, 0, b"garbage!"), "is damaged"),
    "page": (lambda path: overwrite(path, 8192, b"\xff" * 4096), "is damaged"),
    "table": (lambda path: change(path, "DROP TABLE attempts"), "lacks the table attempts"),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:10_000]), "is damaged"),
}


@pytest.mark.parametrize("how", HARM)
def test_a_damaged_or_newer_database_is_refused_untouched(path, how):
    harm, reason = HARM[how]
    harm(path)
    before = digest(path)
    with pytest.raises(Refused, match=reason):
        open_and_read(path)
    assert digest(path) == before


@pytest.mark.slow
def test_a_head_does_not_start_on_a_state_folder_that_is_not_whole(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    job = submit(cluster, "true", job={"hold": True})
    cluster.head.stop()
    state = cluster.folder / "head"
    for name, harm in (
        ("head.db", lambda path: path.write_bytes(b"")),
        ("head.db", lambda path: change(path, "UPDATE jobs SET record=x'c1'")),
        ("head.db", lambda path: path.unlink()),
        ("head.db", lambda path: change(path, "DELETE FROM items WHERE key='authority'")),
        ("head.db", lambda path: change(path, SPOIL_KEY.format("authority"))),
        ("head.db", lambda path: change(path, SPOIL_KEY.format("sealing"))),
    ):
        whole = (state / name).read_bytes()
        harm(state / name)
        before = (state / name).exists() and digest(state / name)
        last = refusal_of(cluster.head.start()).splitlines()[-2:]
        assert name in last[0] and "restore" in last[1].lower()
        assert ((state / name).exists() and digest(state / name)) == before
        (state / name).write_bytes(whole)
    change(state / "head.db", SPOIL_KEY.format("server"))
    (state / "authority.pem").unlink()
    cluster.start_head()
    job.modify(hold=False)
    assert job.wait().state == "Finished"
    assert b"PRIVATE" not in (state / "authority.pem").read_bytes()


@pytest.mark.slow
def test_the_damaged_record_of_an_ended_job_is_named_and_purged(make_cluster):
    cluster = make_cluster()
    job = submit(cluster, "true")
    job.cancel()
    cluster.head.stop()
    change(cluster.folder / "head" / "head.db", "UPDATE jobs SET record=x'c1'")
    cluster.start_head()
    assert "record is damaged" in cluster.run("job", "list", "--all").stderr
    cluster.out("cluscfg", "setparams", "keep_ended_jobs=1s")
    wait_until(lambda: "no longer kept" in cluster.run("job", "view", job.id).stderr, "the purge")


def test_a_commit_that_finds_no_room_fails_as_full_and_leaves_nothing():
    async def main(database):
        await database.read("PRAGMA max_page_count=100")
        changes = Commit(items=[ItemRow("env", "A", b"a"), ItemRow("env", "B", bytes(1 << 20))])
        with pytest.raises(StoreFailure) as failure:
            await writes.commit(database, changes)
        assert (failure.value.is_full, failure.value.is_damage) == (True, False)
        assert (await reads.everything_live(database)).items == []

    with closing(MemoryDatabase()) as database:
        trio.run(main, database)
