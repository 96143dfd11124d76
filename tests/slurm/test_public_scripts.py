"""The options of batch scripts from public repositories, on a small cluster."""

import getpass
import json
import os
import re
from pathlib import Path

import pytest

from hpcnode.cli.compat.slurm import main
from hpcnode.client.connection import Connection
from hpcnode.protocol.requests import ViewJob
from tests.slurm.shell import Shell
from tests.support.live import wait_until
from tests.support.needs import REPOSITORY, SHARED, needs_programs, needs_root, needs_shared

GROUPS = ["main", "gpu", "h100", "a100_80", "a100", "v100l"]
RESERVATION = ("--start", "now", "--duration", "30d", "--all-nodes", "--for", getpass.getuser())
SMALLER = {
    r"-N|--nodes|-n|--ntasks|--ntasks-per-node|-c|--cpus-per-(task|gpu)|--gpus(-per-node)?": (
        lambda amount: str(min(int(amount), 2))
    ),
    r"--gres": lambda amount: re.sub(r":[2-9]$", ":2", amount),
    r"--mem(-per-[cg]pu)?": lambda amount: re.sub(r"^[1-9]\d*[Gg]|^\d{4,}[Mm]?", "200M", amount),
    r"--array": lambda indices: re.sub(r"-\d{3,}", "-2", indices),
    r"--exclude": lambda names: names.replace("n1", "n3"),
}
MAY_TAKE_MORE = {"--exclusive", "--array"}
LONG_NAMES = {
    "-N": "--nodes",
    "-n": "--ntasks",
    "-c": "--cpus-per-task",
    "-t": "--time",
    "-w": "--nodelist",
    "-o": "--output",
    "--out": "--output",
}


def parts(option):
    return re.fullmatch(r"([^= ]+)([= ]?)(.*)", option).groups()


def scaled(option):
    name, joint, value = parts(option)
    for names, smaller in SMALLER.items():
        if re.fullmatch(names, name):
            return name + joint + smaller(value)
    return option


def by_name(options):
    """Read without the product's parser, so that it cannot agree with its own mistakes."""
    split = (parts(scaled(option)) for option in options)
    return {LONG_NAMES.get(name, name): value.strip('"') for name, _, value in split}


def tasks_of(asked):
    in_all = int(asked.get("--nodes", 1)) * int(asked.get("--ntasks-per-node", 1))
    return int(asked.get("--ntasks", in_all))


def script_for(sample, mpi_program):
    lines = ["#!/bin/sh -e", *(f"#SBATCH {scaled(option)}" for option in sample["sbatch"])]
    for step in sample["srun"]:
        program = mpi_program if sample["mpi"] else "printenv SLURM_PROCID"
        lines.append(f"srun {' '.join(map(scaled, step))} {program} > ranks")
    return "\n".join([*lines, "echo the end"])


def faults(sample, job, folder):
    """What the job did not get, by the head's record and the files that it left."""
    asked = by_name(sample["sbatch"])
    cards = [asked[name] for name in asked if re.fullmatch(r"--gres|--gpus.*", name)]
    gpus = int(cards[0].rpartition(":")[2]) if cards else 0
    gpus *= tasks_of(asked) // len(job.nodes or [""]) if "--gpus-per-task" in asked else 1
    cores = tasks_of(asked) * int(asked.get("--cpus-per-task", 1))
    cores = max(cores, gpus * int(asked.get("--cpus-per-gpu", 0)))
    has_memory = any(name.startswith("--mem") and asked[name] != "0" for name in asked)
    pattern = re.sub(r"(%\w)+", "*", os.path.normpath(asked.get("--output", "slurm-%j.out")))
    logs = [*folder.glob(pattern), *folder.glob(f"run/{pattern}")]
    checks = {
        "state": job.state == "Finished",
        "log": any("the end" in log.read_text() for log in logs),
        "cores": job.cores == cores or (job.cores > cores and asked.keys() & MAY_TAKE_MORE),
        "nodes": len(job.nodes) >= int(asked.get("--nodes", 1)),
        "named nodes": asked.get("--nodelist") in (None, *job.nodes),
        "excluded nodes": not set(asked.get("--exclude", "").split(",")) & set(job.nodes),
        "gpus": job.gpus == gpus,
        "memory": bool(job.memory_bytes) == has_memory,
        "time": bool(job.runtime_seconds) == ("--time" in asked) or job.is_sweep,
    }
    if sample["srun"]:
        size = tasks_of(asked | by_name(sample["srun"][-1]))
        rows = [line.split()[:2] for line in (folder / "ranks").read_text().splitlines()]
        world = [str(size)] if sample["mpi"] else []
        checks["ranks"] = sorted(rows) == [[str(rank), *world] for rank in range(size)]
    return [name for name, holds in checks.items() if not holds]


@pytest.mark.slow
@needs_shared
@needs_root
@needs_programs("mpicc.mpich", "unshare", "nsenter", "ip")
def test_nearly_all_of_them_run(new_host, make_cluster, monkeypatch, capsys):
    _, host = new_host("localhost")
    cluster = make_cluster(prefix=host)
    for name in ("n1", "n2", "n3"):
        config = {"gpus": ["g0", "g1", "g2", "g3"], "groups": GROUPS}
        cluster.add_node(name, 8, config=config, prefix=host)
    shell = Shell.on(cluster)
    mpi_program = shell.folder / "ranks"
    shell.out(f"mpicc.mpich {REPOSITORY}/tests/compute/ranks.c -o {mpi_program}")
    for name, value in shell.env.items():
        monkeypatch.setenv(name, value)
    samples = list(map(json.loads, (SHARED / "sbatch-options.jsonl").read_text().splitlines()))
    failures, jobs = {}, {}

    def submit(number, sample):
        (shell.folder / f"{number}/run").mkdir(parents=True)
        monkeypatch.chdir(shell.folder / str(number))
        Path("job").write_text(script_for(sample, mpi_program))
        status = main(["sbatch", "--parsable", "job"])
        out, errors = capsys.readouterr()
        if status:
            failures[number] = errors
        else:
            jobs[number] = int(out)

    # A reservation keeps out the jobs that would run into it, so it is made last.
    for needs_reservation in (False, True):
        if needs_reservation:
            cluster.out("reservation", "add", "res", *RESERVATION)
        for number, sample in enumerate(samples):
            if any("--reservation" in option for option in sample["sbatch"]) == needs_reservation:
                submit(number, sample)
        wait_until(lambda: main(["squeue", "-h"]) == 0 and not capsys.readouterr().out)
    with Connection(cluster.socket) as head:
        for number, job in jobs.items():
            view = head.call(ViewJob(job))
            if found := faults(samples[number], view, shell.folder / str(number)):
                failures[number] = found
    print(f"{len(samples) - len(failures)} of {len(samples)} ran as asked.", failures)
    assert len(samples) - len(failures) >= 0.97 * len(samples) > 60
