"""Files to a task and back, on a cluster that stays well."""

import json
import os
import random
import re
import stat
import subprocess

import pytest

import hpcnode
from hpcnode.client.connection import Connection
from hpcnode.protocol import files
from hpcnode.staging.transfer import digest_of
from tests.support.live import wait_until
from tests.support.needs import REPOSITORY

SIZES = [0, 1, 8 << 10, (8 << 10) + 1, 128 << 10, (128 << 10) + 1, 1 << 20, (3 << 20) + 7]


def run(cluster, command, **terms):
    with cluster.connect() as head:
        job = head.create_job(exclusive=False)
        job.add_task(command, **terms)
        return job.submit().wait(), job.output()


def test_a_staged_program_runs_in_a_private_folder_and_its_files_come_back(cluster, here):
    (here / "data/deep").mkdir(parents=True)
    (here / "data/empty").mkdir()
    (here / "data/deep/a b.txt").write_text("one\n")
    (here / "x1.csv").write_text("two\n")
    (here / "unsent.txt").write_text("no")
    (here / "prog").write_text(
        '#!/bin/sh\n[ "$PWD" = "$HPCNODE_SCRATCH" ] && [ -d data/empty ] && [ ! -e unsent.txt ] '
        "|| exit 9\nmkdir -p out/none; cat data/deep/* *.csv > out/all; cp prog out; touch litter\n"
        'echo "$PWD"; stat -c %a .\n'
    )
    (here / "prog").chmod(0o755)
    inputs = ["--stage-in", "prog", "--stage-in", "data", "--stage-in", "*.csv"]
    printed = cluster.out(
        "job", "submit", "--wait", *inputs, "--stage-out", "out", "./prog", cwd=here
    )
    private, mode = printed.split()
    assert mode == "700" and not os.path.exists(private)
    assert (here / "out/all").read_text() == "one\ntwo\n"
    assert (here / "out/prog").stat().st_mode & stat.S_IXUSR
    assert not (here / "out/all").stat().st_mode & stat.S_IXUSR
    assert sorted(os.listdir(here / "out")) == ["all", "none", "prog"]
    assert not (here / "litter").exists()


def test_every_size_and_odd_name_arrives_intact(cluster, here):
    names = [b"\xff\n*", b"-rf", b"a[1]", "żółć".encode(), b"$(x)", b"%s", b"{index}", b" "]
    contents = {n: random.Random(s).randbytes(s) for n, s in zip(names, SIZES, strict=True)}
    contents[b"twin"] = contents[b" "]
    os.mkdir("in")
    for name, data in contents.items():
        (here / "in" / os.fsdecode(name)).write_bytes(data)
    view, _ = run(cluster, ["cp", "-r", "in", "back"], stage_in="in", stage_out="back")
    assert view.state == "Finished"
    assert {os.fsencode(p.name): p.read_bytes() for p in (here / "back").iterdir()} == contents


def test_each_instance_gets_only_its_own_input_and_an_item_is_no_pattern(cluster, here):
    for name in ("a*", "ab", "shared"):
        (here / f"{name}.txt").write_text(name)
    view, _ = run(
        cluster,
        "cat *.txt > out.{index}",
        items=["a*", "ab"],
        stage_in=["{item}.tx?", "shared.txt"],
        stage_out="out.{index}",
    )
    assert view.state == "Finished"
    assert [(here / f"out.{n}").read_text() for n in (1, 2)] == ["a*shared", "abshared"]


def test_outputs_of_one_name_do_not_overwrite_each_other(cluster, here):
    view, _ = run(cluster, "echo {index} > result", sweep="4-6", stage_out="result")
    found = {path.name: path.read_text().strip() for path in here.iterdir()}
    assert found == {"result": "4", f"result.{view.id}.1.5": "5", f"result.{view.id}.1.6": "6"}


def test_relative_streams_go_along_and_a_file_from_elsewhere_keeps_its_last_name(cluster, here):
    (here.parent / "far").write_text("far ")
    (here / "typed").write_text("typed")
    run(cluster, ["cat", "far", "-"], stage_in="../far", stdin="typed", stdout="logs/said")
    assert (here / "logs/said").read_text() == "far typed"


def test_a_failed_task_delivers_what_its_last_attempt_left(cluster, here):
    command = "echo $HPCNODE_ATTEMPT > log; touch only.$HPCNODE_ATTEMPT; exit 3"
    view, _ = run(cluster, command, stage_out=["log", "only.*", "never"], retries=1)
    assert (view.state, view.exit_code) == ("Failed", 3)
    assert sorted(os.listdir(here)) == ["log", "only.2"]
    assert (here / "log").read_text() == "2\n"


def test_a_named_output_that_is_missing_fails_the_task_but_a_pattern_does_not(cluster, here):
    view, _ = run(cluster, "touch one", stage_out=["one", "two"])
    assert (view.state, view.cause) == ("Failed", "transfer") and "'two'" in view.message
    assert os.listdir(here) == ["one"]
    assert run(cluster, "true", stage_out=["*.dat", "{optional}two"])[0].state == "Finished"


