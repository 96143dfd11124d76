"""The manager against a real cluster. Each line that it shows is run too, on a twin."""

import pytest

from hpcnode.client import submission
from hpcnode.client.connection import Connection
from hpcnode.formats.jobfile import read_job_file
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import read_terms
from hpcnode.protocol import requests as r
from tests.console.piloting import in_shell, managing
from tests.support.live import gate, wait_until

pytestmark = pytest.mark.anyio

HOSTILE = "[bold]x[/] [@click=app.quit]y \x1b[2J"


@pytest.fixture(scope="module")
def site(make_module_cluster):
    return make_module_cluster(nodes={"ash": 4})


@pytest.fixture
def head(site, monkeypatch):
    monkeypatch.chdir(site.work)
    with Connection(site.socket) as connection:
        yield connection


def make(head, command="true", sweep=None, **terms):
    task = read_terms(TaskSpec, {"command": command, "sweep": sweep})
    spec = JobSpec(exclusive=False, tasks=[task], **terms)
    return submission.create_job(head, spec).job.id


def outcome(head, job):
    view = head.call(r.ViewJob(job))
    return view.state, view.message, view.counts


def newest(head):
    return head.call(r.ListJobs(limit=1))[0].id


def for_twin(line, job, twin):
    assert f" {job}" in line
    start, _, rest = line.partition(f" {job}")
    return f"{start} {twin}{rest}"


async def test_jobs_are_listed_live_filtered_and_shown_as_text(site, head):
    make(head, name="wheat", project="farm", hold=True)
    async with managing(site, size=(160, 50)) as manager:
        await manager.sees("wheat", "held")
        make(head, name=HOSTILE)
        await manager.sees("[bold]x[/] [@click=app.quit]y \\x1b[2J", "Finished")
        await manager.press("slash", *"whe", "enter")
        await manager.sees("wheat", but_not=["[bold]"])
        await manager.fill(filter="project:farm")
        await manager.until(lambda: "--project farm" in manager.line)
        listed = in_shell(site, manager.line)
        assert "wheat" in listed and "[bold]" not in listed
        await manager.fill(filter="owner:nobody")
        await manager.sees("No job matches.")


@pytest.mark.slow
async def test_cancel_requeue_and_modify_do_what_their_lines_do(site, head):
    twin, job = (make(head, name="pair", project="old", hold=True) for _ in range(2))
    async with managing(site) as manager:
        await manager.sees("pair")
        await manager.press("m")
        await manager.sees(f"Modify job {job}")
        await manager.fill(job_name="-it's $new", job_project="", job_runtime="90")
        await manager.sees("could mean 90 seconds")
        await manager.fill(job_runtime="90m", job_more="shared=no")
        await manager.sees("not a known key")
        await manager.fill(job_more="exclusive=no comment='a b' job_env=A=1 job_env=B=2")
        line = await manager.agree()
        await manager.until(lambda: manager.line == line, "the line to stay in view")
        in_shell(site, for_twin(line, job, twin))
        changed = head.call(r.ExportJob(job))
        assert (changed.name, changed.project, changed.runtime) == ("-it's $new", None, 5400)
        assert changed.job_env == {"A": "1", "B": "2"}
        assert changed == head.call(r.ExportJob(twin))

        await manager.press("c", *"why")
        await manager.click("#force")
        in_shell(site, for_twin(await manager.agree(), job, twin))
        assert outcome(head, job) == outcome(head, twin)
        assert outcome(head, job)[0] == "Cancelled" and "why" in outcome(head, job)[1]

        await manager.press("c", "enter")
        await manager.sees("already")
        await manager.press("escape", "r")
        in_shell(site, for_twin(await manager.agree(), job, twin))
        assert outcome(head, job) == outcome(head, twin)
        assert outcome(head, job)[0] == "Queued"


