"""The same scripts on real Slurm and on hpcnode leave the same files, states and exit codes."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from difflib import ndiff
from pprint import pformat

import pytest

from tests.slurm.shell import Shell
from tests.support.needs import needs_root
from tests.support.slurm import PrivateSlurm, needs_slurm

pytestmark = [pytest.mark.slow, needs_root, needs_slurm]

VARIABLES = """
    JOB_ID JOBID JOB_NAME JOB_NODELIST NODELIST JOB_NUM_NODES NNODES NTASKS NPROCS
    NTASKS_PER_NODE TASKS_PER_NODE CPUS_PER_TASK CPUS_ON_NODE JOB_CPUS_PER_NODE MEM_PER_NODE
    MEM_PER_CPU PROCID LOCALID NODEID GTIDS SUBMIT_DIR SUBMIT_HOST JOB_USER JOB_UID JOB_GID
    RESTART_COUNT STEP_ID STEP_NUM_TASKS STEP_NODELIST STEP_TASKS_PER_NODE OPEN_MODE
"""
NAMES = f"SLURMD_NODENAME|OMP_NUM_THREADS|SLURM_({'|'.join(VARIABLES.split())})"
SHOW = f"env | grep -E '^({NAMES})=' | sort"

# A name, the script after its first line, and what follows `sbatch`.
SCRIPTS = [
    ("plain", SHOW, "plain"),
    ("threads", f"#SBATCH -J 'my job' -c 2 --mem=1G -o %x.%j.log\n{SHOW}", "threads"),
    ("tasks", f"#SBATCH -n 2 --mem-per-cpu 100\n{SHOW}", "tasks"),
    ("per-node", f"#SBATCH -N1 --ntasks-per-node=3\n{SHOW}", "per-node"),
    ("whole", f"#SBATCH --exclusive\n{SHOW}", "whole"),
    ("ranks", f'#SBATCH -n2\nsrun true\nsrun -o rank-%j.%s-%2t.out sh -c "{SHOW}"', "ranks"),
    ("labels", "#SBATCH -n3\nsrun -l printenv SLURM_PROCID | sort", "labels"),
    ("bad-rank", "#SBATCH -n2\nsrun sh -c 'exit $((SLURM_PROCID * 5))'", "bad-rank"),
    ("step-env", "unset GONE; export NEW=1; cd sub; srun sh -c 'echo $GONE $NEW; pwd'", "step-env"),
    ("streams", "#SBATCH -i kept -o o.%u.%a -e e.%6j\ncat; echo err >&2", "streams"),
    ("joined", "echo 1; echo 2 >&2; echo 3; exit 7", "joined"),
    ("append", f"#SBATCH -o kept-too --open-mode=append\n{SHOW}", "append"),
    (
        "arguments",
        '#SBATCH -J lost\nprintf "[%s]" $SLURM_JOB_NAME "$@"',
        "-J won arguments 'a b' -n",
    ),
    ("folder", "#SBATCH -D sub\npwd; echo $SLURM_SUBMIT_DIR", "folder"),
    ("export", "echo $GONE/$KEPT/$A", "--export=KEPT,A=1 export"),
    ("input", "echo read", "< input"),
    ("wrap", "", "--wrap 'echo $SLURM_JOB_NAME; exit 2'"),
    ("killed", "kill -9 $$", "killed"),
    ("after-good", "echo ran", "-d afterok:1,afternotok:11 after-good"),
    ("after-bad", "echo ran", "-d afterok:11 --kill-on-invalid-dep=yes after-bad"),
    ("cancelled", "echo ran", "-H cancelled && scancel 21"),
    ("quotes", 'echo "$A|$B|$C"', """--export="ALL,A='a,b','B=c,d',C=z" quotes"""),
    ("writers", "#SBATCH -o mix\necho a; echo b >> mix; echo c >> /dev/stderr; echo d", "writers"),
    (
        "array",
        "#SBATCH -a 1-5:2%2\nenv | grep ^SLURM_ARRAY | sort\n[ $SLURM_ARRAY_TASK_ID != 3 ]",
        "array",
    ),
]
# Lines whose output and exit code must be the same, while the job `$job` is held.
QUERIES = [
    "scontrol show job $job | grep -E 'Std|Command|WorkDir' | sort",
    *(f"squeue -h {option} ''" for option in ("-j", "-u", "-n", "-t", "-p", "-A", "-w")),
    *(f"scancel -u root {option} ''" for option in ("-n", "-p", "-A", "")),
    *("squeue -j 999", "squeue -hj 998,999", "squeue -w absent", "squeue -hu absent"),
    *("scancel 999", "scancel -s USR1 999", "scancel -u absent", "scancel -n held,other"),
    *("scontrol hold 999", "scontrol requeue $job", "scontrol update JobId=$job"),
    *("sinfo -hp absent", "sinfo -t asleep", "SINFO_FORMAT=%N sinfo -t IDLE"),
    "SCANCEL_STATE=RUNNING scancel -u root",
    "SQUEUE_STATES= squeue -h",
    "SLURM_TIME_FORMAT=%Y SQUEUE_FORMAT='%j %r %V' SQUEUE_FORMAT2=State squeue -u 0",
]


def outcome(shell):
    shell.env |= {"GONE": "gone", "KEPT": "kept"}
    shell.out("mkdir sub; echo first | tee kept > kept-too")
    said = []
    for name, body, line in SCRIPTS:
        (shell.folder / name).write_text(f"#!/bin/bash\n{body}\n")
        said.append(shell.out(f"sbatch {line}"))
    shell.wait_for("squeue -h", "")
    rows = sorted(shell.out("squeue -h -r -t all -o '%i|%j|%T|%t'").splitlines())
    codes = [
        re.search(r"\bExitCode=(\S+)", shell.out(f"scontrol show job {row.partition('|')[0]}"))[1]
        for row in rows
    ]
    files = {
        str(path.relative_to(shell.folder)): path.read_text().replace(str(shell.folder), "HERE")
        for path in shell.folder.rglob("*")
        if path.is_file()
    }
    waited = shell.run("sbatch -W -o /dev/null --wrap 'exit 9'").returncode
    return said, dict(zip(rows, codes, strict=True)), files, waited, answers(shell)


def answers(shell):
    job = shell.submit("-H -J held -o %x.out -e sub/err -i kept plain one two")
    runs = {line: shell.run(f"job={job}; {line}") for line in QUERIES}
    shell.out(f"scancel {job}")
    return {
        line: (done.returncode, done.stdout.replace(str(shell.folder), "HERE"))
        for line, done in runs.items()
    }


def test_ordinary_scripts_give_the_same_results(make_cluster, folder):
    cluster = make_cluster(nodes={"slurm1": 4})
    with PrivateSlurm(folder / "slurm") as slurm, ThreadPoolExecutor() as pool:
        real = Shell({"PATH": os.environ["PATH"], **slurm.env}, folder, slurm.prefix)
        theirs, ours = pool.map(outcome, (real, Shell.on(cluster)))
    assert len(theirs[1]) == len(SCRIPTS) + 2
    differences = ndiff(*(pformat(one).splitlines() for one in (theirs, ours)))
    assert ours == theirs, "\n".join(line for line in differences if line[0] in "+-")