def test_fetch_collects_later_and_a_second_wait_spares_edited_files(cluster, here):
    done = cluster.run("job", "submit", "--stage-out", "r", "echo made > r", cwd=here)
    job = done.stdout.strip()
    assert f"hpcnode job fetch {job}" in done.stderr
    cluster.wait_for_state(job, "Finished")
    assert os.listdir(here) == []
    assert cluster.json("job", "fetch", job) == {"id": int(job), "files": [f"{here}/r"], "bytes": 5}
    (here / "r").write_text("edited")
    cluster.out("job", "wait", job)
    cluster.out("job", "fetch", job, "--to", "new/place", cwd=here)
    assert [(here / name).read_text() for name in ("r", "new/place/r")] == ["edited", "made\n"]


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"stage_in": "absent"}, "'absent' does not exist"),
        ({"stage_in": "*.none"}, "matches no file"),
        ({"stage_in": "in.{index}", "sweep": "1-3"}, "'in.2' does not exist"),
        ({"stage_in": "pipe"}, "not a plain file"),
        ({"stage_in": "loop"}, "link to a folder that holds it"),
        ({"stage_in": ["in.1", "../in.1"]}, "would both be 'in.1'"),
        ({"stage_in": ""}, "empty name"),
        ({"stage_out": "../up"}, "outside the task's private folder"),
        ({"stage_out": "/etc/passwd"}, "outside the task's private folder"),
        ({"stage_out": "{item}", "items": ["fine", "../up"]}, "outside the task's private folder"),
        ({"stage_in": "in.1", "workdir": "/tmp"}, "takes no workdir"),
    ],
)
def test_what_cannot_be_staged_is_refused_at_submission(cluster, here, terms, said):
    (here / "in.1").write_text("mine")
    (here.parent / "in.1").write_text("other")
    os.mkfifo("pipe")
    os.mkdir("loop")
    os.symlink(".", "loop/again")
    with pytest.raises(hpcnode.BadInput, match=said):
        run(cluster, "true", **terms)


def test_no_link_leads_out_of_either_folder(cluster, here, folder):
    (folder / "outside").mkdir()
    (folder / "outside/secret").write_text("secret")
    command = f"ln -s {folder}/outside/secret file; ln -s {folder}/outside dir; mkfifo pipe"
    view, _ = run(cluster, command, stage_out=["file", "dir/secret", "pipe"])
    assert view.state == "Failed" and "It is a link" in view.message
    assert os.listdir(here) == [] and (folder / "outside/secret").exists()

    os.symlink(folder / "outside", "dir")
    os.symlink(folder / "outside/secret", "file")
    words = ["--stage-out", "*", "echo new > file; mkdir dir; echo new > dir/secret"]
    done = cluster.run("job", "submit", "--wait", "--json", *words, cwd=here)
    assert done.returncode == 1 and "'dir' is a link" in done.stderr
    os.unlink("dir")
    cluster.out("job", "fetch", json.loads(done.stdout)["id"])
    assert (here / "file").read_text() == (here / "dir/secret").read_text() == "new\n"
    assert (folder / "outside/secret").read_text() == "secret"


def test_contents_that_do_not_match_their_hash_are_not_stored(cluster):
    with Connection(cluster.socket) as head:
        for size in (100, 200_000):
            digest = digest_of(b"a" * size)
            with pytest.raises(hpcnode.Refused, match="changed while it was being sent"):
                head.call(files.PutFiles([files.Piece(digest, size, 0, b"b" * size)], "batch"))
            with pytest.raises(hpcnode.NotFound):
                head.call(files.GetFiles([files.FileSpan(digest, 0, size)]))


def test_files_are_used_with_their_owners_rights_and_shown_to_nobody_else(cluster, users, folder):
    owner, other = users
    closed = folder / "closed"
    closed.write_text("root's")
    closed.chmod(0o600)
    submit = ("job", "submit", "--wait", "--json")
    mine = {"user": owner, "cwd": owner.home}
    done = cluster.run(*submit, "--stage-in", closed, "true", **mine)
    assert done.returncode == 2 and "Permission denied" in done.stderr

    command = "stat -c %U . .profile > who; echo >> .profile; touch shut; chmod 0 shut"
    terms = ("--stage-in", ".profile", "--stage-out", "who", "--stage-out", "shut")
    view = json.loads(cluster.run(*submit, *terms, command, **mine).stdout)
    assert "'shut' was not taken: Permission denied" in view["message"]
    with open(f"{owner.home}/who") as who:
        assert who.read().split() == [owner.name] * 2
        assert os.fstat(who.fileno()).st_uid == owner.uid
    done = cluster.run("job", "fetch", view["id"], user=other, cwd=other.home)
    assert done.returncode == 1 and f"belongs to {owner.name}" in done.stderr
    # An administrator gets them where they stand, not where the owner chose.
    assert cluster.json("job", "fetch", view["id"], cwd=folder)["files"] == [f"{folder}/who"]


def test_a_cancelled_task_still_delivers(cluster, here):
    with cluster.connect() as head:
        job = head.create_job(exclusive=False)
        job.add_task("echo so far > log; echo up; sleep 600", stage_out="log")
        wait_until(job.submit().output)
        job.cancel()
        assert job.wait().state == "Cancelled"
    assert (here / "log").read_text() == "so far\n"


def test_the_example_in_the_manual_runs(cluster, here):
    [script] = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/files.md").read_text(), re.DOTALL)
    done = subprocess.run(["sh", "-ec", script], env=cluster.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("apple\ndate\npear\n") and done.stdout.endswith("\ndone\n")


def test_a_task_on_two_nodes_has_its_inputs_on_both(cluster, here):
    (here / "in").write_text("sent")
    command = f"cat {cluster.folder}/scratch-*/staged-*/*/in > out"
    command = f'until {command}; [ "$(cat out)" = sentsent ]; do sleep 0.05; done'
    view, _ = run(cluster, command, nodes=2, runtime="60s", stage_in="in", stage_out="out")
    assert (view.state, (here / "out").read_text()) == ("Finished", "sentsent")


def test_an_attached_command_delivers_its_files_and_keeps_its_exit_code(cluster, here):
    done = cluster.run("run", "--stage-out", "out", "cat > out; exit 3", input="hi", cwd=here)
    assert (done.returncode, (here / "out").read_text()) == (3, "hi")
