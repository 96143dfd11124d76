"""Daemons, launchers and shepherds die; disks fill; nodes leave and come back."""

import json
import os
import subprocess
import time
from contextlib import suppress

import psutil
import pytest

from hpcnode.compute.supervisor import outcomes
from hpcnode.launcher.protocol import Outcome, boot_clock
from hpcnode.security.certificates import identity_of
from hpcnode.security.tokens import Token, parse_token
from tests.compute.helpers import ended, lines_of, pids_in, run, shepherd_of, submit
from tests.support.live import PATIENCE, gate, is_alive, wait_until
from tests.support.needs import needs_programs, needs_root

# With no cgroup file system in sight, the node falls back on subreapers.
NO_CGROUPS = ("unshare", "-m", "sh", "-c", 'umount -l /sys/fs/cgroup && exec "$@"', "sh")


@pytest.fixture(scope="module")
def lone(make_module_cluster):
    return make_module_cluster(nodes={"ash": 4})


def spooled(cluster):
    return [path.name for path in (cluster.folder / "node-ash/spool").glob("*.*")]


@pytest.mark.parametrize("victims", [["head"], ["node"], ["head", "node"]])
def test_killing_daemons_loses_no_exit_code_and_starts_nothing_twice(lone, folder, victims):
    script = f"echo $$ >> pids; echo out; {gate('go.{index}')}; exit {{index}}"
    job = submit(lone, script, sweep="1-2", workdir=str(folder))
    pids = pids_in(folder / "pids", 2)
    for victim in victims:
        (lone.head if victim == "head" else lone.nodes["ash"]).kill()
    (folder / "go.1").touch()
    wait_until(lambda: not all(map(is_alive, pids)))
    for victim in victims:
        lone.start_head() if victim == "head" else lone.nodes["ash"].start()
    wait_until(lambda: job.output() == b"out\nout\n", "one result, and a look at the other")
    (folder / "go.2").touch()
    ended(job)
    assert [(task.exit_code, task.attempts) for task in job.tasks(expand=True)] == [(1, 1), (2, 1)]
    assert len(lines_of(folder / "pids")) == 2


def test_limits_hold_with_no_daemon_and_an_adopted_task_can_be_cancelled(lone, folder):
    script = "echo $$ > {}; exec sleep 600"
    limited = submit(lone, script.format("a"), runtime="1s", workdir=str(folder))
    endless = submit(lone, script.format("b"), workdir=str(folder))
    (a,), (b,) = pids_in(folder / "a"), pids_in(folder / "b")
    assert lone.nodes["ash"].stop() == 0
    wait_until(lambda: not is_alive(a))
    endless.cancel()
    assert is_alive(b)
    lone.nodes["ash"].start()
    assert (ended(limited).cause, ended(endless).state) == ("time_limit", "Cancelled")
    assert not is_alive(b)


def test_a_stopped_node_leaves_no_process_file_or_secret(lone, folder, monkeypatch):
    monkeypatch.setenv("API_KEY", "sesame-street")
    script = f'echo "$API_KEY" > key; {gate("go")}'
    job = submit(lone, script, job={"secret": ["API_KEY"]}, workdir=str(folder))
    assert lines_of(folder / "key") == ["sesame-street"]
    stored = [path for path in lone.folder.glob("*-ash/**/*") if path.is_file()]
    assert stored and not any(b"sesame" in path.read_bytes() for path in stored)
    (folder / "go").touch()
    ended(job)
    run(lone, "true")
    daemon = lone.nodes["ash"]
    family = psutil.Process(daemon.pid).children(recursive=True)
    assert daemon.stop() == 0
    assert len(family) >= 2 and not any(is_alive(member.pid) for member in family)
    assert not list((lone.folder / "scratch-ash").iterdir())
    daemon.start()
    wait_until(lambda: not spooled(lone))


def kill_shepherd(cluster, folder, *, also_daemon):
    script = "setsid sleep 600 & echo $! >> pids; env -i sleep 600 & echo $! >> pids; wait"
    job = submit(cluster, script, rerunnable=False, workdir=str(folder))
    pids = pids_in(folder / "pids", 2)
    shepherd = shepherd_of(pids[0])
    if also_daemon:
        cluster.nodes["ash"].kill()
    shepherd.kill()
    if also_daemon:
        cluster.nodes["ash"].start()
    task = ended(job)
    assert (task.state, task.cause, task.attempts) == ("Failed", "system", 1)
    assert not any(map(is_alive, pids))
    (folder / "pids").unlink()


@pytest.mark.parametrize("also_daemon", [False, True])
def test_a_dead_shepherds_tree_is_killed_and_reported(lone, folder, also_daemon):
    kill_shepherd(lone, folder, also_daemon=also_daemon)