@pytest.mark.slow
async def test_a_double_click_opens_a_job_down_to_an_attempt_and_its_output(site, head):
    command = "echo out {index}; [ {index} != 2 ] || { echo broken >&2; exit 3; }"
    twin, job = make(head, command, "1-3"), make(head, command, "1-3", name="trio")
    for each in (twin, job):
        head.call(r.WaitJob(each))
    async with managing(site, size=(80, 24)) as manager:
        await manager.click_on("trio", times=2)
        await manager.sees(f"Job {job}  trio", "2 Finished", "1 Failed", "Sweep 1-3")
        await manager.press("enter")
        await manager.click_on(f"{job}.1.2")
        await manager.sees("out 2", "broken", "Attempts", "code 3", but_not=["out 1"])
        assert in_shell(site, manager.line) == "out 2\n"
        await manager.press("f")
        await manager.sees("Only Failed", but_not=[f"{job}.1.3"])
        await manager.press("r")
        line = await manager.agree()
        in_shell(site, for_twin(line, job, twin))
        for each in (twin, job):
            head.call(r.WaitJob(each))
            assert [head.call(r.ViewTask(each, 1, n)).attempts for n in (1, 2, 3)] == [1, 2, 1]


@pytest.mark.slow
async def test_output_appears_while_a_task_runs_and_cannot_drive_the_terminal(site, head):
    go, end = site.work / "go", site.work / "end"
    first = r"printf '10%%\r99%% [red]\033[2J\n'"
    job = make(head, f"{first}; {gate(go)}; echo second; {gate(end)}", name="talker")
    async with managing(site) as manager:
        await manager.sees("talker")
        await manager.press("enter")
        await manager.sees("99% [red]\\x1b[2J", "running", but_not=["second", "10%"])
        go.touch()
        await manager.sees("second", "In use now:", "of 1 core")
        await manager.press("c")
        assert f"task cancel {job}.1" in await manager.agree()
        await manager.sees("Cancelled", "second")
        assert manager.text.count("99%") == 1


@pytest.mark.slow
async def test_a_built_job_equals_its_line_and_its_saved_file(site, head):
    async with managing(site) as manager:
        await manager.press("n")
        await manager.sees("Type a command")
        await manager.fill(job_name="built", job_exclusive="no", job_cores="2")
        await manager.fill(task_command="echo {index}", task_name="map", task_sweep="5-25:10")
        await manager.fill(task_stdout="n.{index}", task_more="retries=1 no_such=1")
        await manager.sees("Task 1: 'no_such' is not a known key")
        await manager.fill(task_memory="1G", task_more="rerunnable=no env='A=x y' runtime=1m")
        await manager.sees("Preview of 3 instances", "echo 15 > n.15", "echo 25 > n.25")
        await manager.press("ctrl+n", *"cat n.*")
        await manager.fill(task_depend="mop")
        await manager.sees("Did you mean map?")
        await manager.fill(task_depend="map")
        await manager.until(lambda: "--depend map" in manager.line)
        line = manager.line

        (site.work / "job.toml").write_text("precious")
        await manager.press("ctrl+f", "enter")
        await manager.sees("exists")
        assert (site.work / "job.toml").read_text() == "precious"
        await manager.click("#replace")
        file_line = await manager.agree()
        await manager.press("ctrl+s")
        await manager.sees("built", "1 Jobs")
    job = newest(head)
    head.call(r.WaitJob(job))
    assert site.out("job", "output", job).split() == ["15", "25", "5"]
    for each in (line, file_line):
        in_shell(site, each)
        assert head.call(r.ExportJob(newest(head))) == head.call(r.ExportJob(job))
    assert newest(head) == job + 2


@pytest.mark.slow
async def test_a_file_opened_in_the_form_keeps_what_is_not_edited(site, head):
    path = site.work / "start.toml"
    path.write_text(
        'name = "two\\nlines"\nhold = true\ncomment = "a\\tb"\n'
        '[[task]]\nscript = "#!/bin/sh\\necho $1\\n"\ncommand = ["{item}"]\nitems = ["a b", "c"]\n'
    )
    expected = read_job_file(path)[0]
    async with managing(site) as manager:
        await manager.press("n", "ctrl+o")
        await manager.fill(path="missing.toml")
        await manager.press("enter")
        await manager.sees("missing.toml", "No such file")
        await manager.fill(path="start.toml")
        await manager.agree()
        await manager.sees("two\\nlines", "Preview of 2 instances", "--file start.toml")
        more = manager.app.screen.query_one("#job-more").value
        await manager.fill(job_more=f"{more} template=Default")
        await manager.sees("Only a job file can say this")
        await manager.press("escape")
        await manager.click_on("Back   ")
        await manager.press("ctrl+s")
        await manager.sees("1 Jobs")
    made = head.call(r.ExportJob(newest(head)))
    assert (made.name, made.comment, made.template) == (expected.name, expected.comment, "Default")
    assert (made.tasks[0].script, made.tasks[0].items) == (expected.tasks[0].script, ["a b", "c"])


