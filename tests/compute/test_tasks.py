"""What a task is given, and what becomes of it, with real processes."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest

from tests.compute.helpers import ended, lines_of, pids_in, run, submit
from tests.support.live import gate, is_alive, wait_until

PRINT_ENV = ["env", "-0"]
CPUS = "grep Cpus_allowed_list /proc/self/status | cut -f2"


def env_of(cluster, **terms):
    return dict(
        entry.split("=", 1) for entry in run(cluster, PRINT_ENV, **terms)[1].split("\0")[:-1]
    )


def test_arguments_arrive_byte_for_byte(cluster):
    words = ["a b.txt", "", "$HOME; '", "é\udcff", "%s*"]
    assert run(cluster, ["printf", "%s|", *words])[1] == "|".join(words) + "|"


def test_the_environment_is_layered_and_stale_variables_are_dropped(cluster, monkeypatch):
    for name in (
        "KEPT",
        "BY_JOB",
        "BY_TASK",
        "GONE",
        "SLURM_JOB_ID",
        "CCP_X",
        "CUDA_VISIBLE_DEVICES",
    ):
        monkeypatch.setenv(name, "origin")
    env = env_of(
        cluster,
        job={"job_env": {"BY_JOB": "job", "BY_TASK": "job"}, "name": "layers"},
        env={"BY_TASK": "task", "HPCNODE_CORES": "99"},
        unset_env=["GONE"],
        cores=2,
        runtime="1h",
    )
    node = env["HPCNODE_NODE"]
    assert not {"GONE", "SLURM_JOB_ID", "CCP_X"} & env.keys()
    assert (
        env.items()
        >= {
            "KEPT": "origin",
            "BY_JOB": "job",
            "BY_TASK": "task",
            "CUDA_VISIBLE_DEVICES": "",
            "OMP_NUM_THREADS": "2",
            "HPCNODE_CORES": "2",
            "HPCNODE_NODES": f"{node}:2",
            "HPCNODE_ATTEMPT": "1",
            "HPCNODE_SECONDS_LEFT": "3600",
            "CCP_NODES": f"1 {node} 2",
            "CCP_JOBNAME": "layers",
            "CCP_TASKINSTANCEID": "0",
            "CCP_RUNTIME": "3600",
            "PWD": str(cluster.work),
        }.items()
    )
    clean = env_of(cluster, clean_env=True, env={"OMP_NUM_THREADS": "7"})
    assert "KEPT" not in clean and clean["OMP_NUM_THREADS"] == "7" and "/bin" in clean["PATH"]


def test_a_task_inherits_no_descriptor_and_no_ignored_signal(cluster):
    assert run(cluster, ["ls", "/proc/self/fd"])[1].split() == ["0", "1", "2", "3"]
    ignored = int(run(cluster, ["grep", "SigIgn", "/proc/self/status"])[1].split()[1], 16)
    assert ignored & 0x7FFFFFFF == 0


def test_scratch_is_private_and_removed(cluster):
    script = 'cd "$HPCNODE_SCRATCH"; pwd; stat -c %a .; mkdir -p a/b; touch a/b/c; chmod 0 a/b a'
    scratch, mode = run(cluster, script)[1].split()
    assert mode == "700" and not Path(scratch).exists()


def test_streams_go_to_files_in_folders_made_for_them(cluster, folder):
    (folder / "in.1").write_text("data\n")
    both = {"stdout": "new/dir/{index}", "stderr": "./new/dir/{index}", "workdir": str(folder)}
    for _ in range(2):
        run(cluster, "cat; echo error >&2; echo end", stdin="in.{index}", sweep="1", **both)
    run(cluster, "echo more", append=True, sweep="1", **both)
    assert (folder / "new/dir/1").read_text() == "data\nerror\nend\nmore\n"


@pytest.mark.parametrize(
    ("command", "terms", "named"),
    [
        (["pwd"], {"workdir": "/no/such/folder"}, "/no/such/folder"),
        (["no-such-program"], {}, "no-such-program"),
        (["/etc/passwd"], {}, "/etc/passwd"),
        (["cat"], {"stdin": "/no/such/file"}, "/no/such/file"),
        (["cat"], {"stdin": "/etc"}, "/etc"),
        (["pwd"], {"stdout": "/proc/no/out"}, "/proc/no/out"),
        (None, {"script": "#!/no/such/shell\n"}, "/no/such/shell"),
    ],
)
def test_a_start_failure_names_the_thing_and_the_node(cluster, command, terms, named):
    task, output = run(cluster, command, job={"asked_nodes": ["ash"]}, **terms)
    assert (task.state, task.cause, task.exit_code, output) == ("Failed", "start_failed", None, "")
    assert named in task.message and "ash" in task.message


def test_scripts_run_by_their_first_line_or_by_sh(cluster, folder):
    python = f"#!{sys.executable} -S\nimport sys; print(sys.argv[1:])"
    assert run(cluster, ["a b", "c"], script=python)[1] == "['a b', 'c']\n"
    assert run(cluster, None, script="echo {index} $#")[1] == "{index} 0\n"
    (folder / "bare").write_text("echo bare $1")
    (folder / "bare").chmod(0o755)
    assert run(cluster, ["bare", "x"], env={"PATH": str(folder)})[1] == "bare x\n"


def test_exit_codes_and_signals_are_judged(cluster):
    assert run(cluster, "exit 3", valid_exit_codes="0,3")[0].state == "Finished"
    assert run(cluster, "true", valid_exit_codes="3")[0].cause == "exit_code"
    task = run(cluster, "kill -SEGV $$")[0]
    assert (task.cause, task.exit_code, task.history[0].signal) == ("signal", 139, 11)


def test_the_start_and_end_of_long_output_are_kept_and_can_be_seen_while_it_runs(cluster, folder):
    job = submit(
        cluster, f"echo first; head -c 3000000 /dev/zero; echo last; {gate(folder / 'go')}"
    )
    wait_until(lambda: job.output().startswith(b"first\n"))
    (folder / "go").touch()
    ended(job)
    assert job.output() == b"first\n" + bytes((1 << 20) - 11) + b"last\n"


RUNAWAYS = """
sleep 600 & echo $! >> pids
setsid sh -c 'env -i sleep 600 & echo $! >> pids'
sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 600' &
while [ $(wc -l < pids) -lt 3 ]; do sleep 0.01; done
"""


def test_every_process_is_gone_when_a_cancelled_task_ends(cluster, folder):
    job = submit(cluster, RUNAWAYS + "sleep 600", workdir=str(folder))
    pids = pids_in(folder / "pids", 3)
    job.cancel()
    assert ended(job).state == "Cancelled"
    assert not any(map(is_alive, pids))


def test_what_a_task_leaves_running_is_ended_and_counted(cluster, folder):
    burn = f"({sys.executable} -Sc 'import time\nwhile time.process_time() < 0.1: pass'; >done) &"
    task = run(cluster, f"({burn}); {gate('done')}{RUNAWAYS}", workdir=str(folder))[0]
    assert (task.state, task.exit_code) == ("Finished", 0)
    assert task.history[0].cpu_seconds >= 0.1
    assert not any(map(is_alive, pids_in(folder / "pids", 3)))


@pytest.mark.slow
def test_submitting_and_cancelling_in_a_row_leaves_nothing(cluster, folder):
    jobs = []
    for _ in range(200):
        jobs.append(submit(cluster, "echo $$ >> pids; exec sleep 600", workdir=str(folder)))
        jobs[-1].cancel()
    assert {job.wait().state for job in jobs} == {"Cancelled"}
    assert not any(
        is_alive(int(pid)) for path in folder.glob("pids") for pid in lines_of(path, 0) or ()
    )
    assert [node.cores_used for node in cluster.connect().nodes()] == [0, 0]


def test_the_limit_that_was_passed_is_named(cluster):
    own = submit(cluster, "sleep 600", runtime="200ms", job={"runtime": "1h"})
    jobs = submit(cluster, "sleep 600", job={"runtime": "500ms"})
    assert (ended(own).cause, ended(jobs).cause) == ("time_limit", "job_time_limit")


@pytest.mark.parametrize("stay", ["", "; import time; time.sleep(600)"])
def test_a_child_over_the_memory_limit_fails_the_task_though_its_shell_exits_0(cluster, stay):
    job = cluster.connect().create_job(exclusive=False)
    hog = f"{sys.executable} -Sc 'x = b\"x\" * (200 << 20){stay}'; exit 0"
    job.add_task(hog, memory="50M", name="hog")
    job.add_task("echo ran", depend=["hog"])
    task = ended(job.submit())
    assert (task.state, task.cause, task.exit_code) == ("Failed", "out_of_memory", 0)
    assert "50MiB" in task.message and "peak" in task.message
    assert task.history[0].peak_memory_bytes > 50 << 20
    assert job.output() == b""


def test_memory_that_processes_share_is_counted_once(cluster):
    code = "import os, time; x = b'x' * (40 << 20); os.fork(); os.fork(); time.sleep(0.3)"
    assert run(cluster, [sys.executable, "-Sc", code], memory="90M")[0].state == "Finished"


def test_a_signal_reaches_all_of_a_task_and_a_warning_only_its_target(cluster, folder):
    child = (
        "sh -c 'trap \"echo child >> got; exit\" USR1; echo >> ready; while :; do sleep 0.02; done'"
    )
    script = f"trap 'echo main >> got; exit' USR1; {child} & wait"
    job = submit(cluster, script.replace("; exit' USR1", "; wait; exit' USR1"), workdir=str(folder))
    lines_of(folder / "ready")
    job.signal("USR1")
    assert sorted(lines_of(folder / "got", 2)) == ["child", "main"]
    ended(job)
    (folder / "got").unlink()
    terms = {"warn_signal": "USR1", "warn_target": "main", "warn_before": "59s", "runtime": "1m"}
    run(cluster, script, workdir=str(folder), **terms)
    assert lines_of(folder / "got") == ["main"]


@pytest.mark.parametrize("code", [0, 1])
def test_a_task_that_stops_at_its_warning_goes_on_from_its_checkpoint(cluster, folder, code):
    script = f"""state=$HPCNODE_CHECKPOINT_DIR/state
        [ -e $state ] && exec cat $state
        trap 'echo saved by $HPCNODE_ATTEMPT > $state; exit {code}' USR1
        while :; do sleep 0.02; done"""
    terms = {"checkpointable": True, "runtime": "1m", "warn_before": "59.3s"}
    task, output = run(cluster, script, workdir=str(folder), **terms)
    assert [attempt.cause for attempt in task.history] == ["checkpoint", "success"]
    assert output == "saved by 1\n"


def test_commands_work_inside_a_task(cluster):
    command = f"{cluster.env['PATH'].split(':')[0]}/hpcnode job view --json $HPCNODE_JOB_ID"
    assert json.loads(run(cluster, command)[1])["state"] == "Running"


def test_a_task_has_its_owners_rights_and_no_more(cluster, users, folder):
    user = users[0]
    (folder / "closed").mkdir(0o700)
    script = "id -u; id -G; umask; stat -c %U $HPCNODE_SCRATCH; hpcnode cluscfg view --json"
    terms = ("--shared", "--stdout", "made/by/user")
    cluster.out("job", "submit", "--wait", *terms, script, user=user, cwd=user.home)
    *facts, view = lines_of(f"{user.home}/made/by/user")
    assert facts[:2] == [str(user.uid), str(user.gid)] and facts[3] == user.name
    assert json.loads(view)["user"] == user.name
    assert os.stat(f"{user.home}/made/by").st_uid == user.uid
    for term in (("--workdir", folder / "closed"), ("--stdout", folder / "closed/out")):
        job = cluster.wait(cluster.submit("--shared", *term, "true", user=user))
        assert job["state"] == "Failed" and "Permission denied" in job["message"]


@pytest.fixture(scope="module")
def gpu_cluster(make_module_cluster):
    cluster = make_module_cluster()
    cluster.add_node("ash", 2, config={"gpus": 2})
    return cluster


def test_concurrent_tasks_get_their_own_gpus_and_cores(gpu_cluster, folder):
    script = (
        f"echo $CUDA_VISIBLE_DEVICES ${{ROCR_VISIBLE_DEVICES-no}} $({CPUS}) >> seen; {gate('go')}"
    )
    jobs = [submit(gpu_cluster, script, gpus=1, workdir=str(folder)) for _ in range(2)]
    seen = sorted(line.split() for line in lines_of(folder / "seen", 2))
    (folder / "go").touch()
    assert [line[:2] for line in seen] == [["0", "no"], ["1", "no"]]
    assert len({int(line[2]) for line in seen}) == min(2, len(os.sched_getaffinity(0)))
    assert [ended(job).state for job in jobs] == ["Finished"] * 2
    assert run(gpu_cluster, 'echo "[$CUDA_VISIBLE_DEVICES]"')[1] == "[]\n"
    count = "env -u OMP_NUM_THREADS nproc"
    assert int(run(gpu_cluster, count, job={"exclusive": True})[1]) == len(os.sched_getaffinity(0))


def test_a_cancel_that_overtakes_a_paused_node_leaves_nothing(gpu_cluster, folder):
    daemon = gpu_cluster.nodes["ash"].process
    daemon.send_signal(signal.SIGSTOP)
    try:
        job = submit(gpu_cluster, "echo $$ > pid; exec sleep 600", workdir=str(folder))
        wait_until(lambda: job.view().state == "Running")
        job.cancel()
    finally:
        daemon.send_signal(signal.SIGCONT)
    assert ended(job).state == "Cancelled"
    assert not any(
        is_alive(int(pid)) for path in folder.glob("pid") for pid in path.read_text().split()
    )
    assert gpu_cluster.connect().nodes()[0].cores_used == 0