@pytest.mark.slow
@needs_root
@needs_programs("unshare")
def test_the_same_holds_without_cgroups(make_cluster, folder):
    cluster = make_cluster()
    cluster.add_node("ash", prefix=NO_CGROUPS)
    assert "subreapers" in cluster.connect().nodes()[0].containment
    kill_shepherd(cluster, folder, also_daemon=False)
    kill_shepherd(cluster, folder, also_daemon=True)
    assert run(cluster, "setsid sleep 600 & echo $!")[0].state == "Finished"


def test_a_dead_launcher_is_replaced_and_harms_no_task(lone, folder):
    job = submit(lone, f"echo $$ > pid; {gate('go')}", workdir=str(folder))
    shepherd_of(*pids_in(folder / "pid")).parent().kill()
    assert run(lone, "true", sweep="1-6")[0].state == "Finished"
    (folder / "go").touch()
    assert (ended(job).state, ended(job).attempts) == ("Finished", 1)


@pytest.mark.slow
def test_a_hung_path_or_a_stopped_shepherd_stalls_only_its_task_and_not_for_ever(lone, folder):
    os.mkfifo(folder / "fifo")
    hung = submit(lone, "cat", stdin=str(folder / "fifo"), runtime="1s")
    sly = submit(lone, "kill -STOP $PPID; sleep 600", runtime="1s")
    assert run(lone, "true")[0].state == "Finished"
    assert (ended(hung).cause, ended(sly).cause) == ("time_limit", "time_limit")


@needs_root
def test_a_full_spool_pauses_new_work_and_loses_no_result(make_cluster, folder):
    cluster = make_cluster()
    state = cluster.folder / "node-ash"
    state.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", state]).returncode:
        pytest.skip("needs to mount a file system")
    try:
        daemon, api = cluster.add_node("ash"), cluster.connect()
        job = submit(cluster, f"echo $$ > pid; {gate('go')}; seq 9999; exit 7", workdir=str(folder))
        (pid,) = pids_in(folder / "pid")
        with suppress(OSError):
            (state / "filler").write_bytes(bytes(2 << 20))
        daemon.kill()
        (folder / "go").touch()
        wait_until(lambda: not is_alive(pid))
        daemon.start()
        assert (ended(job).exit_code, len(job.output().split())) == (7, 9999)
        assert "No space left" in api.nodes()[0].message
        later = submit(cluster, "true")
        (state / "filler").unlink()
        assert (ended(later).state, api.nodes()[0].message) == ("Finished", "")
    finally:
        subprocess.run(["umount", "-l", state], check=True)


def test_a_result_from_an_earlier_boot_keeps_its_length_and_is_not_in_the_future():
    outcome = Outcome(1, 0, "success", 0, 9e8, 9e8 + 5, 0, 0, None, "", None, None, 4e9)
    moved = outcomes.from_earlier_boot(outcome)
    assert moved.ended <= boot_clock() and moved.ended - moved.started == pytest.approx(5)


@needs_root
def test_a_scratch_folder_that_another_user_controls_is_not_used_until_it_is_mended(lone):
    scratch, daemon = lone.folder / "scratch-ash", lone.nodes["ash"]
    run(lone, "true")
    daemon.stop()
    os.chown(scratch, 12345, 12345)
    daemon.start()
    try:
        task = run(lone, "true", rerunnable=False)[0]
    finally:
        os.chown(scratch, 0, 0)
    assert task.cause == "node_fault" and "another user controls it" in task.message
    assert run(lone, "true")[0].state == "Finished"


def compute(cluster, *words):
    words = ("compute", "--state-dir", cluster.folder / "node-ash", *words)
    return cluster.run(*words)


@pytest.mark.slow
def test_a_removed_node_ends_its_tasks_and_rejoins_only_with_a_fresh_token(make_cluster, folder):
    cluster = make_cluster(nodes={"ash": 2})
    daemon = cluster.nodes["ash"]
    assert "in use" in compute(cluster).stderr
    job = submit(
        cluster, "echo $$ >> pid; [ $HPCNODE_ATTEMPT = 2 ] || sleep 600", workdir=str(folder)
    )
    (pid,) = pids_in(folder / "pid")
    cluster.connect().remove_nodes("ash")
    assert daemon.process.wait(30) == 1 and "was removed" in daemon.text()
    assert not is_alive(pid)
    again = compute(cluster, "--join", daemon.argv[-1])
    assert again.returncode == 1 and "was removed" in again.stderr
    cluster.add_node("ash")
    assert ended(job).state == "Finished"


def test_a_node_is_told_why_it_cannot_join(lone):
    good = parse_token(lone.connect().node_token(), "node")
    for token, reason in [
        (None, "has not joined"),
        ("hpc1nonsense", "not a whole"),
        (Token("node", good.addresses, good.fingerprint, "wrong"), "token"),
        (Token("node", good.addresses, bytes(32), good.secret), "not the one that made"),
    ]:
        join = ("--join", token) if token else ()
        done = lone.run("compute", "--state-dir", lone.folder / "new", "--name", "new", *join)
        assert done.returncode in (1, 2) and reason in done.stderr


