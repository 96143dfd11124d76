"""A lab upgrades one machine and one environment at a time, while its work goes on."""

import json
import subprocess
from pathlib import Path
from typing import Annotated

import pytest
from msgspec import defstruct

from hpcnode.model import states
from hpcnode.model.errors import Refused
from hpcnode.model.since import Since, readable_in
from hpcnode.protocol import requests
from hpcnode.version import PROTOCOL, VERSION
from tests.grid import sites
from tests.support.live import HPCNODE, gate, wait_until
from tests.support.needs import needs_root

pytestmark = pytest.mark.slow

OLD_PROGRAM = """
import hpcnode
with hpcnode.connect() as cluster:
    job = cluster.create_job(exclusive=False)
    job.add_task("echo {index}", sweep=range(3))
    assert job.submit().wait().state == "Finished"
    print(job.output().decode(), end="")
"""

OLD_ENUMS = """
import enum, json
from hpcnode.model import states
enums = [each for each in vars(states).values() if isinstance(each, enum.EnumType)]
print(json.dumps({each.__name__: list(each) for each in enums if len(each)}))
"""


def restart_as(daemon, program):
    daemon.stop()
    daemon.argv[0] = program
    return daemon


def release_of(cluster, node):
    return cluster.json("node", "view", node)["release"]


def ended_work(cluster, jobs):
    """All that the commands show of `jobs` and of the settings."""
    return {
        "jobs": [cluster.json("job", "view", job) for job in jobs],
        "tasks": [cluster.json("job", "listtasks", job) for job in jobs],
        "output": [cluster.run("job", "output", job).stdout for job in jobs],
        "exports": [cluster.out("job", "export", job) for job in jobs],
        "template": cluster.out("jobtemplate", "view", "Short"),
        "variables": cluster.json("cluscfg", "listenvs"),
    }


def check_ordinary_work(cluster, shims):
    job = cluster.submit("--shared", "--sweep", "1-20", "echo {index} $DATA")
    assert cluster.wait(job)["state"] == "Finished"
    assert cluster.out("job", "output", job).split("\n")[19] == "20 /srv/data"
    assert cluster.out("run", "--shared", "cat", input="typed") == "typed"
    log = cluster.work / f"batch-{job}.log"
    sbatch = [shims / "sbatch", "--wait", "-n2", "-o", log, "--wrap", "srun echo step"]
    env = {**cluster.env, "PATH": f"{shims}:{cluster.env['PATH']}"}
    subprocess.run(sbatch, env=env, cwd=cluster.work, check=True, timeout=90)
    assert log.read_text() == "step\n" * 2


def test_the_old_program_is_the_release_and_not_this_tree(released):
    assert subprocess.check_output([released, "--version"], text=True) == "hpcnode 0.1.0\n"
    assert VERSION != "0.1.0"


def test_a_busy_cluster_is_upgraded_head_first_and_loses_nothing(make_cluster, released):
    cluster = make_cluster(nodes={"ash": 4}, program=released)
    work, shims = cluster.work, cluster.folder / "shims"
    cluster.out("shims", "slurm", shims)
    (work / "short.toml").write_text('name = "Short"\n')
    cluster.out("jobtemplate", "add", "short.toml")
    cluster.out("cluscfg", "setenv", "DATA=/srv/data")
    (work / "in.txt").write_text("staged")
    ended = [
        cluster.submit("--sweep", "1-50", "echo {index}; test {index} != 7"),
        cluster.submit("--template", "Short", "--name", "plain", "echo plain"),
    ]
    staged = cluster.submit("--stage-in", "in.txt", "--stage-out", "out.txt", "cp in.txt out.txt")
    assert [cluster.wait(job)["state"] for job in ended] == ["Failed", "Finished"]
    cluster.wait_for_state(staged, "Finished")
    unsubmitted = cluster.json("job", "new")["id"]
    cluster.out("job", "add", unsubmitted, "echo late")
    long = cluster.submit("--shared", f"echo start >> starts; {gate('go')}; echo end")
    waiting = cluster.submit("--after", long, "echo after")
    wait_until((work / "starts").exists, "the long task to start")
    before = ended_work(cluster, ended)

    restart_as(cluster.head, HPCNODE)
    cluster.start_head()
    cluster.wait_for_node("ash", "Ready")
    assert ended_work(cluster, ended) == before
    assert release_of(cluster, "ash") == "0.1.0"
    assert "ash still has release 0.1.0" in cluster.run("cluscfg", "view").stdout
    check_ordinary_work(cluster, shims)
    python = [Path(released).with_name("python"), "-c", OLD_PROGRAM]
    assert subprocess.check_output(python, env=cluster.env, cwd=work, text=True) == "0\n1\n2\n"
    cluster.program = HPCNODE
    check_ordinary_work(cluster, shims)

    restart_as(cluster.nodes["ash"], HPCNODE).start()
    wait_until(lambda: release_of(cluster, "ash") == VERSION, "the new node to connect")
    for cluster.program in (released, HPCNODE):
        check_ordinary_work(cluster, shims)
    assert cluster.json("job", "view", long)["state"] == "Running"
    # Its shepherd is still the old release's.
    assert cluster.out("slurm", "srun", f"--jobid={long}", "echo", "step") == "step\n"
    (work / "go").touch()
    cluster.out("job", "submit", "--id", unsubmitted)
    for job, output in {long: "end\n", waiting: "after\n", unsubmitted: "late\n"}.items():
        assert cluster.wait(job)["state"] == "Finished"
        assert cluster.out("job", "output", job) == output
    assert (work / "starts").read_text() == "start\n"
    cluster.out("job", "fetch", staged)
    assert (work / "out.txt").read_text() == "staged"


