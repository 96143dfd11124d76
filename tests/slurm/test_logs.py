"""A batch job's log holds every line in order, and ends with why we ended the job."""

import os
import re
import signal

import pytest

from hpcnode.model.execution.batch_logs import element_offset
from tests.slurm.shell import Shell
from tests.support.live import wait_until

AT = r"AT \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d"
# It writes after TERM, and leaves its line open.
CHATTY = """--wrap 'trap "printf bye; exit" TERM; touch began; sleep 1000 & wait'"""


def last_line(shell, name):
    wait_until(lambda: "slurmstepd" in shell.read(name), f"a last line in {name}")
    return shell.read(name).splitlines()[-1].removeprefix("slurmstepd: error: ")


def test_the_time_limit_is_in_the_log_when_sbatch_stops_waiting(shell):
    job = int(shell.run(f"sbatch -W --parsable -w ash -t 0:01 {CHATTY}").stdout)
    line = rf"slurmstepd: error: \*\*\* JOB {job} ON ash CANCELLED {AT} DUE TO TIME LIMIT \*\*\*\n"
    assert re.fullmatch(f"(bye\n)?{line}", shell.read(f"slurm-{job}.out"))


def test_a_cancel_is_the_last_line_of_the_file_that_scontrol_names(shell):
    job = shell.submit(f"-w ash -a 4 -J 'a b' -o out -e 'logs/%x-%N-%3a-%j' {CHATTY}")
    wait_until((shell.folder / "began").exists)
    number = job * 10**9 + element_offset(job) + 4
    name = f"logs/a b-ash-004-{number}"
    shown = [line.strip() for line in shell.out(f"scontrol show job {job}").splitlines()]
    assert {f"StdOut={shell.folder}/out", f"StdErr={shell.folder}/{name}"} <= {*shown}
    shell.out(f"scancel {job}")
    line = last_line(shell, name)
    assert re.fullmatch(rf"\*\*\* JOB {number} ON ash CANCELLED {AT} \*\*\*", line)
    assert shell.read("out") == "bye"


def test_a_script_that_dies_of_a_signal_of_ours_is_told_so(shell):
    shell.submit("-o warned -t 1 --signal B:USR1@59 --wrap 'exec sleep 1000'")
    job = shell.submit("-o sent --wrap 'touch began; exec sleep 1000'")
    wait_until((shell.folder / "began").exists)
    shell.out(f"scancel -b -s TERM {job}")
    assert last_line(shell, "sent").endswith("That was sent on request.")
    assert last_line(shell, "warned").endswith("That was the warning of its time limit.")


@pytest.mark.slow
def test_a_node_that_was_lost_says_so_when_it_is_back(make_cluster):
    params = {"heartbeat_interval": "500ms", "node_lost_after": "3s"}
    cluster = make_cluster({"params": params}, nodes={"ash": 1})
    shell = Shell.on(cluster)
    shell.submit(f"--no-requeue -o out {CHATTY}")
    wait_until((shell.folder / "began").exists)
    cluster.nodes["ash"].kill()
    shell.wait_for("squeue -h -t all -o %t", "NF")
    cluster.add_node("ash", 1)
    assert last_line(shell, "out").endswith("DUE TO NODE FAILURE ***")


def test_running_out_of_memory_is_told(shell):
    hog = "python3 -c 'import time; b = b\\\"x\\\" * (300 << 20); time.sleep(100)'"
    shell.run(f'sbatch -W -o out --mem 60 --wrap "{hog}"')
    assert re.match("Detected 1 oom-kill event.*--mem", last_line(shell, "out"))


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("-D absent --wrap true", "FAILED AT .* The working directory .*absent' does not exist"),
        ("-i absent --wrap true", "Could not open stdin file absent"),
        ("-e /dev/null/err --wrap true", "Could not open stderr file /dev/null/err"),
        ("<<< '#!/absent/sh'", r"execve\(\): /absent/sh: No such file"),
    ],
)
def test_a_job_that_cannot_start_says_so(shell, line, said):
    assert shell.run(f"sbatch -W -o $PWD/out {line}").returncode
    assert re.search(said, last_line(shell, "out"))


def test_a_shepherds_death_is_a_node_failure(shell):
    shell.submit("--no-requeue -o out --wrap 'echo $PPID; sleep 1000'")
    os.kill(int(wait_until(lambda: shell.read("out"))), signal.SIGKILL)
    assert last_line(shell, "out").endswith("DUE TO NODE FAILURE ***")


@pytest.mark.slow
def test_the_line_is_written_with_the_owners_rights(shell, users):
    other = ["setpriv", f"--reuid={users[0].name}", "--regid=65534", "--clear-groups"]
    outsider = Shell(shell.env, shell.folder.parent, other)
    outsider.folder.chmod(0o777)
    (outsider.folder / "closed").write_text("kept\n")
    for name in ("closed", "own"):
        assert outsider.run(f"sbatch -W -D absent -o $PWD/{name} --wrap true").returncode
    assert outsider.read("closed") == "kept\n"
    assert "FAILED" in outsider.read("own")
    assert (outsider.folder / "own").owner() == users[0].name


def test_several_writers_to_one_file_lose_no_line(shell, pair):
    (shell.folder / "mix").write_text("echo a; echo b >> $1; echo c >> /dev/stderr; echo d\n")
    shell.out("seq 99 | tee job.out step native > /dev/null")
    printed = shell.batch("", "sh mix job.out; srun -o step sh mix step")
    files = ("--stdout", shell.folder / "native", "--stderr", shell.folder / "native")
    pair.out("job", "submit", "--wait", *files, "sh", shell.folder / "mix", shell.folder / "native")
    assert [printed, shell.read("step"), shell.read("native")] == ["a\nb\nc\nd\n"] * 3


def test_a_steps_files_may_be_descriptors_of_srun(shell):
    lines = (
        "echo a; srun -l -o /dev/stdout echo b; srun -o /dev/stderr echo c",
        "echo d | srun -i /dev/stdin cat; srun -o /dev/fd/7 echo e 7>&1",
        "echo f > in; srun -i /dev/fd/7 cat 7< in",
        "srun -o /dev/fd/77 true 2>&1 | grep -o 'not open'",
    )
    assert shell.batch("", "; ".join(lines)) == "a\n0: b\nc\nd\ne\nf\nnot open\n"


@pytest.mark.parametrize("term", ["--stderr=/dev/stdout", "--stdin=/dev/fd/63"])
def test_a_native_task_is_warned_of_a_descriptor_for_a_file(pair, term):
    done = pair.run("job", "submit", "--hold", term, "true")
    assert done.returncode == 0 and "leads nowhere" in done.stderr
    pair.out("job", "cancel", "--mine")


def test_a_native_tasks_file_holds_only_its_own_bytes(shell, pair):
    files = ("--stdout", shell.folder / "out", "--stderr", shell.folder / "out")
    pair.run("job", "submit", "--wait", "--runtime", "1s", *files, "printf own; exec sleep 1000")
    assert shell.read("out") == "own"
