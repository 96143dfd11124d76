import gzip
import io
import json
import os
import shutil
import sqlite3
import tarfile
import threading
from contextlib import closing
from hashlib import sha256

import pytest

from hpcnode.head.backup.unpacking import restore
from hpcnode.model.errors import BadInput, NotFound, Refused
from tests.faults.helpers import QUICK, faults, release, runs, start_gated, submit
from tests.support.live import HPCNODE, gate, wait_until


def restore_elsewhere(cluster, name):
    """As on another machine: a new folder and a new address, which the nodes are told."""
    cluster.head.kill()
    folder = cluster.folder / name
    said = cluster.out("restore", "backup.tar.gz", "--state-dir", folder)
    argv = cluster.head.argv
    argv[argv.index("--state-dir") + 1], argv[argv.index("--listen") + 1] = folder, "127.0.0.2:0"
    address = cluster.start_head().connect().view().address
    for node in cluster.nodes.values():
        if node.argv[-2:] != ["--head", address]:
            node.stop()
            node.argv += ["--head", address] * ("--head" not in node.argv)
            node.start()
    return said


def test_a_restored_head_goes_on_and_runs_nothing_twice_that_must_not(make_cluster, monkeypatch):
    monkeypatch.setenv("TOKEN", "sesame")
    cluster = make_cluster({"params": QUICK}, nodes={"ash": 8})
    client = cluster.connect()
    ended = submit(cluster, "echo kept")
    ended.wait()
    lasts = start_gated(cluster, "lasts", "exit 5", rerunnable=False)
    once = start_gated(cluster, "once", rerunnable=False)
    again = start_gated(cluster, "again", "echo $TOKEN", job={"secret": ["TOKEN"]})
    queued = submit(cluster, "echo ran >> queued.runs", rerunnable=False, job={"after": [once.id]})
    sweep = start_gated(cluster, "sweep", sweep="1-3", max_parallel=1, rerunnable=False)
    cluster.out("backup", "backup.tar.gz")
    assert (cluster.work / "backup.tar.gz").stat().st_mode & 0o777 == 0o600

    for name in ("once", "again", "sweep"):
        release(cluster, name)
    assert {job.wait().state for job in (once, again, queued, sweep)} == {"Finished"}
    later = submit(cluster, f"echo $$ > pid; echo ran >> later.runs; {gate('never')}")
    wait_until(lambda: runs(cluster, "later"))
    said = restore_elsewhere(cluster, "second")

    assert f"job {queued.id}, {sweep.id}." in said
    assert ended.output() == b"kept\n"
    assert (again.wait().state, again.output()) == ("Finished", b"sesame\n")
    assert "It is not rerunnable" in once.wait().message
    wait_until(lambda: sweep.view().state == "Queued")
    assert "Held by a restore" in sweep.why().message
    release(cluster, "lasts")
    assert lasts.wait().exit_code == 5
    pid = int((cluster.work / "pid").read_text())
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"), "the unknown task to be ended")
    with pytest.raises(NotFound):
        later.view()
    named = f"The restore lost job {later.id}, which was made after"
    assert cluster.head.text().count(named) == 1
    cluster.head.stop()
    view = " ".join(cluster.start_head().out("cluscfg", "view").split())
    assert named in view and view.count("The restore lost") == 1
    fresh = submit(cluster, "true")
    assert fresh.id > later.id + 100_000 and fresh.wait().state == "Finished"
    counts = {name: runs(cluster, name) for name in ("lasts", "once", "again", "queued", "sweep")}
    assert counts == {"lasts": 1, "once": 1, "again": 2, "queued": 1, "sweep": 3}

    sweep.modify(hold=False)
    assert (sweep.wait().counts["Finished"], runs(cluster, "sweep")) == (2, 5)

    restore_elsewhere(cluster, "third")
    freshest = submit(cluster, "true")
    assert freshest.id > fresh.id and freshest.wait().state == "Finished"
    assert client.nodes("ash")[0].state == "Ready"


