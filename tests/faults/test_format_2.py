"""head.db takes in the keys and the catalogue of files that release 0.1.0 kept beside it."""

import itertools
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from hpcnode.head.store import files, migration
from hpcnode.model.errors import Refused
from hpcnode.protocol.framing import encode
from tests.faults.test_database import change, open_and_read
from tests.support.needs import REPOSITORY
from tests.support.stored_keys import stored_keys

LARGE = 1 << 20
DIED = 9


@pytest.fixture
def old(tmp_path):
    """The fixture's head, with large files and outputs too."""
    with tarfile.open(REPOSITORY / "tests/fixtures/state-0.1.0.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    state = tmp_path / "head"
    change(
        state / "files/files.db",
        f"INSERT INTO contents VALUES ('ann', 'done', {LARGE}, 1), ('ann', 'begun', {LARGE}, 1);"
        "INSERT INTO parcels VALUES (7, 9, 1, 0, 1, 5, NULL, 'ann', 'h', '/', '', 3, NULL, x'90');"
        "UPDATE sqlite_sequence SET seq=8",
    )
    (place := files.place_of(state / "files", "ann", "done")).mkdir()
    (place / "whole").write_bytes(bytes(LARGE))
    return state


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def names_in(state):
    return {str(path.relative_to(state)) for path in state.rglob("*")}


def test_the_keys_and_the_catalogue_move_into_the_database(old):
    keys = {
        key: (old / name).read_bytes()
        for key, name in (
            ("authority", "authority.pem"),
            ("server", "server.pem"),
            ("sealing", "seal.key"),
        )
    }
    with closing(sqlite3.connect(old / "files/files.db")) as catalogue:
        small = catalogue.execute("SELECT * FROM small").fetchall()
        sets = catalogue.execute("SELECT * FROM parcels").fetchall()
    (path := old / "head.db").chmod(0o644)

    assert open_and_read(path, "SELECT * FROM small_contents") == small != []
    assert open_and_read(path, "SELECT * FROM output_sets") == sets
    assert open_and_read(path, "SELECT * FROM sqlite_sequence") == [("output_sets", 8)]
    assert open_and_read(path, "SELECT digest FROM contents WHERE NOT whole") == [("begun",)]
    used = open_and_read(path, "SELECT value FROM items WHERE kind='file_bytes' AND key='ann'")
    assert used == [(encode(2 * LARGE + 3),)]
    assert stored_keys(old) == keys
    assert not names_in(old) & {"seal.key", "server.pem", "files/files.db"}
    assert {file.stat().st_mode & 0o777 for file in old.glob("head.db*")} == {0o600}


def test_what_a_killed_head_left_in_the_catalogues_log_moves_too(old):
    with closing(sqlite3.connect(old / "files/files.db", isolation_level=None)) as catalogue:
        catalogue.execute("INSERT INTO small VALUES ('bob', 'late', x'01')")
        killed = shutil.copytree(old, old.with_name("killed"))
    assert (killed / "files/files.db-wal").stat().st_size
    sql = "SELECT data FROM small_contents WHERE owner='bob'"
    assert open_and_read(killed / "head.db", sql) == [(b"\x01",)]


def migrate_and_die(path, steps):
    """In a child, which dies after so many statements and removals. Returns whether it did."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, DIED)
        return status == DIED
    connect, unlink, count = sqlite3.connect, Path.unlink, itertools.count()

    def step(*_):
        if next(count) == steps:
            os._exit(DIED)

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA cache_size=1")  # so that the log holds half a transaction
        connection.set_trace_callback(step)
        return connection

    sqlite3.connect = watched
    Path.unlink = lambda *arguments, **options: (step(), unlink(*arguments, **options))
    try:
        migration.migrate(path, 1)
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_a_crash_at_any_step_leaves_one_format_whole_and_the_next_start_ends_the_same(old):
    whole = shutil.copytree(old, old.with_name("whole"))
    open_and_read(whole / "head.db")
    before, after, formats = dump(old / "head.db"), dump(whole / "head.db"), set()
    for steps in itertools.count():
        state = shutil.copytree(old, old.with_name("crashed"))
        if not migrate_and_die(state / "head.db", steps):
            break
        left = dump(state / "head.db")
        assert left in (before, after)
        assert left == after or names_in(state) >= names_in(old)
        formats.add(1 if left == before else 2)
        open_and_read(state / "head.db")
        assert (dump(state / "head.db"), names_in(state)) == (after, names_in(whole))
        shutil.rmtree(state)
    assert formats == {1, 2}


HARM = {
    "torn catalogue": ("files/files.db", b"torn" * 2000, "files.db is damaged.*aside"),
    "torn authority": ("authority.pem", b"", "authority.pem is damaged"),
    "lost authority": ("authority.pem", None, "has lost authority.pem"),
    "torn sealing key": ("seal.key", b"", "seal.key is damaged"),
}


@pytest.mark.parametrize("how", HARM)
def test_a_damaged_file_is_refused_and_can_still_be_put_back(old, how):
    name, data, words = HARM[how]
    sound, before = (old / name).read_bytes(), dump(old / "head.db")
    (old / name).unlink()
    if data is not None:
        (old / name).write_bytes(data)
    with pytest.raises(Refused, match=words):
        open_and_read(old / "head.db")
    assert dump(old / "head.db") == before
    (old / name).write_bytes(sound)
    assert open_and_read(old / "head.db") == [(2,)] and len(stored_keys(old)) == 3


def test_a_catalogue_from_a_newer_release_is_refused_and_left_alone(old):
    change(path := old / "files/files.db", "PRAGMA user_version=99")
    before = path.read_bytes()
    with pytest.raises(Refused, match="written by a newer release"):
        open_and_read(old / "head.db")
    assert path.read_bytes() == before