def test_gpus_that_were_granted_by_count_stay_taken(make_cluster, released):
    cluster = make_cluster(program=released)
    cluster.add_node("ash", 4, config={"gpus": 2})
    show = "echo $CUDA_VISIBLE_DEVICES"
    old = cluster.submit("--shared", "--gpus", "1", f"{show}; touch began; {gate('go')}")
    wait_until((cluster.work / "began").exists, "the old task to start")

    def output_of(*words):
        job = cluster.submit("--shared", *words, show)
        assert cluster.wait(job)["state"] == "Finished"
        return cluster.out("job", "output", job)

    restart_as(cluster.head, HPCNODE)
    cluster.start_head()
    cluster.program = HPCNODE
    assert output_of("--gpus", "1") == "1\n"
    assert cluster.json("job", "stats", old)["unmeasured_nodes"] == ["ash"]
    restart_as(cluster.nodes["ash"], HPCNODE).start()
    wait_until(lambda: release_of(cluster, "ash") == VERSION, "the new node to connect")
    assert [gpu["jobs"] for gpu in cluster.json("gpu", "list")] == [[old], []]
    assert output_of("--gpus", "1") == "1\n"
    (cluster.work / "go").touch()
    assert output_of("--gpus", "2") == "0,1\n"
    assert cluster.out("job", "output", old) == "0\n"


def test_each_value_that_a_released_enum_has_gained_has_a_stand_in(released):
    python = [Path(released).with_name("python"), "-I", "-c", OLD_ENUMS]
    old = json.loads(subprocess.check_output(python))
    assert "Cause" in old
    for name, values in old.items():
        assert {readable_in(1, value) for value in getattr(states, name)} == set(values)


def test_old_commands_show_jobs_that_were_preempted_or_wait_for_something_new(
    make_cluster, released
):
    cluster = make_cluster(
        {"limit": [{"who": ["*"], "cores": 1, "borrow": True}]}, nodes={"ash": 2}
    )
    first = cluster.submit("--shared", gate("go"))
    loan = cluster.submit("--shared", "--preemptible", f"touch began; {gate('never')}")
    limited = cluster.submit("--shared", "true")
    wait_until((cluster.work / "began").exists, "the loan to start")
    cluster.out("reservation", "add", "repair", "--start=now", "--duration=1h", "--all-nodes")

    def causes():
        return [each["cause"] for each in cluster.json("task", "view", f"{loan}.1")["history"]]

    wait_until(lambda: causes() == ["preempted"], "the loan to be pre-empted")
    cluster.program = released
    assert causes() == ["requeued"]
    assert {loan, limited} <= {job["id"] for job in cluster.json("job", "list")}
    for job in (first, loan, limited):
        for verb in ("view", "why", "listtasks"):
            cluster.out("job", verb, job)


def test_new_commands_and_nodes_work_with_an_old_head(make_cluster, released):
    cluster = make_cluster(program=released)
    cluster.program = HPCNODE
    cluster.add_node("ash", 2)
    cluster.out("cluscfg", "setenv", "DATA=/srv/data")
    cluster.out("shims", "slurm", cluster.folder / "shims")
    check_ordinary_work(cluster, cluster.folder / "shims")


def test_an_old_head_refuses_a_field_that_it_would_ignore(make_cluster, released):
    fields = [("newer", Annotated[bool, Since(PROTOCOL)], False)]
    request = defstruct("ListParams", fields, bases=(requests.ListParams,))
    with make_cluster(program=released).connect() as cluster:
        assert cluster.connection.call(request())
        with pytest.raises(Refused) as refusal:
            cluster.connection.call(request(newer=True))
    assert refusal.value.remedy == "Upgrade the head."


@pytest.fixture
def make_site(make_cluster, folder):
    yield from sites.site_maker(make_cluster, folder)


@needs_root
def test_sites_of_both_releases_run_each_others_jobs(make_site, released):
    old = make_site("old", {"ash": 1}, program=released)
    new = make_site("new", {"birch": 1})
    sites.link(new, old)
    for home, far, node in ((old, new, "birch"), (new, old, "ash")):
        job = home.submit("--site", far.name, "printenv HPCNODE_NODE")
        assert home.wait(job)["state"] == "Finished"
        assert home.out("job", "output", job) == f"{node}\n"
    refused = new.wait(new.submit("--site", "old", "--os", "debian", "true"))
    assert refused["state"] == "Failed" and "release" in refused["message"]
    refused = new.wait(new.submit("--site", "old", "--preemptible", "true"))
    assert refused["state"] == "Failed" and "too old for preemptible" in refused["message"]