@pytest.mark.slow
async def test_a_job_that_the_head_refuses_stays_in_the_form(site, head):
    make(head, "sleep 0", name="original")
    before = newest(head)
    async with managing(site) as manager:
        await manager.sees("original")
        await manager.press("y")
        await manager.sees("sleep 0", "More terms")
        await manager.fill(task_cores="999")
        await manager.press("ctrl+s")
        await manager.sees("999 cores")
        assert newest(head) == before
        await manager.fill(task_cores="2")
        await manager.until(lambda: "--task-cores 2 " in manager.line)
        line = manager.line
        await manager.press("ctrl+s")
        await manager.sees("1 Jobs")
    in_shell(site, line)
    assert head.call(r.ExportJob(before + 1)) == head.call(r.ExportJob(before + 2))


@pytest.mark.slow
async def test_nodes_are_approved_paused_and_resumed_as_their_lines_do(site, head):
    for name in ("aaa", "aab"):
        site.add_node(name, 1, token=head.call(r.MakeNodeToken()))
    wait_until(lambda: len(head.call(r.ListNodes())) == 3)
    async with managing(site) as manager:
        await manager.click_on("2 Nodes")
        await manager.sees("aab", "hpcnode node approve aaa")
        for keys, expected in (
            ("a", ("Ready", "")),
            ("pa b", ("Paused", "a b")),
            ("r", ("Ready", "")),
        ):
            await manager.press(*keys)
            in_shell(site, (await manager.agree()).replace("aaa", "aab"))
            nodes = head.call(r.ListNodes(["aaa", "aab"]))
            assert [(node.state, node.message) for node in nodes] == [expected] * 2
            await manager.sees(expected[0], but_not=["Pending"])


@pytest.mark.slow
async def test_parameters_templates_and_status_are_shown(site, head):
    template = site.work / "short.toml"
    template.write_text('name = "Short"\ndescription = "[b]quick"\n[defaults]\nruntime = "10m"\n')
    site.out("jobtemplate", "add", template)
    async with managing(site) as manager:
        await manager.press("5")
        await manager.click_on("[b]quick")
        await manager.sees('runtime = "10m"')
        assert 'runtime = "10m"' in in_shell(site, manager.line)
        await manager.press("3")
        await manager.sees("allocated", "ash")
        await manager.press("4")
        await manager.click_on("task_retry_count")
        await manager.press("m", "backspace", "7")
        line = await manager.agree()
        assert head.call(r.ListParams())["task_retry_count"] == 7
        head.call(r.SetParams({"task_retry_count": "1"}))
        in_shell(site, line)
        assert head.call(r.ListParams())["task_retry_count"] == 7


@pytest.mark.slow
async def test_the_manager_rides_out_a_head_restart(make_cluster):
    cluster = make_cluster()
    async with managing(cluster) as manager:
        await manager.sees("No jobs yet")
        cluster.head.kill()
        await manager.sees("The head does not answer")
        cluster.start_head()
        cluster.submit("--name", "afterwards", "true")
        await manager.sees("afterwards", but_not=["does not answer"])


@pytest.mark.slow
async def test_long_lists_turn_pages(make_cluster):
    cluster = make_cluster()
    with Connection(cluster.socket) as head:
        make(head, name="the-first")
        for _ in range(200):
            make(head, name="later")
    async with managing(cluster) as manager:
        await manager.sees("] for older")
        await manager.press("right_square_bracket")
        await manager.sees("the-first", but_not=["later"])
        await manager.press("left_square_bracket")
        await manager.sees("later", but_not=["the-first"])


def test_without_a_terminal_it_says_what_to_use(site):
    done = site.run("manager")
    assert done.returncode == 2 and "status --once" in done.stderr
