"""The shell round a command string changes nothing that a signal does."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.compute.helpers import ended, lines_of, submit
from tests.support.environments import MODULE
from tests.support.live import HPCNODE, PATIENCE

# It saves only once its shell has had ample time to die of the same signal.
SAVER = f"""#!{sys.executable}
import signal, sys, time
def save(*_):
    for number in heard:
        signal.signal(number, signal.SIG_IGN if number != signal.SIGTERM else signal.SIG_DFL)
    time.sleep(0.3)
    open("saved", "w").close()
    sys.exit(7)
heard = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
for number in heard:
    signal.signal(number, save)
open("ready", "w").write("ready\\n")
time.sleep(600)
"""
WITH_FUNCTION = {MODULE.decode(): "() {  echo ran\n}"}


@pytest.fixture
def work(folder):
    (folder / "saver").write_text(SAVER)
    (folder / "saver").chmod(0o755)
    return folder


def start(cluster, work, command, env=None):
    job = cluster.submit(command, cwd=work, env=env)
    lines_of(work / "ready")
    return cluster.connect().job(job)


@pytest.mark.parametrize(
    ("command", "to", "env"),
    [
        ("cd . && ./saver > log", "all", None),
        ("cd . && ./saver > log", "main", WITH_FUNCTION),
        ("./saver | sh -c 'cat; exit 7'", "main", None),
        ("(./saver; exit $?) > log & wait $!", "all", None),
    ],
)
def test_a_program_that_handles_a_signal_gives_the_exit_code(cluster, work, command, to, env):
    job = start(cluster, work, command, env)
    cluster.out("job", "signal", job.id, "USR1", "--to", to)
    task = ended(job)
    assert (task.cause, task.exit_code, (work / "saved").exists()) == ("exit_code", 7, True)


def test_a_warning_leaves_the_rest_of_the_string_to_run(cluster, work):
    terms = {"runtime": "60s", "warn_signal": "USR1", "warn_before": "58s", "workdir": str(work)}
    job = submit(cluster, "cd . && ./saver > log; echo $?", **terms)
    assert (ended(job).exit_code, job.output()) == (0, b"7\n")


@pytest.mark.parametrize("to", ["all", "main"])
def test_a_signal_that_kills_the_program_kills_the_task(cluster, work, to):
    job = start(cluster, work, "sh -c 'echo > ready; exec sleep 600'; touch next")
    cluster.out("job", "signal", job.id, "USR1", "--to", to)
    task = ended(job)
    assert (task.cause, task.exit_code, (work / "next").exists()) == ("signal", 138, False)


def test_a_trap_in_the_string_still_hears_the_signal(cluster, work):
    job = start(cluster, work, "trap 'exit 5' USR1; ./saver & wait")
    cluster.out("job", "signal", job.id, "USR1", "--to", "main")
    assert ended(job).exit_code == 5


@pytest.mark.parametrize("env", [None, WITH_FUNCTION])
def test_a_cancel_gives_the_programs_exit_code_and_starts_nothing_more(cluster, work, env):
    job = start(cluster, work, "cd . && ./saver > log; touch next", env)
    job.cancel()
    assert ended(job).state == "Cancelled"
    assert ((work / "saved").exists(), (work / "next").exists()) == (True, False)
    with closing(sqlite3.connect(f"file:{cluster.folder}/head/head.db?mode=ro", uri=True)) as db:
        codes = db.execute("SELECT exit_code FROM attempts WHERE job = ?", [job.id]).fetchall()
    assert codes == [(7,)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_to_an_attached_client_is_the_programs_to_handle(cluster, work, number):
    words = ["env", "--default-signal", HPCNODE, "run", "cd . && ./saver > log"]
    with subprocess.Popen(words, cwd=work, env=cluster.env, stdin=subprocess.DEVNULL) as client:
        try:
            lines_of(work / "ready")
            client.send_signal(number)
            assert (client.wait(PATIENCE), (work / "saved").exists()) == (7, True)
        finally:
            client.kill()


def test_exported_functions_pass_through_the_shell(cluster):
    said = cluster.out("job", "submit", "--wait", "cd . && bash -c module", env=WITH_FUNCTION)
    assert said.endswith("ran\n")


def test_the_remote_shell_passes_functions_on_and_sits_a_signal_out(cluster, work):
    other = '$(tail -n 1 "$CCP_MPI_HOSTFILE")'
    command = f"$HYDRA_LAUNCHER_EXEC {other} 'bash -c module && ./saver > log'; exit $?"
    job = cluster.submit("--nodes", 2, command, cwd=work, env=WITH_FUNCTION)
    lines_of(work / "ready")
    cluster.out("job", "signal", job, "USR1")
    assert (cluster.wait(job)["exit_code"], cluster.out("job", "output", job)) == (7, "ran\n")


def test_the_shell_of_a_wrapped_batch_job_sits_a_signal_out(cluster, work):
    words = ("slurm", "sbatch", "--parsable", "-o", "out")
    wrap = "--wrap=bash -c module && ./saver > log"
    job = int(cluster.out(*words, wrap, cwd=work, env=WITH_FUNCTION))
    lines_of(work / "ready")
    cluster.out("slurm", "scancel", "--batch", "--signal=USR1", job)
    assert (cluster.wait(job)["exit_code"], (work / "out").read_text()) == (7, "ran\n")
