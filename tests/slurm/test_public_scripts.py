"""The options of batch scripts from public repositories, on a small cluster."""

import getpass
import json
import re
import shlex

import pytest

from hpcnode.cli.compat.slurm import main
from tests.slurm.shell import Shell
from tests.support.live import wait_until
from tests.support.needs import SHARED, needs_shared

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


def scaled(option):
    name, joint, value = re.fullmatch(r"([^= ]+)([= ]?)(.*)", option).groups()
    for names, smaller in SMALLER.items():
        if re.fullmatch(names, name):
            return name + joint + smaller(value)
    return option


@pytest.mark.slow
@needs_shared
def test_nearly_all_of_them_run(make_cluster, monkeypatch, capsys):
    cluster = make_cluster(nodes={})
    for name in ("n1", "n2", "n3"):
        cluster.add_node(name, 8, config={"gpus": ["g0", "g1", "g2", "g3"], "groups": GROUPS})
    shell = Shell.on(cluster)
    (shell.folder / "run").mkdir()
    monkeypatch.chdir(shell.folder)
    for name, value in shell.env.items():
        monkeypatch.setenv(name, value)
    samples = list(map(json.loads, (SHARED / "sbatch-options.jsonl").read_text().splitlines()))
    refused, jobs = [], {}

    def submit(number, sample):
        lines = ["#!/bin/sh -e", *(f"#SBATCH {scaled(option)}" for option in sample["sbatch"])]
        lines += [f"srun {' '.join(map(scaled, step))} true" for step in sample["srun"]]
        lines.append(f"touch {shlex.quote(str(shell.folder))}/ran.{number}")
        (shell.folder / "job").write_text("\n".join(lines))
        status = main(["sbatch", "--parsable", "job"])
        out, errors = capsys.readouterr()
        if status:
            refused.append(errors)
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
    failed = [job for number, job in jobs.items() if not (shell.folder / f"ran.{number}").exists()]
    print(f"{len(jobs) - len(failed)} of {len(samples)} ran.", refused, failed)
    assert len(jobs) - len(failed) >= 0.97 * len(samples) > 60
