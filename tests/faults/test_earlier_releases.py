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
from tests.support.portal import WITH_PORTAL, http_client, portal_url

FIXTURES = sorted((REPOSITORY / "tests/fixtures").glob("state-*.tar.gz"))


def has_key(path):
    is_other_file = path.is_file() and not path.name.startswith("head.db")
    return is_other_file and (path.suffix == ".key" or b"PRIVATE" in path.read_bytes())


def check_what_a_lab_keeps(cluster, client):
    results = cluster.json("job", "results", 7, "--sort", "loss")
    assert [(row["index"], row["result"]) for row in results] == [
        (2, {"loss": 1}),
        (1, {"loss": 2}),
    ]
    part_held = client.job(8)
    assert part_held.output() == b"1\n3\n"
    cluster.out("task", "release", "8.1.2")
    assert (part_held.wait().state, part_held.output()) == ("Finished", b"1\n2\n3\n")
    (reservation,) = cluster.json("reservation", "list")
    assert (reservation["name"], reservation["nodes"]) == ("class", ["birch"])
    assert client.view().notice == "Down on Friday"
    assert "Down on Friday" in cluster.out("audit", "--json")
    with http_client(portal_url(cluster), (cluster.folder / "api-key").read_text()) as http:
        assert http.get("/jobs/1").json()["name"] == "finished"


def test_there_is_a_fixture():
    assert FIXTURES


@needs_root
@pytest.mark.parametrize("source", ["folder", pytest.param("backup", marks=pytest.mark.slow)])
@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_the_state_of_an_earlier_release_opens_and_its_work_goes_on(make_cluster, fixture, source):
    is_first_release = fixture == FIXTURES[0]
    cluster = make_cluster({} if is_first_release else WITH_PORTAL)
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

    assert [(job.name, job.state) for job in client.jobs()[:6]] == [
        *(("finished", "Finished"), ("sweep", "Failed"), ("running", "Running")),
        *(("spooled", "Running"), ("queued", "Queued"), ("staged", "Queued")),
    ]
    finished, sweep, running, spooled, queued, staged = map(client.job, range(1, 7))
    assert (finished.output(), finished.view().template) == (b"hello\n", "Small")
    assert [row.index for row in sweep.tasks(expand=True, states="Failed")] == [3]
    assert sweep.output() == b"1\n3\n5\n7\n9\n" and 'sweep = "1-9:2"' in sweep.export()
    assert [each.name for each in client.connection.call(ListTemplates())] == ["Default", "Small"]
    attempts = [row.attempts for row in client.connection.call(ReadUsage())]
    assert attempts == [6 if is_first_release else 10]
    assert (client.variables(), client.view().name) == ({"GREETING": "hello"}, "fixture")

    cluster.add_node("ash", 4, config={"head": address})
    staged.modify(hold=False)
    assert (spooled.wait().exit_code, spooled.output()) == (5, b"spooled\n")
    assert (running.wait().state, running.task(1).view().attempts) == ("Finished", 2)
    assert (queued.wait().state, queued.output()) == ("Finished", b"sesame a\n")
    assert (staged.wait().state, staged.output()) == ("Finished", b"staged\n")

    if not is_first_release:
        check_what_a_lab_keeps(cluster, client)
    assert [path.name for path in state.iterdir() if has_key(path)] == []

    sweep.delete()
    finished.delete(record=True)
    assert (sweep.output(), client.jobs()[0].name) == (b"", "sweep")
    with closing(sqlite3.connect(f"file:{state}/head.db?mode=ro", uri=True)) as database:
        assert database.execute("PRAGMA auto_vacuum").fetchall() == [(2,)], "it cannot shrink"
