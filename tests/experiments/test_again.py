"""Running a job again with a change, steering it while it runs, and seeing what it runs."""

import pytest

from hpcnode.client.tail import last_lines
from hpcnode.model.checks.validation import check_task
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.terms import read_terms
from hpcnode.model.units import Span
from hpcnode.model.views import Output
from hpcnode.protocol.requests import ModifyJob, ViewJob
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS
from tests.support.live import gate, wait_until

slow = pytest.mark.slow


def ended(cli, job, status=0):
    return cli.json("job", "wait", job, status=status)


def again(cli, job, *words):
    return int(cli("job", "resubmit", job, *words).stdout)


def rows(cli, job):
    found = cli.json("job", "results", job)
    return [(row["task_id"], row["index"], row["state"], *row["params"].values()) for row in found]


def running(cli, job):
    return cli.json("job", "view", job)["counts"]["Running"]


@slow
@pytest.mark.parametrize(
    ("terms", "value"),
    [
        (["--sweep", "1-4"], "{index}"),
        (["--grid", "a=w,x", "--grid", "b=y,z"], "{a}{b}"),
        (["--each-row", "table.csv"], "{n}"),
        (["--each-line", "lines"], "{item}"),
    ],
)
def test_what_failed_runs_again_as_it_was(cli, folder, monkeypatch, terms, value):
    (folder / "table.csv").write_text("n\n007\nb\nc\nd\n")
    (folder / "lines").write_text("p\nq\nr\ns\n")
    monkeypatch.setenv("KEPT", "kept")
    code = f"echo {{index}} {value} $KEPT $PWD; test {{index}} -le ${{MOST:-1}}"
    first = cli.submit(*terms, code)
    ended(cli, first, 1)
    printed = cli("job", "output", first).stdout.splitlines()
    monkeypatch.delenv("KEPT")
    monkeypatch.chdir("/")

    second = again(cli, first, "--failed", "--env", "MOST=3", "--memory", "200M")
    assert ended(cli, second, 1)["memory_bytes"] == 200 << 20
    assert cli("job", "output", second).stdout.splitlines() == printed[1:]
    third = again(cli, second, "--failed", "--env", "MOST=4")
    ended(cli, third)
    assert rows(cli, third) == [(1, 4, "Finished", *rows(cli, first)[3][3:])]
    assert "Nothing of job" in cli("job", "resubmit", third, "--failed", status=1).stderr


@slow
def test_a_new_axis_that_brings_back_finished_instances_is_warned_of(cli):
    ended(cli, first := cli.submit("--grid", "n=1-2", "test {n} = 1"), 1)
    ended(cli, second := again(cli, first, "--failed"), 1)
    for job, is_warned in ((first, False), (second, True)):
        done = cli("job", "resubmit", job, "--grid", "m=a")
        assert ("every combination" in done.stderr) == is_warned
        ended(cli, int(done.stdout), 1)


@slow
def test_a_pipeline_goes_on_from_where_it_failed(cli, folder, monkeypatch):
    job = int(cli("job", "new", "--shared").stdout)
    cli("job", "add", job, "--name", "fetch", "true")
    each = ("--sweep", "1-3", "--name")
    cli("job", "add", job, "--depend", "fetch", *each, "map", 'test {index} != 1 -o -n "$OK"')
    cli("job", "add", job, "--depend-each", "map", *each, "sum", 'test {index} != 2 -o -n "$OK"')
    (folder / "other").mkdir()
    monkeypatch.chdir(folder / "other")
    cli("job", "add", job, "--depend", "sum", "pwd")
    cli("job", "submit", "--id", job)
    ended(cli, job, 1)

    done = cli("job", "resubmit", job, "--failed", "--env", "OK=1")
    assert "Finished run again too (1)" in done.stderr
    ended(cli, second := int(done.stdout))
    assert [row[:2] for row in rows(cli, second)] == [(1, 1), (1, 2), (2, 1), (2, 2), (3, None)]
    assert cli("job", "output", second).stdout == f"{folder}/other\n"


@slow
def test_what_failed_of_a_follower_is_paired_with_the_copy_of_its_parent(cli):
    first = cli.submit("--grid", "n=1-3", 'test {n} != 2 -o -n "$OK"')
    follower = cli.submit("--grid", "m=a,b,c", "--after-each", first, "echo {m}")
    ended(cli, follower, 1)
    ended(cli, first, 1)
    said = cli("job", "resubmit", follower, "--failed", status=1).stderr
    assert f"Resubmit what failed of job {first}" in said
    mended = again(cli, first, "--failed", "--env", "OK=1")
    for terms in (("--after-each", mended), ("--clear", "after_each")):
        assert cli("job", "resubmit", follower, "--failed", "--wait", *terms).stdout == "b\n"


@slow
def test_a_copy_has_the_staged_inputs_and_passes_admission(cli, folder):
    (folder / "in").write_text("first")
    job = cli.submit("--cores", 2, "--stage-in", "in", "cat in; echo $HPCNODE_CORES")
    ended(cli, job)
    (folder / "in").unlink()
    assert cli("job", "resubmit", job, "--wait", "--cores", 1).stdout == "first1\n"
    assert "nowhere" in cli("job", "resubmit", job, "--template", "nowhere", status=1).stderr
    cli("job", "delete", job)
    assert "no longer kept" in cli("job", "resubmit", job, status=1).stderr


