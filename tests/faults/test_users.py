"""Two real users on one cluster, and text that tries to be more than text."""

import json
import os
import pty
import re
import subprocess

import psutil
import pytest

from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.protocol import requests
from hpcnode.protocol.files import ListOutputs
from tests.faults.helpers import submit
from tests.faults.peers import Network, ask, local, refusal
from tests.support.live import HPCNODE, gate, wait_until


@pytest.fixture(scope="module")
def shared(make_module_cluster):
    return make_module_cluster(nodes={"ash": 4})


def start_as(cluster, user, command, **terms):
    spec = JobSpec(exclusive=False, tasks=[TaskSpec(command=command, **terms)])
    with local(cluster, user) as channel:
        made = ask(channel, requests.CreateJob(spec, Origin(cwd=str(cluster.work))))
    return cluster.connect().job(made.job.id)


def test_a_task_can_neither_read_nor_signal_another_users_work(shared, users):
    owner, other = users
    command = f"echo $PRIVATE > $HPCNODE_SCRATCH/f; echo $$ $HPCNODE_SCRATCH; {gate('end')}"
    job = start_as(shared, owner, command, env={"PRIVATE": "diary"})
    pid, scratch = wait_until(job.output).decode().split()
    shepherd = next(p.pid for p in psutil.Process(int(pid)).parents() if "shepherd" in p.name())
    tries = [
        *(f"kill -0 {process}" for process in (pid, shepherd, shared.nodes["ash"].pid)),
        *(f"cat /proc/{process}/environ" for process in (pid, shepherd)),
        f"cat {scratch}/f",
        f"ls {shared.folder}/node-ash/spool",
        *(f"hpcnode job {verb} {job.id}" for verb in ("output", "export", "cancel")),
    ]
    script = "".join(f"{line} >/dev/null 2>&1; echo $?\n" for line in ["hpcnode job list", *tries])
    prying = start_as(shared, other, None, script=script, env={"PATH": shared.env["PATH"]})
    prying.wait()
    statuses = prying.output().split()
    assert [status == b"0" for status in statuses] == [True] + [False] * len(tries)

    with local(shared, other) as channel:
        open_to_all = [
            requests.ListJobs(),
            requests.ListTasks(job.id),
            requests.ViewTask(job.id, 1),
        ]
        assert not re.search("diary|PRIVATE", str([ask(channel, each) for each in open_to_all]))
    (shared.work / "end").touch()
    assert job.wait().state == "Finished"


def test_no_file_of_a_daemon_is_open_to_users(shared):
    submit(shared, "true").wait()
    for state in (shared.folder / "head", shared.folder / "node-ash"):
        assert [path for path in state.iterdir() if path.stat().st_mode & 0o077] == []


def test_a_path_or_a_link_gives_a_task_no_more_than_its_user_has(shared, users, folder):
    owner, other = users
    (private := folder / "private").mkdir(0o700)
    (diary := private / "diary").write_text("diary\n")
    for path in (private, diary):
        os.chown(path, owner.uid, owner.gid)
    for name, target in (("to-file", diary), ("to-folder", private)):
        (folder / name).symlink_to(target)
        os.lchown(folder / name, other.uid, other.gid)
    file, inside = str(folder / "to-file"), str(folder / "to-folder")
    refused = [
        start_as(shared, other, "cat", **{term: path})
        for term, path in (
            *(("stdin", file), ("stdout", file), ("stderr", file), ("workdir", inside)),
            *(("stdout", f"{inside}/new/out"), ("stdin", str(shared.folder / "head/head.db"))),
        )
    ]
    for job in refused:
        assert "Permission denied" in job.wait().message and job.output() == b""
    link = f"ln -s {diary} out; ln -s {private} folder"
    collecting = start_as(shared, other, link, stage_out=["out", "folder/*"])
    collecting.wait()
    with local(shared, other) as channel:
        output_sets = ask(channel, ListOutputs(collecting.id)).output_sets
    assert [entry for one in output_sets for entry in one.entries if entry.size] == []
    # What clears up after a task, or after a shepherd that the task killed, follows no link.
    for ending in ("", "; kill -9 $PPID"):
        lure = f"cd $HPCNODE_SCRATCH; ln -s {private} a; cd ..; ln -s {private} b"
        start_as(shared, other, lure + ending, rerunnable=False).wait()
        swap = f"rmdir $HPCNODE_SCRATCH && ln -s {private} $HPCNODE_SCRATCH"
        start_as(shared, other, swap + ending, rerunnable=False).wait()
    scratch = shared.folder / "scratch-ash"
    wait_until(lambda: set(scratch.rglob("*")) <= set(scratch.glob("staged-*")), "the clearing up")
    assert (os.listdir(private), diary.read_text()) == (["diary"], "diary\n")


def on_a_terminal(cluster, *words):
    ours, theirs = pty.openpty()
    env = {**cluster.env, "TERM": "xterm", "COLUMNS": "400"}
    with subprocess.Popen([HPCNODE, *map(str, words)], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        screen = b""
        try:
            while data := os.read(ours, 1 << 16):
                screen += data
        except OSError:
            os.close(ours)
    return screen.decode()


HOSTILE = "x\x1b]0;title\x07\x9b2J[blink]\u202e\nFORGED\r"


@pytest.mark.slow
def test_escape_sequences_and_newlines_stay_text_on_screens(shared):
    client, terms = shared.connect(), dict.fromkeys(("name", "project", "comment"), HOSTILE)
    failed = submit(shared, [HOSTILE], name=HOSTILE, job=terms)
    assert failed.wait().name == HOSTILE
    noisy = submit(shared, ["sh", "-c", 'echo "$0" >&2; exit 1', HOSTILE.replace("\n", " ")])
    noisy.wait()
    cancelled = submit(shared, "true", job={"hold": True})
    cancelled.cancel(HOSTILE)
    client.pause_nodes("ash", reason=HOSTILE)
    client.set_variables(ODD=HOSTILE)
    try:
        for words in (
            ("job", "list", "--all"),
            *(("job", verb, failed.id) for verb in ("view", "listtasks", "why", "wait")),
            ("job", "view", cancelled.id),
            ("job", "view", noisy.id),
            ("task", "view", f"{failed.id}.1"),
            ("node", "list"),
            ("node", "view", "ash"),
            ("cluscfg", "listenvs"),
            ("usage", "--by", "project"),
            ("status", "--once"),
            ("job", "view", HOSTILE),
        ):
            piped = subprocess.run([HPCNODE, *map(str, words)], env=shared.env, capture_output=True)
            for screen in (on_a_terminal(shared, *words), (piped.stdout + piped.stderr).decode()):
                assert not re.search(r"\x1b\]|[\x07\x9b\u202e]|^FORGED", screen, re.M), words
                assert "[blink]" in screen, (words, screen)
    finally:
        client.resume_nodes("ash")
        client.set_variables(ODD=None)
    assert json.loads(shared.out("job", "view", "--json", failed.id))["name"] == HOSTILE


def test_what_an_anonymous_caller_sends_stays_one_line_of_the_log(shared):
    with Network(shared).secure() as channel:
        assert refusal(channel, type(HOSTILE, (requests.ViewCluster,), {})())
    log = (shared.folder / "head.log").read_bytes().decode()
    assert "FORGED" in log
    assert all(line.isprintable() and line[:2] == "20" for line in log.split("\n")[:-1])