@pytest.mark.slow
def test_each_job_that_a_restore_loses_is_named_with_its_owner(make_cluster):
    cluster = make_cluster({"params": QUICK}, nodes={"ash": 2})
    cluster.out("backup", "backup.tar.gz")
    later = {name: start_gated(cluster, name, job={"name": name}).id for name in ("one", "two")}
    owner = cluster.connect().view().user
    cluster.head.kill()
    release(cluster, "two")  # Its result finds no head, and waits on the node.
    shutil.rmtree(cluster.folder / "head")
    restore(cluster.work / "backup.tar.gz", cluster.folder / "head")
    cluster.start_head()
    wait_until(lambda: "lost job" in faults(cluster))
    for name, number in later.items():
        named = f"lost job {number} '{name}' of {owner}"
        assert named in faults(cluster) and named in cluster.head.text()


@pytest.fixture(scope="module")
def source(make_module_cluster):
    cluster = make_module_cluster()
    (cluster.work / "large").write_bytes(os.urandom(2_500_000))
    (cluster.work / "small").write_bytes(os.urandom(50_000))
    cluster.submit("--stage-in", "large", "--stage-in", "small", "cat large small | sha256sum")
    cluster.out("backup", "backup.tar.gz")
    return cluster


def test_stored_files_come_back_private_and_the_head_keeps_no_copy(source, make_cluster):
    cluster = make_cluster()
    cluster.head.stop()
    shutil.rmtree(state := cluster.folder / "head")
    restore(source.work / "backup.tar.gz", state)
    assert not [path for path in state.rglob("*") if path.stat().st_mode & 0o077]
    cluster.head.argv[cluster.head.argv.index("--listen") + 1] = "127.0.0.2:0"
    cluster.start_head().add_node("ash")
    job = cluster.connect().job(1)
    staged = b"".join((source.work / name).read_bytes() for name in ("large", "small"))
    assert (job.wait().state, job.output()[:64].decode()) == (
        "Finished",
        sha256(staged).hexdigest(),
    )
    wait_until(lambda: not list((source.folder / "head/copies").iterdir()))


def test_a_backup_of_a_busy_head_holds_every_job_acknowledged_before_it(source, tmp_path):
    acknowledged, done = [], threading.Event()

    def keep_submitting():
        while not done.is_set():
            acknowledged.append(submit(source, "true").id)

    (thread := threading.Thread(target=keep_submitting)).start()
    try:
        wait_until(lambda: len(acknowledged) > 20)
        before = acknowledged[-1]
        source.out("backup", "busy.tar.gz")
    finally:
        done.set()
        thread.join()
    restore(source.work / "busy.tar.gz", tmp_path)
    with closing(sqlite3.connect(tmp_path / "head.db")) as database:
        jobs = [job for (job,) in database.execute("SELECT id FROM jobs ORDER BY id")]
        tasks = [job for (job,) in database.execute("SELECT job FROM tasks ORDER BY job")]
    assert jobs == tasks == list(range(1, len(jobs) + 1)) and len(jobs) >= before


@pytest.mark.slow
def test_a_head_with_its_own_node_comes_back_with_it_and_gives_no_task_a_backup(make_cluster):
    cluster = make_cluster()
    cluster.head.stop()
    cluster.head.argv.append("--compute")
    client = cluster.start_head().connect()
    [name] = wait_until(lambda: [node.name for node in client.nodes()], "its node")
    inside = submit(cluster, [HPCNODE, "backup", "inside.tar.gz"])
    assert inside.wait().exit_code == 1 and b"not sent to a task" in inside.output("stderr")
    cluster.out("backup", "backup.tar.gz")
    cluster.head.stop()
    shutil.rmtree(cluster.folder / "head")
    restore(cluster.work / "backup.tar.gz", cluster.folder / "head")
    assert submit(cluster.start_head(), "true").wait(60).nodes == [name]


