"""Two linked sites, as their users see them. `home` dialled `far`."""

import json
import os
import secrets

import pytest

from hpcnode.protocol import requests
from tests.grid.sites import call, link, start, until, usage, view, view_of
from tests.slurm.shell import Shell
from tests.support.live import gate, wait_until
from tests.support.needs import needs_root
from tests.support.probe import CALLER, SESSION, check_handed_down, write_probe

pytestmark = needs_root


@pytest.fixture(scope="module")
def pair(make_module_site):
    apps = {"count": {"starter": "/usr/bin/wc"}}
    home = make_module_site("home", {"ash": 2})
    far = make_module_site("far", {"birch": 2}, config={"apps": apps})
    link(home, far)
    return home, far


@pytest.fixture
def home(pair):
    return pair[0]


@pytest.fixture
def far(pair):
    return pair[1]


@pytest.fixture
def closed(session_folder):
    """Makes gates, and opens them all when the test ends."""
    gates = []

    def make():
        gates.append(session_folder / secrets.token_hex(8))
        return gates[-1]

    yield make
    for each in gates:
        each.touch()


def idle(*sites):
    for site in sites:
        wait_until(lambda s=site: not call(s, requests.ListJobs(states=["Queued", "Running"])))


@pytest.fixture(autouse=True)
def _leave_idle(pair):
    idle(*pair)


@pytest.mark.slow
def test_an_experiment_runs_at_another_site_and_its_results_come_home(pair):
    one, other = pair
    job = one.connect().create_job(site=other.name)
    job.add_task("test {v} != 2", name="first", grid={"v": ["007", "2"]})
    write = """printf '{"v": "%s"}' {v} > $HPCNODE_RESULT"""
    second = job.add_task(write, grid={"v": ["007", "2"]}, depend_each="first")
    job.submit().wait()
    assert [(row["state"], row["result.v"]) for row in second.results()] == [
        ("Finished", "007"),
        ("Failed", None),
    ]


@pytest.mark.parametrize("way", ["dialler to listener", "listener to dialler"])
def test_a_job_runs_under_a_pool_account_and_its_files_and_bill_come_home(pair, way):
    one, other = pair if way.startswith("dialler") else pair[::-1]
    data, project = os.urandom(3 << 20), secrets.token_hex(4)
    (one.work / "in.bin").write_bytes(data)
    said = one.out(
        *("job", "submit", "--wait", "--site", other.name, "--project", project),
        *("--stage-in", "in.bin", "--stage-out", "out.bin", "cat in.bin in.bin > out.bin; id -un"),
    )
    [(node, pool)] = other.pools.items()
    assert said.split()[-1] in pool
    assert (one.work / "out.bin").read_bytes() == data * 2
    job = one.json("job", "list", "--all")[-1]
    assert (job["site"], job["nodes"], job["state"]) == (other.name, [node], "Finished")
    usage_report = usage(one, "--project", project)
    assert usage_report == usage(other, "--project", project)
    assert usage_report[f"root@{one.name}"]["core_seconds"] > 0
    assert list(usage(one, "--by", "node", "--project", project)) == [f"{node}@{other.name}"]


def test_tasks_attempts_and_output_of_a_sweep_are_seen_at_home_and_it_can_be_requeued(home, folder):
    script = f"seq {{index}}000; test {{index}} != 3 -o -e {folder}/mended"
    job = home.submit("--site", "far", "--sweep", "1-4", script)
    ended = home.wait(job)
    assert (ended["state"], ended["exit_code"]) == ("Failed", 1)
    assert (ended["counts"]["Finished"], ended["counts"]["Failed"]) == (3, 1)
    assert home.out("job", "output", f"{job}.1.4").split() == [str(n) for n in range(1, 4001)]
    (folder / "mended").touch()
    home.out("job", "requeue", job)
    assert home.wait(job)["state"] == "Finished"
    rows = home.json("job", "listtasks", job, "--expand")
    assert [row["attempts"] for row in rows] == [1, 1, 2, 1]
    history = home.json("task", "view", f"{job}.1.3")["history"]
    assert [(a["number"], a["exit_code"], a["node"]) for a in history] == [
        (1, 1, "birch"),
        (2, 0, "birch"),
    ]


def test_each_attempts_output_comes_home_and_so_does_the_reason_for_a_cut(home, far):
    command = "echo try $HPCNODE_ATTEMPT; seq 5000; [ $HPCNODE_ATTEMPT = 2 ]"
    far.out("cluscfg", "setparams", "output_quota=1B")
    try:
        cut = home.run("job", "submit", "--wait", "--site", "far", "seq 5000")
    finally:
        far.out("cluscfg", "setparams", "output_quota=")
    assert (cut.returncode, cut.stdout) == (0, "") and "output_quota at far" in cut.stderr
    job = home.submit("--site", "far", "--retries", "1", command)
    assert home.wait(job)["state"] == "Finished"
    assert home.out("job", "output", job, "--attempt", "1").startswith("try 1\n1\n")
    assert home.out("job", "output", job).startswith("try 2\n1\n")
    home.out("job", "delete", job)
    assert (home.out("job", "output", job), home.wait(job)["state"]) == ("", "Finished")


