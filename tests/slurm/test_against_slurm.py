"""The same scripts on real Slurm and on hpcnode leave the same files, states and exit codes.

To run only some, name them in HPCNODE_TESTS_CASES.
"""

import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from difflib import ndiff
from itertools import takewhile

import pytest

from hpcnode.cli.compat.slurm.submit import catalogue
from tests.slurm import cases
from tests.slurm.outcomes import HUNG, Trial
from tests.slurm.shell import Shell
from tests.support.needs import needs_root
from tests.support.slurm import PrivateSlurm, needs_slurm

NODES = {"n1": ["small", "fast"], "n2": ["big", "fast"]}
CORES, MEMORY_MIB, CARDS = 128, 64000, ["a100", "a100", "v100", "v100"]
SETTINGS = {
    "Licenses": "cad:2",
    "MinJobAge": 3600,
    "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
}
NOT_COMPARED = {
    "newer than Slurm 22.05": "extra tres-bind tres-per-task external-launcher",
    "Slurm needs its accounting database": "qos wckey clusters",
    "Slurm needs its nodes set up for it": "x11",
    "Slurm needs a plug-in or a runtime": """container container-image container-mounts
        container-env container-name container-workdir container-mount-home container-readonly
        no-container-remap-root no-container-entrypoint""",
    "priorities are numbers in Slurm": "priority",
    "the words are each program's own": "help usage version mail-type mail-user",
}
# The cases that differ, and a pattern for the lines that may. See also docs/slurm.md.
DIFFERENCES = {
    "bad-option bad-time": r"exit (1|255)$",
    "memory-without-gpus": r"- exit 1|\+ exit 0|\+ Submitted",
    "element-cancelled": r"\+ ArrayTaskId=2 .*CANCELLED",  # Slurm forgets it.
    "missing-input": r"ExitCode=(0:53|1:0) .*FAILED",
    "missing-folder": r"- .*COMPLETED|\+ ExitCode=1:0 .*FAILED",  # Slurm goes to /tmp.
    "signal-to-children": r"- told",
    "array-rows": r"PENDING$",
    "gpus-uneven": r"VISIBLE|GPUS|gpus",
    "sockets node-info": r"(TASKS|CPUS)_(PER|ON)_NODE=|rank",
    "uneven-per-node": r"(CPUS|TASKS)_PER_NODE=",
    "gpus-per-node": r"\+ SLURM_(MEM_PER_NODE|CPUS_PER_TASK)=|SLURM_TASKS_PER_NODE=",
    "tasks-per-gpu": r"\+ SLURM_NTASKS_PER_NODE=",
    "gpus-per-socket": r"\+ SLURM_GPUS_PER_NODE=|- SLURM_(NPROCS|NTASKS)=1",
    "gpu-steps whole-nodes whole-with-tasks": r"gpus( 0,1,2,3)?$",  # All are visible.
}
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


def options_used(case):
    text = f"{case.script}{case.line}".replace("#SBATCH", "sbatch").replace("ranks ", "srun ")
    for command, rest in re.findall(r"\b(sbatch|srun|salloc) (?=(.*))", text):
        if "no-such-option" not in rest:
            words = shlex.shlex(rest, posix=True, punctuation_chars=True)
            words.whitespace_split = True
            own = takewhile(lambda word: word[:1] not in tuple(";|&)"), words)
            yield from catalogue.JobOptions(command).parse(list(own))[0]


def test_every_honoured_option_is_in_a_script_or_has_a_reason():
    honoured = {
        name
        for command in catalogue.COMMANDS.values()
        for name, entry in catalogue.JobOptions(command).entries.items()
        if entry.treatment == catalogue.HONOURED
    }
    used = {name for case in cases.CASES.values() for name in options_used(case)}
    assert honoured - used == set(" ".join(NOT_COMPARED.values()).split())


def answers(shell):
    shell.out("mkdir sub; touch kept; echo '#!/bin/sh' > plain")
    job = shell.submit("-H -J held -o %x.out -e sub/err -i kept plain one two")
    runs = {line: shell.run(f"job={job}; {line}") for line in QUERIES}
    shell.out(f"scancel {job}")
    return {
        line: [f"exit {done.returncode}", *done.stdout.replace(str(shell.folder), "").splitlines()]
        for line, done in runs.items()
    }


def unexplained(name, theirs, ours):
    # Two refusals would agree too, as would two jobs that hang.
    must_run = name in cases.CASES.keys() - cases.NOT_RUN.keys()
    if HUNG in theirs or (must_run and not re.search(r"JobState=\w+ Restarts", str(theirs))):
        return [f"It did not run to its end under Slurm: {theirs}"]
    changed = [line for line in ndiff(theirs, ours) if line[0] in "+-"]
    for names, known in DIFFERENCES.items():
        if name in names.split():
            if not any(re.search(known, line) for line in changed):
                return [f"It no longer differs in {known}."]
            changed = [line for line in changed if not re.search(known, line)]
    return changed


def outcomes(shell, names):
    scripts = [name for name in names if name in cases.CASES]
    return (answers(shell) if set(names) & set(QUERIES) else {}) | Trial(shell).outcomes(scripts)


def outcomes_under_slurm(folder, names):
    private = PrivateSlurm(folder, CORES, MEMORY_MIB, SETTINGS, nodes=NODES, gpus=CARDS)
    with private as slurm:
        env = {"PATH": os.environ["PATH"], **slurm.env}
        return outcomes(Shell(env, folder, slurm.prefix), names)


@pytest.mark.slow
@pytest.mark.timeout(900)
@needs_root
@needs_slurm
def test_ordinary_scripts_give_the_same_results(make_cluster, folder):
    cluster = make_cluster({"licenses": {"cad": 2}})
    cards = [{"id": str(number), "model": model} for number, model in enumerate(CARDS)]
    for name, groups in NODES.items():
        config = {"groups": groups, "gpu": cards}
        cluster.add_node(name, CORES, memory=f"{MEMORY_MIB}M", config=config)
    names = os.environ.get("HPCNODE_TESTS_CASES", "").split() or [*QUERIES, *cases.CASES]
    with ThreadPoolExecutor() as pool:
        from_slurm = pool.submit(outcomes_under_slurm, folder / "slurm", names)
        ours, theirs = outcomes(Shell.on(cluster), names), from_slurm.result()
    # Slurm has races of its own on a busy machine, so a quiet one is asked again. Ours runs once.
    if differing := [name for name in names if unexplained(name, theirs[name], ours[name])]:
        theirs |= outcomes_under_slurm(folder / "slurm-again", differing)
    report = [
        f"{name}: {line}" for name in names for line in unexplained(name, theirs[name], ours[name])
    ]
    assert not report, "\n".join(["Lines with - are Slurm's.", *report])
