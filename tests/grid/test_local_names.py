"""Home's defaults stay at home, and applications that only another site has."""

import pytest

from hpcnode.head.views.federation import far_apps
from hpcnode.model.execution.local_names import marked, without_homes
from hpcnode.model.specs import JobSpec
from hpcnode.protocol import requests
from hpcnode.protocol.grid import AppFiles
from tests.grid.sites import call, link, start, until, usage, wait_for_site
from tests.support.live import gate
from tests.support.needs import needs_root

TEMPLATE = """
name = "Homely"
[defaults]
node_groups = ["general"]
asked_nodes = ["ash"]
license = { solver = 1 }
project = "home-project"
runtime = "1h"
[task_defaults]
required_nodes = ["ash"]
workdir = "/usr/share"
"""
SORT = 'sort "$0" > "${0%.*}.out"; echo done > summary; echo mine > .profile'


@pytest.fixture(scope="module")
def pair(make_module_site):
    config = {"node_groups": {"general": ["*"]}, "licenses": {"solver": 4}}
    home = make_module_site("home", {"ash": 1}, config=config)
    app = {"starter": ["/bin/sh", "-c", SORT], "inputs": ["{file}", "{optional}private"]}
    app["outputs"] = ["{stem}.out", "summary", ".profile"]
    config = {"node_groups": {"fast": ["*"]}, "apps": {"sorter": app}}
    far = make_module_site("far", {"birch": 2}, config=config)
    link(home, far)
    (home.work / "homely.toml").write_text(TEMPLATE)
    home.out("jobtemplate", "add", "homely.toml")
    return home, far


def last_guest(far):
    return call(
        far,
        requests.ExportJob(
            max(job.id for job in call(far, requests.ListJobs(states=["Finished"])))
        ),
    )


@needs_root
def test_the_templates_names_stay_and_the_users_travel(pair):
    home, far = pair
    job = start(home, "true", template="Homely", site="far")
    assert until(home, job, "Finished").site == "far"
    there = last_guest(far)
    assert (there.node_groups, there.asked_nodes, there.license, there.project) == (None,) * 4
    assert (there.tasks[0].required_nodes, there.tasks[0].workdir) == (None, None)
    assert there.runtime == 3600
    assert "home-project" in usage(home, "--by", "project")

    job = home.submit("--template", "Homely", "--site", "far", "--hold", "true")
    home.out("job", "modify", job, "--node-groups", "fast", "--project", "joint", "--release")
    until(home, job, "Finished")
    there = last_guest(far)
    assert (there.node_groups, there.project, there.asked_nodes) == (["fast"], "joint", None)


@needs_root
def test_a_default_does_not_keep_a_job_from_any_site(pair, folder):
    home, _ = pair
    blocker = start(home, gate(folder / "open"))
    until(home, blocker, "Running")
    job = start(home, "true", template="Homely", site="any")
    assert until(home, job, "Finished").site == "far"
    (folder / "open").touch()
    until(home, blocker, "Finished")


@needs_root
@pytest.mark.parametrize("where", [(), ("--site", "any"), ("--site", "far")])
def test_an_application_of_the_far_site_runs_there_with_its_files(pair, folder, where):
    home, _ = pair
    (folder / "fruit.txt").write_text("pear\napple\n")
    (folder / "private").write_text("not for them")
    done = home.run("job", "submit", "--wait", *where, "--app", "sorter", "fruit.txt", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert (folder / "fruit.out").read_text() == "apple\npear\n"
    assert (folder / "summary").exists() and not (folder / ".profile").exists()
    assert "'private', which travels only with --stage-in" in done.stderr
    assert "'.profile', which travels only with --stage-out" in done.stderr


@needs_root
def test_refusals_say_where_the_application_is(pair, folder):
    home, _ = pair
    (folder / "in.txt").touch()
    assert [(app["name"], app["site"]) for app in home.json("app", "list")] == [("sorter", "far")]
    assert "far" in home.out("app", "list")
    for words, said in (
        (("--app", "sorter", "--site", "local"), "is only at far. Give --site far."),
        (("--app", "sorter", "--asked-nodes", "ash"), "keeps it here"),
        (("--app", "sortr", "--site", "any"), "Did you mean sorter?"),
    ):
        done = home.run("job", "submit", *words, "in.txt", cwd=folder)
        assert done.returncode and said in " ".join(done.stderr.split())


@needs_root
def test_it_waits_with_its_files_for_a_site_that_is_down(pair, folder):
    home, far = pair
    far.head.stop()
    home.head.stop()
    home.start_head()
    (folder / "in.txt").write_text("b\na\n")
    job = home.submit("--app", "sorter", "in.txt", cwd=folder)
    assert "waits for a site that has sorter" in home.out("job", "why", job)
    far.start_head()
    wait_for_site(home, "far")
    home.out("job", "wait", job, cwd=folder)
    assert (folder / "in.out").read_text() == "a\nb\n"


def test_what_a_filter_adds_to_a_users_list_stays_at_home():
    asked = JobSpec(node_groups=["gpu"], license={"own": 1}, project="chem")
    admitted = JobSpec(node_groups=["gpu", "x"], license={"own": 1, "y": 2}, project="Chem")
    once = marked(asked, admitted, None)
    for spec in (once, marked(once, admitted, once)):
        assert without_homes(spec) == JobSpec(
            node_groups=["gpu"], license={"own": 1}, project="Chem"
        )


def test_another_site_cannot_choose_any_file_of_the_users():
    wild = ["/etc/passwd", "../up", ".ssh/key", "a/.b", "{optional}.netrc", "{stem}/../x", ".", ""]
    app = far_apps.trusted(
        AppFiles("", [*wild, "*", "{file}"], [*wild, "log"], [*wild, "{stem}.d"])
    )
    assert (app.inputs, app.outputs, app.both) == (["{file}"], ["log"], ["{stem}.d"])
