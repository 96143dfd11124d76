"""Run the cases under one scheduler, and write down what they leave, in a form to compare."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

from hpcnode.cli.compat.slurm.hostlist import natural_key
from tests.slurm import cases
from tests.slurm.shell import Shell
from tests.support.live import wait_until

HUNG = "a job did not end"
# Every other variable of Slurm's is compared.
UNCOMPARED_VARIABLES = {
    "of Slurm's daemons and plug-ins": r"""
        CONF WORKING_CLUSTER PRIO_PROCESS NODE_ALIASES TOPOLOGY_ADDR\w* LAUNCH_NODE_IPADDR
        SRUN_COMM_\w+ STEP_LAUNCHER_PORT UMASK \w+_PACK_GROUP_0
    """,
    "different by nature": "CLUSTER_NAME TASK_PID",
    "not in Slurm 22.05": "TMPDIR JOB_LICENSES",
}
_UNCOMPARED = "|".join(" ".join(UNCOMPARED_VARIABLES.values()).split())
PROGRAMS = {
    "variables": "env | grep -E '^(SLURM_|SLURMD_NODENAME|OMP_|CUDA_VISIBLE)' |"
    f" grep -vE '^SLURM_({_UNCOMPARED})=' | LC_ALL=C sort",
    "ranks": 'srun "$@" sh -c \'echo rank $SLURM_PROCID/$SLURM_NTASKS on $SLURMD_NODENAME'
    " node $SLURM_NODEID local $SLURM_LOCALID of $SLURM_GTIDS gpus $CUDA_VISIBLE_DEVICES' | sort",
}
_SUBSTITUTIONS = {
    r"(?m)^srun: .*\n": "",  # Each has its own words.
    r"(?m)^CUDA_VISIBLE_DEVICES=\n": "",  # It hides the cards that Slurm's cgroups would.
    r"(?m)^slurmstepd\S*: error: _\w+: .*\n": "",  # Slurm's notes on its own races
    r"slurmstepd-n\d": "slurmstepd",
    r"\d{4}-\d\d-\d\dT[\d:]{8}": "TIME",
    r"(?m)^(SLURM_JOB_PARTITION)=(main|ComputeNodes)$": r"\1=DEFAULT",
}


class Trial:
    def __init__(self, shell):
        self.shell, self.shells, self.said, self.hung = shell, {}, {}, set()
        programs = shell.folder / "bin"
        programs.mkdir()
        for name, code in PROGRAMS.items():
            (programs / name).write_text(f"#!/bin/sh\n{code}\n")
            (programs / name).chmod(0o755)
        path = f"{programs}:{shell.env['PATH']}"
        self.env = shell.env | {"PATH": path, "GONE": "gone", "KEPT": "kept"}

    def outcomes(self, chosen):
        """Lines of text for each case."""

        def of(group):
            return [name for name in group if name in chosen]

        with ThreadPoolExecutor(4) as pool:
            in_turn = pool.submit(self._run_in_turn, of(cases.WITH_GPUS))
            list(
                pool.map(
                    self._start, of(cases.LONG | cases.NOT_RUN | cases.ANYWHERE | cases.PLACED)
                )
            )
            in_turn.result()
            self._wait(of(cases.LONG | cases.ANYWHERE | cases.PLACED))
            self._run_in_turn(of(cases.ALONE))
            jobs = [row.split() for row in self.shell.out("squeue -ht all -o '%F %Z'").splitlines()]
            return dict(
                zip(chosen, pool.map(lambda n: self._outcome(n, jobs), chosen), strict=True)
            )

    def _start(self, name):
        case = cases.CASES[name]
        shell = self.shells[name] = Shell(self.env, self.shell.folder, self.shell.prefix)
        (shell.folder / "sub").mkdir()
        (shell.folder / "kept").write_text("first\n")
        (shell.folder / "script").write_text(case.script)
        self.said[name] = shell.run(case.line)

    def _run_in_turn(self, names):
        for name in names:
            self._start(name)
            self._wait([name])

    def _wait(self, names):
        """For the jobs of these cases. One that hangs is cancelled, so that it spoils no other."""
        deadline = time.monotonic() + (200 if cases.LONG.keys() & names else 60)
        while (left := self._live_jobs(names)) and time.monotonic() < deadline:
            time.sleep(0.5)
        if left:
            self.hung.update(left.values())
            self.shell.run(f"scancel {' '.join(left)}")
            wait_until(lambda: not self._live_jobs(names), f"the jobs of {self.hung} to end")

    def _live_jobs(self, names):
        """The case of each, by the job's id."""
        rows = [row.split() for row in self.shell.out("squeue -ho '%F %Z'").splitlines()]
        return {
            job: name
            for job, place in rows
            for name in names
            if place.startswith(str(self.shells[name].folder))
        }

    def _outcome(self, name, jobs):
        folder, said = self.shells[name].folder, self.said[name]
        ids = sorted({int(job) for job, place in jobs if place.startswith(str(folder))})
        text = f"exit {said.returncode}\n{said.stdout}"
        if name in self.hung:
            text += f"{HUNG}\n"
        if name not in cases.NOT_RUN:  # Slurm keeps a record of some that it refuses.
            text += "".join(line for job in ids for line in sorted(self._endings(job)))
        files = [path for path in folder.rglob("*") if path.is_file()]
        for path in sorted(files, key=lambda path: natural_key(str(path))):  # job 9 before job 10
            text += f"file {path.relative_to(folder)}\n{path.read_text()}"
        text = text.replace(str(folder), "HERE")
        for place, job in enumerate(ids):
            mention = rf"(job ?|JOB |STEP |slurm-|JOB_?ID=)(0*{job})(?!\d)"
            text = re.sub(mention, lambda m, n=place: m[1] + _stand_in(m[2], n), text)
        for pattern, replacement in _SUBSTITUTIONS.items():
            text = re.sub(pattern, replacement, text)
        if name not in cases.PLACED | cases.WITH_GPUS | cases.ALONE:
            text = re.sub(r"\bn[12]\b", "NODE", text)
        return text.splitlines()

    def _endings(self, job):
        for record in self.shell.out(f"scontrol -o show job {job}").splitlines():
            keys = "ArrayTaskId|JobName|JobState|ExitCode|Restarts"
            yield " ".join(sorted(re.findall(rf"\b(?:{keys})=\S+", record))) + "\n"


def _stand_in(digits, place):
    """A letter for the job, which keeps the width of a padded id."""
    letter = chr(ord("A") + place)
    return letter.rjust(len(digits), "0") if digits.startswith("0") else letter