@slow
def test_a_running_sweep_is_limited(cli, folder):
    job = cli.submit("--cores", "1-4", "--sweep", "1-20", gate("go.{index}"))
    wait_until(lambda: running(cli, job) == 4)
    cli("job", "modify", job, "--max-parallel", 1)
    for index in range(1, 5):
        (folder / f"go.{index}").touch()
    wait_until(lambda: cli.json("job", "view", job)["counts"]["Finished"] == 4)
    wait_until(lambda: running(cli, job) == cli.json("job", "view", job)["cores"] == 1)
    cli("job", "modify", job, "--clear", "max_parallel")
    wait_until(lambda: running(cli, job) == 4)
    cli("job", "cancel", job)


@pytest.mark.parametrize(
    ("terms", "change", "at_once"),
    [
        ({}, {"changes": JobSpec(cores=Span(3, 3))}, 3),
        ({"nodes": Span(2, 2)}, {"changes": JobSpec(nodes=Span(1, 1))}, 4),
        ({}, {"changes": JobSpec(), "max_parallel": 2}, 2),
    ],
)
@pytest.mark.parametrize("restarts", [False, True])
def test_a_sweep_shrinks_as_its_instances_end(terms, change, at_once, restarts):
    with checked_world(seed=0) as world:
        story = Story(world)
        nodes = story.add_node(4), story.add_node(4)
        story.run_for(1)
        job = story.submit(USERS[0], task(2, sweep=parse_sweep("1-200")), **terms)
        story.run_for(3)
        assert story.ask(ViewJob(job)).cores == 8
        story.ask(ModifyJob(job, **change))
        if restarts:
            story.cluster.head.crash()
            story.cluster.head.start()
        story.run_for(15)
        assert story.ask(ViewJob(job)).cores == at_once
        assert sum(len(node.running) for node in nodes) <= at_once
        assert story.ask(ViewJob(job)).usage.attempts == story.ask(ViewJob(job)).counts["Finished"]


@slow
def test_a_queued_job_shrinks_with_its_one_task(cli):
    job = cli.submit("--hold", "--cores", 4, "echo $HPCNODE_CORES")
    assert "no sweep" in cli("job", "modify", job, "--max-parallel", 1, status=1).stderr
    cli("job", "modify", job, "--cores", 2, "--release")
    ended(cli, job)
    assert cli("job", "output", job).stdout == "2\n"


@slow
def test_jobs_are_cancelled_by_name_and_state(cli):
    runs = cli.submit("--name", "scan-1", "sleep", 600)
    held, other = (cli.submit("--name", name, "--hold", "true") for name in ("scan-2", "scans"))
    follower = cli.submit("--name", "scan-3", "--after", held, "true")
    wait_until(lambda: running(cli, runs))

    def cancel(*words):
        return sorted(job["id"] for job in cli.json("job", "cancel", *words))

    assert cancel("--name", "scan-*", "--state", "Queued") == [held, follower]
    assert cancel("--name", "scan") == cancel("--owner", "nobody") == []
    assert cancel("--mine", "--name", "scan*") == [runs, other]
    for words in ([], [runs, "--mine"], ["--name", ""], ["--mine", "--state", "Failed"]):
        cli("job", "cancel", *words, status=2)


@slow
def test_the_command_and_the_place_of_the_output_are_shown(cli, folder):
    job = cli.submit("--sweep", "1-2", "--stdout", "out.{index}", "seq {index} 5 >&2")
    ended(cli, job)
    shown = cli("job", "view", job).stdout
    assert "seq {index} 5 >&2" in shown and f"{folder}/out.{{index}}" in shown
    assert cli.json("job", "view", job)["commands"][0]["workdir"] == str(folder)
    assert f"stdout goes to {folder}/out.2." in cli("job", "output", f"{job}.1.2").stderr
    assert cli("job", "output", job, "--stream", "stderr", "--tail", 2).stdout == "4\n5\n" * 2


@pytest.mark.parametrize(
    ("pieces", "last"),
    [
        ([(0, b"a\nb\nc\n")], b"b\nc\n"),
        ([(0, b"a\nb"), (3, b"b\nc")], b"bb\nc"),
        ([(0, b"\n")], b"\n"),
        ([(0, b"a\nb\n"), (90, b"z\n")], b"z\n"),
    ],
)
def test_the_last_two_lines(pieces, last):
    stream = {"task_id": 1, "index": None, "attempt": 1, "stream": "stdout"}
    found = last_lines([Output(**stream, offset=at, data=data) for at, data in pieces], 2)
    assert [piece.data for piece in found] == [last]


@pytest.mark.parametrize("terms", [{}, {"sweep": "1-9"}, {"items": ["a"]}, {"grid": "a=1"}])
def test_only_indices_must_be_among_those_of_the_task(terms):
    with pytest.raises(BadInput, match="only_indices"):
        check_task(read_terms(TaskSpec, {"command": "true", "only_indices": "2", **terms}))


@slow
def test_the_files_of_a_batch_script_are_named(cli, folder):
    job = int(cli("slurm", "sbatch", "--parsable", "-e", "err.%j", "--wrap", "echo hello").stdout)
    ended(cli, job)
    (task,) = cli.json("job", "view", job)["commands"]
    assert task["stdout"] == f"{folder}/slurm-{job}.out" and task["stderr"] == f"{folder}/err.{job}"
    assert (folder / f"slurm-{job}.out").read_text() == "hello\n"
