"""Application queues, with MOPAC as the real program."""

import os
import pwd
import re

import pytest

import hpcnode
from hpcnode.formats.config import read_head_config
from hpcnode.model.settings.apps import read_app, with_files
from hpcnode.model.specs import TaskSpec
from tests.support.needs import REPOSITORY, needs_programs

EXAMPLE = REPOSITORY / "conf/apps"
WATER = "PM7 {}\nwater\n\nO 0 0 0\nH 0.96 0 0\nH -0.24 0.93 0\n"


@pytest.fixture(scope="module")
def lab(make_module_cluster, session_folder):
    """The shipped profile and starter, around a stand-in for the licensed program."""
    g16 = session_folder / "gaussian/g16"
    (g16 / "bsd").mkdir(parents=True)
    (g16 / "bsd/g16.profile").write_text("export READY=yes\n")
    (g16 / "g16").write_text('#!/bin/sh\necho $READY; read name; echo run >> "$name.chk"\n')
    (g16 / "g16").chmod(0o755)
    gaussian = read_head_config(str(EXAMPLE / "gaussian.toml")).apps["gaussian"]
    gaussian |= {"starter": str(EXAMPLE / "gaussian-starter"), "env": {"g16root": str(g16.parent)}}
    apps = {
        "gaussian": gaussian,
        "mopac": {
            "starter": "/usr/bin/mopac",
            "inputs": "{file}",
            "outputs": "{stem}.out",
            "both": "{stem}.den",
        },
        "env": {
            "starter": ["/bin/sh", "-c", 'echo usual "$@"; env', "-"],
            "node_starters": {"chem*": "/bin/echo special"},
            "Dedicated-Nodes": "chem*",
            "users": [pwd.getpwuid(os.geteuid()).pw_name],
        },
    }
    return make_module_cluster({"apps": apps}, nodes={"ash": 2, "chem1": 2})


def run(lab, app, command, task=None, **terms):
    with lab.connect() as head:
        job = head.create_job(app=app, **terms)
        job.add_task(command, **(task or {}))
        return job.submit().wait(), job.output().decode()


@needs_programs("mopac")
def test_a_real_program_gets_its_input_returns_its_log_and_restarts_from_its_own_file(lab, here):
    (here / "water.mop").write_text(WATER.format("DENOUT"))
    lab.out("job", "submit", "--wait", "--app", "mopac", "water.mop", cwd=here)
    heat = re.search(r"FINAL HEAT OF FORMATION = +(\S+)", (here / "water.out").read_text())
    assert float(heat[1]) == pytest.approx(-57.8, abs=0.2)  # kcal/mol
    assert sorted(os.listdir(here)) == ["water.den", "water.mop", "water.out"]

    (here / "water.mop").write_text(WATER.format("OLDENS 1SCF"))
    run(lab, "mopac", ["water.mop"])
    assert "FINAL HEAT" in (here / "water.out").read_text()
    (here / "water.den").unlink()
    run(lab, "mopac", ["water.mop"])
    assert "FINAL HEAT" not in (here / "water.out").read_text()


def test_the_shipped_profile_carries_the_checkpoint_both_ways(lab, here):
    (here / "water.inp").write_text("water\n")
    (here.parent / "far ice.inp").write_text("far ice\n")
    for _ in range(2):
        assert run(lab, "gaussian", ["water.inp"])[0].state == "Finished"
    assert [(here / f"water.{end}").read_text() for end in ("log", "chk")] == ["yes\n", "run\n" * 2]
    run(lab, "gaussian", ["../far ice.inp"])
    assert (here / "far ice.log").read_text() == "yes\n"
    (here / "ice.inp").write_text("ice\n")
    run(lab, "gaussian", ["{item}"], {"items": ["water.inp", "ice.inp"]})
    assert [(here / f"{n}.chk").read_text() for n in ("water", "ice")] == ["run\n" * 3, "run\n"]
    for command, said in ((["absent.inp"], "does not exist"), (None, "needs a file")):
        with pytest.raises(hpcnode.BadInput, match=said):
            run(lab, "gaussian", command)


def test_the_starter_differs_by_node_and_sees_nothing_of_the_users_shell(lab, here, monkeypatch):
    monkeypatch.setenv("BASH_ENV", "planted")
    _, said = run(lab, "env", "$(id) ; b", asked_nodes="ash")
    assert said.startswith("usual $(id) ; b\n") and "planted" not in said
    assert f"PWD={lab.folder}/scratch-ash/" in said
    assert run(lab, "env", ["a"], asked_nodes="chem1")[1] == "special a\n"


@pytest.mark.parametrize(
    ("task", "job"),
    [
        ({"script": "id"}, {}),
        ({"env": {"LD_PRELOAD": "./mine.so"}}, {}),
        ({"workdir": "/tmp"}, {}),
        ({"container": "mine.sif"}, {}),
        ({"mount": ["mine:/usr/bin/env"]}, {}),
        ({}, {"job_env": {"PATH": "."}}),
        ({}, {"secret": ["PATH"]}),
    ],
)
def test_nothing_that_could_swap_the_program_is_accepted(lab, here, task, job):
    with pytest.raises(hpcnode.HpcnodeError, match=f"takes no {next(iter(task | job))}"):
        run(lab, "env", ["a"], task, **job)


def test_a_dedicated_node_takes_nothing_else(lab, here):
    assert run(lab, None, ["true"], {"sweep": "1-8"})[0].nodes == ["ash"]
    for app in (None, "gaussian"):
        (here / "a").touch()
        with pytest.raises(hpcnode.Refused, match="runs only env"):
            run(lab, app, ["a"], asked_nodes="chem1")


def test_only_those_named_may_use_it_and_the_list_says_so(lab, users):
    done = lab.run("job", "submit", "--app", "env", "a", user=users[0])
    assert done.returncode == 1 and "may not use the application env" in done.stderr
    listed = {app["name"]: app["allowed"] for app in lab.json("app", "list", user=users[0])}
    assert listed == {"env": False, "gaussian": True, "mopac": True}
    assert "Did you mean mopac?" in lab.run("job", "submit", "--app", "mopak", "a").stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "has no starter"),
        ('starter = "g16"', "not an absolute path"),
        ('starter = "/a"\nouputs = ["x"]', "Did you mean outputs?"),
        ('starter = "/a"\noutputs = ["{name}.log"]', "stands for nothing"),
        ('starter = "/a"\noutputs = ["../x"]', "outside"),
        ('starter = "/a"\nnode_starters = "/b"', "not a table"),
    ],
)
def test_a_mistake_in_a_profile_is_named(folder, line, said):
    (folder / "head.toml").write_text(f"[apps.a]\n{line}\n")
    with pytest.raises(hpcnode.BadInput, match=said):
        read_head_config(str(folder / "head.toml"))


def test_an_exported_job_gains_no_files_when_it_is_submitted_again():
    app = read_app("a", {"starter": "/a", "inputs": "{file}", "both": "{stem}.chk"})
    once = with_files("a", app, TaskSpec(command=["-v", "/data/w.inp"]))
    assert once.stage_in == ["/data/w.inp", "{optional}/data/w.chk"]
    assert once.stage_out == ["{optional}w.chk"]
    assert with_files("a", app, once) == once