def test_restore_refuses_a_folder_that_is_in_use_or_not_empty(source, tmp_path):
    done = source.run("restore", "backup.tar.gz", "--state-dir", source.folder / "head")
    assert (done.returncode, "in use" in done.stderr) == (1, True)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(Refused, match="not empty"):
        restore(source.work / "backup.tar.gz", tmp_path)
    assert os.listdir(tmp_path) == ["notes"]


def repacked(data, changes):
    """The backup with members replaced, added or (with None) left out."""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        members = {m.name: archive.extractfile(m).read() for m in archive if m.size < 1 << 20}
    members |= {name: change(members.get(name)) for name, change in changes.items()}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            if content is not None:
                (header := tarfile.TarInfo(name)).size = len(content)
                archive.addfile(header, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), 1)


def with_flipped_bit(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_version(version):
    return lambda label: json.dumps({**json.loads(label), "version": version}).encode()


SPOILT = {
    "empty": (lambda data: b"", "damaged"),
    "text": (lambda data: b"not a backup\n" * 100, "damaged"),
    "cut in half": (lambda data: data[: len(data) // 2], "damaged"),
    "last byte missing": (lambda data: data[:-1], "damaged"),
    "one bit": (lambda data: with_flipped_bit(data, len(data) // 2), "damaged"),
    "no database": (lambda data: repacked(data, {"head.db": lambda _: None}), "no head.db"),
    "old, with no keys": (
        lambda data: repacked(data, {"hpcnode-backup.json": with_version(1)}),
        "no authority.pem",
    ),
    "bad database": (lambda data: repacked(data, {"head.db": lambda db: db[:9000]}), "damaged"),
    "way out": (lambda data: repacked(data, {"../../out": lambda _: b"x"}), "not a file of"),
    "newer": (lambda data: repacked(data, {"hpcnode-backup.json": with_version(3)}), "newer"),
    "newer database": (
        lambda data: repacked(data, {"head.db": lambda db: db[:63] + b"\x7f" + db[64:]}),
        "newer release",
    ),
}


@pytest.mark.parametrize("how", SPOILT)
def test_a_damaged_or_newer_backup_is_refused_and_leaves_nothing(source, tmp_path, how):
    spoil, words = SPOILT[how]
    (tmp_path / "spoilt").write_bytes(spoil((source.work / "backup.tar.gz").read_bytes()))
    with pytest.raises((BadInput, Refused), match=words):
        restore(tmp_path / "spoilt", tmp_path / "new")
    assert os.listdir(tmp_path) == ["spoilt"]


def test_a_backup_that_cannot_be_written_leaves_the_older_one(small_disk, source, folder):
    disk = small_disk(folder / "disk", "1m")
    (disk.path / "backup").write_text("older")
    done = source.run("backup", disk.path / "backup")
    assert done.returncode == 2 and "No space left" in done.stderr
    assert [path.read_text() for path in disk.path.iterdir()] == ["older"]
    done = source.run("restore", "backup.tar.gz", "--state-dir", disk.path / "new")
    assert done.returncode == 1 and "No space left" in done.stderr
    assert os.listdir(disk.path) == ["backup"]


def test_a_backup_goes_neither_into_the_state_folder_nor_to_a_file_called_dash(source):
    key = source.folder / "head" / "authority.pem"
    before = key.read_bytes()
    for target in (key, key.parent / "files" / "backup.tar.gz", "-"):
        done = source.run("backup", target)
        assert done.returncode == 2 and "Name " in done.stderr
    assert key.read_bytes() == before and not (source.work / "-").exists()


def test_a_backup_of_a_damaged_database_says_so(make_cluster):
    cluster = make_cluster()
    cluster.head.stop()  # Its log is emptied into the file.
    cluster.start_head()
    with closing(sqlite3.connect(path := cluster.folder / "head/head.db")) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name='charges'")
    with open(path, "r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"torn" * 1024)
    done = cluster.run("backup", "backup.tar.gz")
    assert done.returncode == 1 and "is damaged" in done.stderr
