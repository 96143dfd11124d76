"""A real Slurm as a site."""

import json
import os
import tomllib

import pytest
import tomli_w

from tests.grid.sites import usage, view_of, wait_for_site
from tests.slurm.shell import Shell
from tests.support.live import gate, wait_until
from tests.support.needs import REPOSITORY, needs_programs, needs_root
from tests.support.probe import CALLER, SESSION, check_handed_down, write_probe
from tests.support.slurm import PrivateSlurm, needs_slurm

pytestmark = [needs_root, needs_slurm, needs_programs("time"), pytest.mark.slow]


@pytest.fixture(scope="module")
def slurm(session_folder):
    with PrivateSlurm(session_folder / "slurm", cores=4) as private:
        yield private


@pytest.fixture(scope="module")
def home(slurm, make_module_cluster, users):
    profile = tomllib.loads((REPOSITORY / "conf/sites/slurm.toml").read_text())
    (slurm.folder / "profile.toml").write_text(
        tomli_w.dumps(profile | {"poll": "0.2s", "env": slurm.env | {"FOR_SBATCH": "1"}})
    )
    (slurm.folder / "jobs").mkdir()
    (slurm.folder / "jobs").chmod(0o1777)
    iron = {"profile": f"{slurm.folder}/profile.toml", "folder": f"{slurm.folder}/jobs"}
    config = {"site_name": "home", "sites": {"iron": iron | {"account": users[0].name}}}
    cluster = make_module_cluster(config, prefix=slurm.prefix)
    cluster.add_node("ash", 1, prefix=slurm.prefix)
    wait_for_site(cluster, "iron")
    return cluster


def queued(slurm):
    return slurm.run("squeue", "-h", "-o", "%T").stdout.split()


def test_files_go_both_ways_and_usage_comes_back(home, slurm, users):
    site = view_of(home, "iron")
    assert (site.kind, site.cores) == ("slurm", 4)
    data = os.urandom(2 << 20)
    for index in (1, 2):
        (home.work / f"in.{index}").write_bytes(data * index)
    burn = "i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done"
    said = home.out(
        *("job", "submit", "--wait", "--site", "iron", "--sweep", "1-2", "--project", "both"),
        *("--stage-in", "in.{index}", "--stage-out", "out.{index}", "--env", "ODD=a 'b' $c"),
        f'{burn}; cp in.{{index}} out.{{index}}; echo "$(id -un) $SLURM_JOB_PARTITION $ODD"',
    )
    assert said.count(f"{users[0].name} main a 'b' $c\n") == 2
    assert [(home.work / f"out.{n}").read_bytes() for n in (1, 2)] == [data, data * 2]
    usage_report = usage(home, "--by", "node", "--project", "both")["slurm1@iron"]
    assert (usage_report["jobs"], usage_report["attempts"]) == (1, 2)
    assert 0.05 < usage_report["cpu_seconds"] < usage_report["core_seconds"] + 0.1
    assert usage_report["peak_memory_bytes"] > 100_000
    wait_until(lambda: not os.listdir(slurm.folder / "jobs"), "the folders to be removed")


def test_a_result_comes_back(home):
    job = home.submit("--site", "iron", """echo '{"loss": 1}' > "$HPCNODE_RESULT" """)
    home.wait(job)
    assert [row["result"] for row in home.json("job", "results", job)] == [{"loss": 1}]


def test_exit_codes_dependencies_and_time_limits_mean_what_they_do_at_home(home):
    tasks = [
        {"name": "bad", "command": "cd . && exit 3", "runtime": "1h"},
        {"name": "after", "command": "true", "depend": ["bad"]},
        {"name": "slow", "command": ["sleep", "600"], "runtime": "0.5s"},
        {"name": "good", "command": ["echo", "$HOME; `id`"]},
        {"name": "then", "command": "true", "depend": ["good"]},
    ]
    (home.work / "job.toml").write_text(tomli_w.dumps({"site": "iron", "task": tasks}))
    job = home.submit("--file", "job.toml")
    assert home.wait(job)["exit_code"] == 3
    causes = [task["cause"] for task in home.json("job", "listtasks", job)]
    assert causes == ["exit_code", "dependency", "time_limit", "success", "success"]
    assert home.out("job", "output", f"{job}.4") == "$HOME; `id`\n"


def test_a_job_gets_the_users_variables_and_none_that_we_set_for_slurm(home):
    script = 'echo "${LC_ALL-unset} ${FOR_SBATCH-unset}"; module'
    words = ("job", "submit", "--wait", "--site", "iron", "--", "bash", "-c", script)
    env = {"BASH_FUNC_module%%": "() {  echo ran\n}"}
    assert home.out(*words, env=env).endswith("unset unset\nran\n")
    assert home.out(*words, env=env | {"LC_ALL": "C.UTF-8"}).endswith("C.UTF-8 unset\nran\n")


