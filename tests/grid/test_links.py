"""Making, narrowing, losing and removing links."""

import shutil
import signal

import pytest

from hpcnode.protocol import requests
from tests.grid.sites import call, link, start, until, usage, view, view_of, wait_for_site
from tests.support.live import gate, wait_until
from tests.support.needs import needs_root


def refusal(site, *words):
    done = site.run(*words)
    assert done.returncode in (1, 2), done.stdout
    return done.stderr


@pytest.mark.slow
def test_a_token_links_one_site_and_either_side_can_remove_the_link(make_site):
    one, two, twin = make_site("one"), make_site("two"), make_site("one")
    token = two.out("site", "token").strip()
    assert "other head" in refusal(two, "site", "add", token)
    assert "not a site token" in refusal(one, "site", "add", two.out("node", "token").strip())
    assert "Linked with site two" in one.out("site", "add", token)
    assert [site["name"] for site in two.json("site", "list")] == ["one"]
    assert "already linked another" in refusal(twin, "site", "add", token)
    assert "already has a site" in refusal(twin, "site", "add", two.out("site", "token").strip())
    assert "Both sites" in refusal(twin, "site", "add", one.out("site", "token").strip())
    waiting = start(one, "true", site="two", hold=True)
    unused = two.out("site", "token").strip()
    two.out("site", "remove", "one")
    wait_until(lambda: not view_of(one, "two"), "the other side to hear of it")
    assert "no site 'two'" in refusal(one, "job", "modify", waiting, "--release")
    assert "token" in refusal(one, "site", "add", token)
    assert "removed after this token" in refusal(one, "site", "add", unused)
    link(one, two)


@needs_root
@pytest.mark.slow
def test_each_side_narrows_the_link_in_its_own_configuration(make_site, users, folder):
    allowed, barred = users
    offer = {"cores": 2, "guests": ["root"], "max_priority": "BelowNormal"}
    home = make_site("home", config={"sites": {"far": {"users": ["root", allowed.name]}}})
    far = make_site("far", {"birch": 8}, config={"sites": {"home": offer}})
    link(far, home)
    assert view_of(home, "far").cores == 2
    done = home.run("job", "submit", "--site", "far", "true", user=barred)
    assert done.returncode == 1 and "may not send jobs" in done.stderr
    assert home.run("site", "token", user=allowed).returncode == 1
    unwelcome = home.submit("--site", "far", "true", user=allowed)
    assert "takes no jobs of" in until(home, unwelcome, "Failed").message
    large = home.submit("--site", "far", "--cores", "3", "true")
    assert "offers 2" in until(home, large, "Failed").message
    jobs = [start(home, gate(folder / "gate"), site="far") for _ in range(3)]
    assert [until(home, job, "Running").cores for job in jobs[:2]] == [1, 1]
    assert "cores that are offered" in call(home, requests.WhyJob(jobs[2])).message
    assert [job.priority for job in call(far, requests.ListJobs())] == ["BelowNormal"] * 2
    assert "--force" in refusal(home, "site", "remove", "far")
    (folder / "gate").touch()
    until(home, jobs[2], "Finished")


@needs_root
@pytest.mark.slow
def test_a_site_that_is_down_disturbs_nothing_and_its_work_comes_home_later(make_site, folder):
    home, far = make_site("home", {"ash": 1}), make_site("far", {"birch": 2})
    link(home, far)
    away = start(home, f"{gate(folder / 'gate')}; echo back", site="far", exclusive=False)
    doomed = start(home, "sleep 600", site="far", exclusive=False)
    until(home, away, "Running"), until(home, doomed, "Running")
    far.head.process.send_signal(signal.SIGSTOP)
    assert until(home, start(home, "true"), "Finished").nodes == ["ash"]
    far.head.kill()
    assert "cannot be reached" in wait_until(
        lambda: "refused" in (m := view_of(home, "far").message) and m
    )
    pinned = start(home, "true", site="far")
    assert "cannot be reached" in call(home, requests.WhyJob(pinned)).message
    home.out("job", "cancel", doomed)
    assert home.wait(doomed)["state"] == "Cancelled"
    (folder / "gate").touch()
    home.head.kill()
    far.start_head(), home.start_head()
    until(home, away, "Finished"), until(home, pinned, "Finished")
    assert home.out("job", "output", away) == "back\n"
    wait_until(lambda: view(home, doomed).usage.attempts == 1, "the cancelled job's bill")
    assert usage(home, "--site", "far") == usage(far)


@needs_root
@pytest.mark.slow
def test_a_site_that_lost_its_records_runs_nothing_twice_and_the_link_recovers(make_site, folder):
    home, far = make_site("home"), make_site("far", {"birch": 2})
    link(home, far)
    far.head.stop()
    shutil.copytree(far.folder / "head", folder / "old")
    far.start_head()
    wait_for_site(home, "far")
    job = start(home, "sleep 600", site="far")
    until(home, job, "Running")
    far.head.stop()
    shutil.rmtree(far.folder / "head")
    shutil.copytree(folder / "old", far.folder / "head")
    far.start_head()
    assert "may have run there" in until(home, job, "Failed").message
    until(home, start(home, "true", site="far"), "Finished")


def test_a_series_keeps_to_one_machine_though_others_are_free(cluster):
    jobs = [start(cluster, "sleep 0.1", series="one machine") for _ in range(4)]
    assert len({tuple(until(cluster, job, "Finished").nodes) for job in jobs}) == 1
    assert "node" in refusal(cluster, "job", "submit", "--series", "s", "--nodes", "2", "true")


@pytest.mark.slow
def test_past_the_quota_at_home_the_outputs_that_fit_still_come_back(make_site):
    home = make_site("poznan", config={"params": {"file_quota": "1M"}})
    link(home, make_site("gdansk", {"birch": 1}))
    command = "echo why > log.{index}; head -c $((4000000 / {index})) /dev/urandom > out.{index}"
    terms = ["--site", "gdansk", "--sweep", "1,20", "--stage-out", "*.{index}"]
    view = home.wait(home.submit(*terms, command))
    assert view["state"] == "Failed" and "file_quota" in view["message"]
    assert sorted(path.name for path in home.work.iterdir()) == ["log.1", "log.20", "out.20"]


@pytest.mark.slow
def test_a_slurm_script_stays_with_its_files_though_the_template_sends_jobs_away(make_site):
    home = make_site("poznan", {"ash": 1}, accounts=0)
    link(home, make_site("gdansk", {"birch": 1}))
    (home.work / "away.toml").write_text('name = "Default"\n[defaults]\nsite = "gdansk"\n')
    home.out("jobtemplate", "add", "away.toml")
    assert home.wait(home.submit("true"))["nodes"] == ["birch"]
    home.out("slurm", "sbatch", "--wait", "-o", "log", "--wrap", "echo $HPCNODE_NODE")
    assert (home.work / "log").read_text() == "ash\n"
