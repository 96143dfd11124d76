"""Usage: srun [OPTION...] COMMAND...

Inside a job it starts ranks on the job's nodes. Outside, it makes a job for them first."""

import os
import shlex
import shutil

from hpcnode.cli.slurm import complain, prologue, terms, values
from hpcnode.cli.slurm.head import Head
from hpcnode.cli.slurm.options import Given, Options, not_honoured
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.text import portable, quoted

_STEP_OPTIONS = """
    l,label u,unbuffered K,kill-on-bad-exit? mpi= cpu-bind= cpu_bind= m,distribution= r,relative=
    O,overcommit overlap exact pty jobid=
"""
OPTIONS = Options(terms.SHARED_OPTIONS + _STEP_OPTIONS)

_FOR_THE_RANKS = ("input", "output", "error", "open-mode", "label", "unbuffered")
_FOR_THE_STEP = (*_FOR_THE_RANKS, "kill-on-bad-exit", "mpi", "cpu-bind", "cpu_bind", "relative")
_BINDINGS = {"q", "quiet", "no", "none", "cores", "core", "threads", "thread"}


def run(words: list[str]) -> int:
    given, command = OPTIONS.parse(words)
    if not command:
        raise BadInput("No command was given.", "For a shell, use `srun --pty bash`.")
    _check(given)
    named = given.get("jobid") or os.environ.get("SLURM_JOB_ID") or _own_job()
    with Head() as head:
        if not named:
            return _run_as_job(head, given, command)
        from hpcnode.cli.slurm.step import Step

        step = Step(head, values.JobId.parse(named), given)
        if len(step.ranks) > 1 and "mpi" not in given:
            _refuse_mpi_program(command[0])
        return step.run(command)


def _own_job() -> str:
    """Snakemake removes SLURM_* before it calls srun, and a native job never had them."""
    job, index = os.environ.get("HPCNODE_JOB_ID", ""), os.environ.get("HPCNODE_INDEX")
    return f"{job}_{index}" if job and index else job


def _check(given: Given) -> None:
    if given.get("mpi", "none") != "none":
        raise not_honoured("mpi", given["mpi"], "Start an MPI program with mpiexec.")
    for name in ("cpu-bind", "cpu_bind"):
        if not _BINDINGS.issuperset(given.names(name)):
            raise not_honoured(name, given[name], "Use cores or none.")
    if set(given.get("distribution", "block").split(":")) - {"block", "*"}:
        raise not_honoured("distribution", given["distribution"], "Ranks are laid out in blocks.")


def _refuse_mpi_program(program: str) -> None:
    """With no process manager to talk to, each rank would run alone as rank 0."""
    try:
        with open(shutil.which(program) or program, "rb") as file:
            start = file.read(4 << 20)
    except OSError:
        return
    if start[:4] == b"\x7fELF" and (b"\0libmpi.so" in start or b"\0libmpich.so" in start):
        raise Refused(
            f"{quoted(program)} is an MPI program, whose ranks srun cannot join here.",
            "Start it with mpiexec, or pass --mpi=none for separate copies.",
        )


def _run_as_job(head: Head, given: Given, command: list[str]) -> int:
    from hpcnode.cli.interactive import run_attached

    if "overcommit" in given:
        raise BadInput("--overcommit is supported only inside a job.")
    given["job-name"] = given.get("job-name") or os.path.basename(command[0])
    shape = terms.Shape(given)
    job = terms.job_for(given, shape, head)
    task = job.tasks[0]
    terms.set_environment(task, given)
    code = prologue.variables(given, shape, job)
    is_single = (shape.tasks or shape.per_node or 1) == 1 and not (
        shape.nodes and shape.nodes.high != 1
    )
    if "pty" in given or (is_single and given.keys().isdisjoint(_FOR_THE_RANKS)):
        code += 'export SLURM_STEP_ID=0 SLURM_STEPID=0 SLURM_NTASKS="${SLURM_NTASKS-1}"\n'
    else:
        from hpcnode.cli.shims import own_command

        # The ranks are started from the first node, as in a batch job.
        options = [f"--{n}={v}" if v else f"--{n}" for n, v in given.items() if n in _FOR_THE_STEP]
        command = [*own_command(), "slurm", "srun", *options, "--", *command]
    task.warn_target = task.warn_target and "main"
    task.script = portable(f"{code}exec {shlex.join(command)}\n")
    for warning in terms.warnings_for(given):
        complain("srun", warning, "warning")
    return run_attached(head, job, pty="pty" in given)
