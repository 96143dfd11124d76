"""Holds, time limits and dependencies for single elements of an array."""

import pytest

from tests.support.live import gate, wait_until

slow = pytest.mark.slow


def restart_head(cluster):
    cluster.head.kill()
    cluster.start_head()


def states(job):
    return f"sacct -nPX -o JobID,State -j {job} | cut -d_ -f2"


@slow
def test_one_element_of_a_held_array_is_released_and_the_rest_keep_no_core(shell, pair):
    job = shell.submit("-H -a 1-4 --wrap true")
    shell.out(f"scontrol release {job}_2")
    shell.wait_for(states(job), "1|PENDING 2|COMPLETED 3|PENDING 4|PENDING")
    shell.wait_for("sinfo -h -p ComputeNodes -o %C", "0/8/0/8")
    restart_head(pair)
    assert shell.out(f"squeue -hr -j {job} -o %r").split() == ["JobHeldUser"] * 3
    assert "task release" in pair.out("job", "why", job)
    shell.out(f"scontrol release {job}")
    shell.wait_for(states(job), "1|COMPLETED 2|COMPLETED 3|COMPLETED 4|COMPLETED")


@slow
def test_elements_of_a_running_array_are_held_and_get_time_limits_of_their_own(shell):
    code = f"{gate('go')}; [ $SLURM_ARRAY_TASK_ID != 3 ] || sleep 1000"
    job = shell.submit(f"-a 1-4%1 -t 30 --wrap '{code}'")
    shell.wait_for(f"squeue -h -j {job}_1 -o %T", "RUNNING")
    shell.out(f"scontrol hold {job}_2 && scontrol update JobId={job}_3 TimeLimit=0:1")
    folded = [line.split() for line in shell.out(f"squeue -h -j {job} -t PD").splitlines()]
    assert [(row[0], row[-1]) for row in folded] == [
        (f"{job}_[2]", "(JobHeldUser)"),
        (f"{job}_[3-4]", "(JobArrayTaskLimit)"),
    ]
    assert shell.out(f"squeue -h -j {job}_[3-4] -o %l").split() == ["0:01", "30:00"]
    for refused in ("_1 TimeLimit=5", "_9 TimeLimit=5", "_2 JobName=x", " Colour=red"):
        assert shell.run(f"scontrol update JobId={job}{refused}").returncode == 1
    shell.out(f"scontrol update JobId={job} ArrayTaskThrottle=2; touch go")
    shell.wait_for(states(job), "1|COMPLETED 2|PENDING 3|TIMEOUT 4|COMPLETED")
    shell.out(f"scancel {job}")


@slow
def test_a_job_waits_for_single_elements_also_across_a_restart(shell, pair):
    array = shell.submit(
        f"-a 1-3 --wrap '{gate('go$SLURM_ARRAY_TASK_ID')}; [ $SLURM_ARRAY_TASK_ID != 2 ]'"
    )
    waits = (
        "afterok:{0}_1",
        "afterok:{0}_2",
        "afternotok:{0}_2",
        "after:{0}_3",
        "afterany:{0}_1:{0}_3",
    )
    jobs = [shell.submit(f"-d {wait.format(array)} --wrap true") for wait in waits]
    listing = f"sacct -nX -o State -j {','.join(map(str, jobs))}"
    shell.wait_for(listing, "PENDING PENDING PENDING COMPLETED PENDING")
    assert f"instance {array}.1.1 to finish" in pair.out("job", "why", jobs[0])
    restart_head(pair)
    shell.out("touch go1 go2")
    shell.wait_for(listing, "COMPLETED CANCELLED COMPLETED COMPLETED PENDING")
    assert "no index 9" in shell.run(f"sbatch -d afterok:{array}_9 --wrap true").stderr
    shell.out(f"scontrol update JobId={jobs[4]} Dependency=afterok:{array}_1")
    shell.wait_for(listing, "COMPLETED CANCELLED COMPLETED COMPLETED COMPLETED")
    shell.out("touch go3")
    shell.wait_for(states(array), "1|COMPLETED 2|FAILED 3|COMPLETED")
    shell.out(f"sbatch -W -d afternotok:{array}_2 --wrap true")


@slow
def test_the_native_commands_keep_to_the_template(pair):
    (pair.work / "short.toml").write_text(
        'name = "short"\n[task_limits]\nruntime = { max = "1h" }\n'
    )
    pair.out("jobtemplate", "add", pair.work / "short.toml")
    job = pair.submit("--hold", "--template", "short", "--sweep", "1-2", "true")
    assert "template" in pair.run("task", "modify", f"{job}.1.2", "--runtime", "2h").stderr
    pair.out("task", "modify", f"{job}.1.2", "--runtime", "1m")
    pair.out("task", "hold", f"{job}.1.2")
    view = pair.json("task", "view", f"{job}.1.2")
    assert (view["held"], view["runtime_seconds"]) == (1, 60)
    pair.out("job", "modify", job, "--release")
    pair.out("task", "release", job)
    pair.out("job", "wait", job)


@slow
def test_short_instances_that_wait_on_a_node_are_held_too_and_each_runs_once(pair, shell):
    code = f"echo {{index}} >> ran; [ {{index}} -lt 40 ] || {{ {gate('go')}; }}"
    job = pair.submit("--shared", "--sweep", "1-300", code, cwd=shell.folder)
    wait_until(lambda: sum(int(n) >= 40 for n in shell.read("ran").split()) == 8)  # on every core
    pair.out("task", "hold", f"{job}.1.40-300")
    wait_until(lambda: pair.json("task", "view", f"{job}.1")["held"] == 300 - 39 - 8)
    shell.out("touch go")
    pair.wait_for_state(job, "Queued")
    assert sum(int(n) >= 40 for n in shell.read("ran").split()) == 8
    pair.out("task", "release", job)
    assert pair.wait(job)["state"] == "Finished"
    assert sorted(map(int, shell.read("ran").split())) == list(range(1, 301))