def test_a_job_whose_attempts_pass_the_quota_at_home_is_cancelled(home, closed):
    job = home.submit("--site", "far", "--sweep", "1-100000", gate(opened := closed()))
    until(home, job, "Running")
    home.out("cluscfg", "setparams", "record_quota=1B")
    try:
        opened.touch()
        ended = home.wait(job)
    finally:
        home.out("cluscfg", "setparams", "record_quota=")
    assert ended["state"] == "Cancelled" and "record_quota" in ended["message"]


def test_a_running_job_is_watched_listed_and_cancelled_from_home(home, far, closed):
    job = start(home, f"echo so far; {gate(closed())}", site="far")
    assert until(home, job, "Running").counts["Running"] == 1
    wait_until(lambda: home.out("job", "output", job) == "so far\n", "live output")
    assert home.json("task", "view", f"{job}.1")["state"] == "Running"
    [guest] = far.json("site", "jobs")
    assert (guest["owner"], guest["home_id"], guest["direction"]) == ("root@home", job, "received")
    assert guest["accounts"][0].removesuffix("@birch") in far.pools["birch"]
    wait_until(lambda: view_of(home, "far").virtual_jobs == 1, "the far site's load")
    assert "1/2" in home.out("site", "list")
    for words in (("requeue", job), ("modify", job, "--priority", "Lowest"), ("add", job, "true")):
        done = home.run("job", *words)
        assert done.returncode == 1 and "is at site far" in done.stderr
    home.out("job", "modify", job, "--name", "renamed")
    home.out("job", "cancel", job)
    ended = home.wait(job)
    assert (ended["name"], ended["state"]) == ("renamed", "Cancelled")
    assert ended["usage"]["attempts"] == 1
    assert view(far, guest["id"]).state == "Cancelled"


def test_site_any_stays_at_home_while_there_is_room_and_leaves_when_there_is_none(home, closed):
    first = start(home, gate(closed()), site="any")
    assert until(home, first, "Running").site == ""
    second = start(home, "true", site="any")
    local = start(home, "true", site="local")
    assert until(home, second, "Finished").site == "far"
    assert view(home, local).state == "Queued"


def test_a_job_that_has_not_started_there_is_taken_back_when_home_has_room(home, far, closed):
    here, there, marks = closed(), closed(), home.work / "taken-back"
    until(far, start(far, gate(there), runtime="5m"), "Running")
    until(home, start(home, gate(here), runtime="5h"), "Running")
    job = start(home, f"id -un >> {marks}", site="any")
    wait_until(lambda: view(home, job).site == "far", "the job to leave")
    why = wait_until(lambda: (w := home.json("job", "why", job))["expected_start"] and w)
    assert "site far" in why["message"]
    here.touch()
    assert until(home, job, "Finished").site == ""
    there.touch()
    idle(far)
    assert marks.read_text() == "root\n"


def test_a_job_goes_only_to_its_own_architecture_and_passes_the_far_sites_admission(home, far):
    foreign = start(home, "true", site="far", arch="vax")
    assert "refused" in until(home, foreign, "Failed").message
    refuser = far.folder / "refuse"
    refuser.write_text("#!/bin/sh\necho no projects like that\nexit 7\n")
    refuser.chmod(0o755)
    far.out("cluscfg", "setparams", f"submission_filter={refuser}")
    try:
        ended = until(home, start(home, "true", site="far"), "Failed")
    finally:
        far.out("cluscfg", "setparams", "submission_filter=")
    assert ended.cause == "rejected" and "no projects like that" in ended.message


def test_a_guest_gets_no_administrators_priority_even_if_it_is_root_at_home(home, far):
    until(home, start(home, "true", site="far", priority="Highest"), "Finished")
    guest = call(far, requests.ListJobs(owner="root@home"))[-1]
    assert guest.priority == "Normal"


def test_a_secret_reaches_the_task_and_neither_database(home, far):
    value = secrets.token_hex(16)
    words = ("job", "submit", "--wait", "--site", "far", "--secret", "KEY", "echo $KEY | rev")
    assert value[::-1] in home.out(*words, env={"KEY": value})
    for site in (home, far):
        assert not any(value.encode() in f.read_bytes() for f in site.folder.glob("head/head.db*"))


def test_an_application_that_only_the_far_site_has_runs_there(home):
    assert view_of(home, "far").apps == ["count"]
    (home.work / "three").write_text("a\nb\nc\n")
    words = ("--wait", "--site", "far", "--app", "count", "--stage-in", "three")
    assert "3 three" in home.out("job", "submit", *words, "--", "-l", "three")


def test_a_series_follows_its_first_job_to_another_site(home, closed):
    busy = closed()
    blocker = start(home, gate(busy))
    until(home, blocker, "Running")
    first = start(home, "true", site="any", series="md")
    assert until(home, first, "Finished").site == "far"
    busy.touch()
    until(home, blocker, "Finished")
    assert until(home, start(home, "true", site="any", series="md"), "Finished").site == "far"


def test_an_unknown_site_is_refused_and_our_own_name_means_here(home):
    done = home.run("job", "submit", "--site", "fra", "true")
    assert done.returncode == 1 and "Did you mean far?" in done.stderr
    assert until(home, start(home, "true", site="home"), "Finished").nodes == ["ash"]


def test_limits_and_umask_travel_and_the_login_session_does_not(home):
    shell = Shell.on(home)
    line = f"hpcnode job submit --wait --site far --script {write_probe(shell.folder)}"
    check_handed_down(json.loads(shell.out(f"{CALLER} {SESSION} {line}")))
