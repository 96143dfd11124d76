"""What each release stored must open whole in every later one. See tests/fixtures/make.py."""

import shutil
import socket
import sqlite3
import tarfile
from contextlib import closing

import pytest

from hpcnode.protocol.admission import ListTemplates
from hpcnode.protocol.sites import ReadUsage
from tests.support.needs import REPOSITORY, needs_root

FIXTURES = sorted((REPOSITORY / "tests/fixtures").glob("state-*.tar.gz"))


def has_key(path):
    is_other_file = path.is_file() and not path.name.startswith("head.db")
    return is_other_file and (path.suffix == ".key" or b"PRIVATE" in path.read_bytes())


def test_there_is_a_fixture():
    assert FIXTURES


@needs_root
@pytest.mark.parametrize("source", ["folder", pytest.param("backup", marks=pytest.mark.slow)])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_the_state_of_an_earlier_release_opens_and_its_work_goes_on(make_cluster, fixture, source):
    cluster = make_cluster()
    cluster.head.stop()
    shutil.rmtree(state := cluster.folder / "head")
    with tarfile.open(fixture) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(cluster.folder)
    if source == "backup":
        shutil.rmtree(state)
        cluster.out("restore", cluster.folder / "backup.tar.gz", "--state-dir", state)
    with socket.create_server(("127.0.0.3", 0)) as free:
        address = f"127.0.0.3:{free.getsockname()[1]}"
    cluster.head.argv[cluster.head.argv.index("--listen") + 1] = address
    client = cluster.start_head().connect()

    assert [(job.name, job.state) for job in client.jobs()] == [
        *(("finished", "Finished"), ("sweep", "Failed"), ("running", "Running")),
        *(("spooled", "Running"), ("queued", "Queued"), ("staged", "Queued")),
    ]
    finished, sweep, running, spooled, queued, staged = map(client.job, range(1, 7))
    assert (finished.output(), finished.view().template) == (b"hello\n", "Small")
    assert [row.index for row in sweep.tasks(expand=True, states="Failed")] == [3]
    assert sweep.output() == b"1\n3\n5\n7\n9\n" and 'sweep = "1-9:2"' in sweep.export()
    assert [each.name for each in client.connection.call(ListTemplates())] == ["Default", "Small"]
    assert [row.attempts for row in client.connection.call(ReadUsage())] == [6]
    assert (client.variables(), client.view().name) == ({"GREETING": "hello"}, "fixture")

    cluster.add_node("ash", 4, config={"head": address})
    staged.modify(hold=False)
    assert (spooled.wait().exit_code, spooled.output()) == (5, b"spooled\n")
    assert (running.wait().state, running.task(1).view().attempts) == ("Finished", 2)
    assert (queued.wait().state, queued.output()) == ("Finished", b"sesame a\n")
    assert (staged.wait().state, staged.output()) == ("Finished", b"staged\n")

    assert [path.name for path in state.iterdir() if has_key(path)] == []

    sweep.delete()
    finished.delete(record=True)
    assert (sweep.output(), client.jobs()[0].name) == (b"", "sweep")
    with closing(sqlite3.connect(f"file:{state}/head.db?mode=ro", uri=True)) as database:
        assert database.execute("PRAGMA auto_vacuum").fetchall() == [(2,)], "it cannot shrink"