@pytest.mark.slow
def test_certificates_renew_while_running_and_after_lapsing(make_cluster):
    cluster = make_cluster({"params": {"certificate_lifetime": "2s"}}, nodes={"ash": 2})

    def expiry():
        stored = json.loads((cluster.folder / "node-ash/membership.json").read_text())
        return identity_of(stored["certificate"].encode()).expires_at

    first = expiry()
    wait_until(lambda: expiry() > first + 2)
    cluster.nodes["ash"].stop()
    wait_until(lambda: time.time() > expiry() + 0.1)
    cluster.nodes["ash"].start()
    assert run(cluster, "true")[0].state == "Finished"


@pytest.mark.slow
@needs_root
@needs_programs("unshare")
def test_after_a_reboot_old_results_count_and_what_was_running_runs_again(make_cluster, folder):
    cluster = make_cluster(nodes={"ash": 2})
    daemon, here = cluster.nodes["ash"], {"workdir": str(folder)}
    done = submit(cluster, f"echo $$ > a; {gate('go')}; exit 3", **here)
    cut_off = submit(cluster, "echo $$ >> b; [ $HPCNODE_ATTEMPT = 2 ] || exec sleep 600", **here)
    first, second = (shepherd_of(*pids_in(folder / name)) for name in "ab")
    daemon.kill()
    (folder / "go").touch()
    second.kill()
    wait_until(lambda: not is_alive(first.pid))
    (folder / "boot_id").write_text("another\n")
    mount = f'mount --bind {folder}/boot_id /proc/sys/kernel/random/boot_id && exec "$@"'
    daemon.argv = ["unshare", "-m", "sh", "-c", mount, "sh", *daemon.argv]
    daemon.start()
    (attempt,) = ended(done).history
    assert attempt.exit_code == 3 and attempt.started_at <= attempt.ended_at
    assert [each.cause for each in ended(cut_off).history] == ["node_lost", "success"]


def test_a_shutdown_that_signals_task_and_shepherd_at_once_is_a_system_failure(lone, folder):
    script = "[ $HPCNODE_ATTEMPT = 2 ] || { echo $$ > pid; exec sleep 600; }"
    job = submit(lone, script, workdir=str(folder))
    task = psutil.Process(pids_in(folder / "pid")[0])
    shepherd = shepherd_of(task.pid)
    shepherd.suspend()
    wait_until(lambda: shepherd.status() == psutil.STATUS_STOPPED)
    for process in (shepherd, task):
        process.terminate()
    wait_until(lambda: task.status() == psutil.STATUS_ZOMBIE)
    shepherd.resume()
    assert [attempt.cause for attempt in ended(job).history] == ["system", "success"]


@pytest.mark.parametrize(("state", "causes"), [("stopping", ["node_lost"]), ("running", [])])
def test_a_service_ends_its_tasks_only_when_the_machine_goes_down(
    make_cluster, folder, state, causes
):
    (folder / "systemctl").write_text(f"#!/bin/sh\necho {state}\n")
    (folder / "systemctl").chmod(0o755)
    cluster = make_cluster()
    cluster.add_node("ash", 1, prefix=("env", "INVOCATION_ID=1", f"PATH={folder}"))
    job = submit(cluster, f"echo $$ >> pid; {gate('go')}", workdir=str(folder))
    [pid] = pids_in(folder / "pid")
    assert cluster.nodes["ash"].stop() == 0
    assert is_alive(pid) == (state == "running")
    (folder / "go").touch()
    cluster.nodes["ash"].start()
    assert [attempt.cause for attempt in ended(job).history] == [*causes, "success"]


def test_the_folder_of_a_shepherd_whose_journal_a_power_cut_emptied_is_removed(lone):
    lone.nodes["ash"].stop()
    (lone.folder / "node-ash/spool/0123456789ab.journal").touch()
    left = lone.folder / "scratch-ash/0123456789ab/1.0"
    left.mkdir(parents=True)
    lone.nodes["ash"].start()
    wait_until(lambda: not left.parent.exists() and "0123456789ab.journal" not in spooled(lone))


def test_a_running_tasks_folder_is_locked_against_systemds_cleaning(lone):
    probe = 'flock --nonblock --exclusive "${HPCNODE_SCRATCH%/*}" true; echo $?'
    assert run(lone, probe)[1] == "1\n"


def test_an_idle_shepherds_death_costs_nothing_and_the_launcher_ends_with_its_daemon(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    for _ in range(2):
        task, output = run(cluster, "echo $PPID")
        assert (task.state, task.attempts) == ("Finished", 1)
        shepherd = psutil.Process(int(output))
        shepherd.kill()
        shepherd.wait(PATIENCE)
    [launcher] = psutil.Process(cluster.nodes["ash"].pid).children()
    cluster.nodes["ash"].stop()
    wait_until(lambda: not is_alive(launcher.pid))