def test_several_writers_to_one_file_lose_no_line(home):
    words = ("job", "submit", "--wait", "--site", "iron")
    mix = "echo a; echo b >> /dev/stdout; echo c"
    assert home.out(*words, mix).endswith("a\nb\nc\n")
    home.out(*words, "--stdout", "out", "--stage-out", "out", mix)
    assert (home.work / "out").read_text() == "a\nb\nc\n"


@pytest.mark.parametrize("limit", ["infinite", "1h"])
def test_a_cancelled_program_has_time_to_save_behind_our_shell(home, folder, limit):
    folder.chmod(0o777)
    program = f"trap 'sleep 1; touch {folder}/saved; exit' TERM; touch {folder}/ready; sleep 600"
    line = f'cd . && sh -c "{program}" > log; touch {folder}/next'
    job = home.submit("--site", "iron", "--task-runtime", limit, line)
    wait_until((folder / "ready").exists)
    home.out("job", "cancel", job)
    assert home.wait(job)["state"] == "Cancelled"
    assert sorted(os.listdir(folder)) == ["ready", "saved"]


def test_the_time_limit_reaches_a_program_behind_our_shell(home):
    program = "trap 'echo saved; exit' TERM; sleep 600"
    job = home.submit("--site", "iron", "--task-runtime", "2s", f'sh -c "{program}"; echo next')
    home.wait(job)
    assert [task["cause"] for task in home.json("job", "listtasks", job)] == ["time_limit"]
    assert home.out("job", "output", job) == "saved\n"


def test_a_job_outlives_the_head_runs_once_and_can_be_cancelled(home, slurm):
    marks = home.work / "marks"
    job = home.submit("--site", "iron", f"echo x >> {marks}; echo begun; sleep 600")
    home.wait_for_state(job, "Running")
    home.head.kill()
    home.start_head()
    wait_until(lambda: home.out("job", "output", job) == "begun\n", "live output")
    wait_for_site(home, "iron")
    home.out("job", "cancel", job)
    ended = home.wait(job)
    assert (ended["state"], ended["usage"]["attempts"]) == ("Cancelled", 1)
    assert (queued(slurm), marks.read_text()) == ([], "x\n")


def test_a_job_overflows_to_slurm_and_is_taken_back_if_it_waits_there(home, slurm, folder):
    home.wait_for_state(home.submit("--runtime", "9h", gate(folder / "here")), "Running")
    assert home.wait(home.submit("--site", "any", "true"))["site"] == "iron"
    filler = slurm.run("sbatch", "--parsable", "-c", 4, "--wrap", "sleep 600").stdout.strip()
    wait_until(lambda: queued(slurm) == ["RUNNING"])
    job = home.submit("--site", "any", "id -un")
    wait_until(lambda: "There it is job" in home.json("job", "why", job)["message"])
    (folder / "here").touch()
    assert home.wait(job)["site"] == ""
    assert (home.out("job", "output", job), queued(slurm)) == ("root\n", ["RUNNING"])
    slurm.run("scancel", filler)


def test_what_slurm_or_the_profile_cannot_do_is_refused_with_the_reason(home):
    done = home.run("job", "submit", "--site", "iron", "--gpus", "1", "true")
    assert done.returncode == 1 and "cannot honour gpus" in done.stderr
    ended = home.wait(home.submit("--site", "iron", "--memory", "900G", "true"))
    assert ended["cause"] == "rejected" and "sbatch failed" in ended["message"]


def test_the_defaults_of_homes_template_stay_at_home(home):
    (home.work / "homely.toml").write_text(
        'name = "Homely"\ndefaults.node_groups = ["ComputeNodes"]\nlimits.nodes.max = 2\n'
        'task_defaults = { required_nodes = ["ash"], retries = 1 }\n'
    )
    home.out("jobtemplate", "add", "homely.toml")
    words = ("--template", "Homely", "--site", "iron")
    ended = home.wait(home.submit(*words, "true"))
    assert (ended["state"], ended["site"]) == ("Finished", "iron")
    ended = home.wait(home.submit(*words, "false"))
    assert (ended["state"], ended["usage"]["attempts"]) == ("Failed", 1)
    refused = home.run("job", "submit", *words, "--node-groups", "ComputeNodes", "true")
    assert "cannot honour node_groups." in refused.stderr


def test_limits_and_umask_travel_and_the_login_session_does_not(home):
    shell = Shell.on(home)
    line = f"hpcnode job submit --wait --site iron --script {write_probe(shell.folder)}"
    check_handed_down(json.loads(shell.out(f"{CALLER} {SESSION} {line}")))
