"""Usage: srun [OPTION...] COMMAND...

Inside a job it starts ranks on the job's nodes. Outside, it makes a job for them first."""

import os
import shlex
from itertools import pairwise

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.submit import mail, own_shell, screening, terms
from hpcnode.cli.compat.slurm.submit.catalogue import JobOptions
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from hpcnode.cli.compat.slurm.variables import named_after, read_variables, warn_ignored
from hpcnode.model.errors import BadInput
from hpcnode.model.text import portable, quoted

OPTIONS = JobOptions("srun")

_FOR_THE_RANKS = (
    *("input", "output", "error", "open-mode", "label", "unbuffered", "multi-prog", "gpu-bind"),
    "container-workdir",
)
_FOR_THE_STEP = (
    *_FOR_THE_RANKS,
    *("kill-on-bad-exit", "mpi", "cpu-bind", "relative", "cpus-per-task", "wait", "preserve-env"),
    "distribution",
)
_STEP_VARIABLES = """
    SLURM_CPU_BIND:cpu-bind SRUN_CPUS_PER_TASK:cpus-per-task SLURM_DEBUG:verbose
    SLURM_DISTRIBUTION:distribution SLURM_EXACT:exact SLURM_EXCLUSIVE:exclusive
    SLURM_EXPORT_ENV:export SRUN_EXPORT_ENV:export SLURM_KILL_BAD_EXIT:kill-on-bad-exit
    SLURM_LABELIO:label SLURM_MPI_TYPE:mpi SLURM_OPEN_MODE:open-mode SLURM_OVERCOMMIT:overcommit
    SLURM_OVERLAP:overlap SLURM_REMOTE_CWD:chdir SLURM_WORKING_DIR:chdir SLURM_STDERRMODE:error
    SLURM_STDINMODE:input SLURM_STDOUTMODE:output SLURM_TIMELIMIT:time SLURM_UNBUFFEREDIO:unbuffered
    SRUN_DEBUG:verbose SRUN_ERROR:error SRUN_INPUT:input SRUN_OUTPUT:output
    SLURMD_DEBUG:slurmd-debug SLURM_CPU_FREQ_REQ:cpu-freq SLURM_BURST_BUFFER:bb
""" + named_after(
    "SLURM",
    """acctg-freq bcast bcast-exclude compress disable-status epilog gpu-bind gpu-freq gres-flags
    hint immediate mem-bind network no-kill power profile prolog resv-ports send-libs task-epilog
    task-prolog threads tres-bind wait""",
)
# Inside a job, these describe what it already holds.
_JOB_VARIABLES = """
    SLURM_ACCOUNT:account SLURM_CONSTRAINT:constraint SLURM_CPUS_PER_GPU:cpus-per-gpu
    SLURM_DEPENDENCY:dependency SLURM_GPUS:gpus SLURM_GPUS_PER_NODE:gpus-per-node
    SLURM_GPUS_PER_TASK:gpus-per-task SLURM_GRES:gres SLURM_JOB_NAME:job-name SLURM_NNODES:nodes
    SLURM_JOB_NUM_NODES:nodes SLURM_MEM_PER_CPU:mem-per-cpu SLURM_MEM_PER_GPU:mem-per-gpu
    SLURM_MEM_PER_NODE:mem SLURM_NPROCS:ntasks SLURM_NTASKS:ntasks
    SLURM_NTASKS_PER_GPU:ntasks-per-gpu SLURM_NTASKS_PER_NODE:ntasks-per-node
    SLURM_PARTITION:partition SLURM_QOS:qos SLURM_SIGNAL:signal SLURM_WCKEY:wckey
    SLURM_RESERVATION:reservation SLURM_REQ_SWITCH:switches SLURM_WAIT4SWITCH:switches
    SRUN_CONTAINER:container SRUN_CONTAINER_ID:container-id SRUN_SEGMENT_SIZE:segment
""" + named_after(
    "SLURM",
    """clusters core-spec delay-boot ntasks-per-core ntasks-per-socket spread-job thread-spec
    threads-per-core tres-per-task use-min-nodes""",
)
_UNSUPPORTED = """
    SLURM_EXIT_IMMEDIATE SLURM_SRUN_REDUCE_TASK_EXIT_MSG
    SLURM_STEP_KILLED_MSG_NODE_ID SLURM_TEST_EXEC SLURM_UMASK
"""
_AS_A_STEP = """
export SLURM_STEP_ID=0 SLURM_STEPID=0 SLURM_NTASKS="${SLURM_NTASKS-1}"
export SLURM_NPROCS="$SLURM_NTASKS" SLURM_STEP_NUM_TASKS="$SLURM_NTASKS"
export SLURM_STEP_NODELIST="$SLURM_NODELIST" SLURM_STEP_NUM_NODES="$SLURM_NNODES"
export SLURM_STEP_TASKS_PER_NODE="$SLURM_TASKS_PER_NODE"
[ -z "$SLURM_JOB_GPUS" ] || export SLURM_STEP_GPUS="$SLURM_JOB_GPUS"
"""


def run(words: list[str]) -> int:
    given, command = OPTIONS.parse_command_line(words)
    if given.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix")
        return 0
    if not command:
        raise BadInput("No command was given.", "For a shell, use `srun --pty bash`.")
    if any(a == ":" and b.startswith(("-n", "-N", "--")) for a, b in pairwise(command)):
        raise BadInput("Heterogeneous steps are not supported by hpcnode.", "Use --multi-prog.")
    given.read("jobid", values.JobId.parse)  # An empty one must not lead to another job.
    named = given.get("jobid") or os.environ.get("SLURM_JOB_ID") or _own_job()
    given = _from_environment(is_step=bool(named)).overlaid_with(given)
    screening.screen(OPTIONS, given)
    with HeadConnection() as head:
        if not named:
            return _run_as_job(head, given, command)
        from hpcnode.cli.compat.slurm.submit.step import SrunStep

        if "x11" in given:
            raise BadInput("--x11 is for a new job.", "Use `hpcnode run --x11 --job ID`.")
        for warning in terms.export_warnings(given):
            complain("srun", warning, "warning")
        step = SrunStep(head, values.JobId.parse(named), given)
        return screening.report_test("srun") if "test-only" in given else step.run(command)


def _from_environment(*, is_step: bool) -> Given:
    table = _STEP_VARIABLES + ("SLURM_STEP_GRES:gres" if is_step else _JOB_VARIABLES)
    given = read_variables("srun", OPTIONS, table, unsupported=_UNSUPPORTED)
    # A module may have set one for every srun, so a value that cannot be honoured stops none.
    for name, value in list(given.items()):
        if not screening.is_acceptable(OPTIONS, name, value):
            warn_ignored("srun", f"{given.label(name)}={quoted(value)}")
            del given[name]
    return given


def _own_job() -> str:
    """Snakemake removes SLURM_* before it calls srun, and a native job never had them."""
    job, index = os.environ.get("HPCNODE_JOB_ID", ""), os.environ.get("HPCNODE_INDEX")
    return f"{job}_{index}" if job and index else job


def _run_as_job(head: HeadConnection, given: Given, command: list[str]) -> int:
    from hpcnode.cli.compat.slurm.submit import attaching

    given["job-name"] = given.get("job-name") or os.path.basename(command[0])
    shape = TaskLayout(given)
    job, code = attaching.new_job(given, shape, command[0], head)
    task = job.tasks[0]
    if "test-only" in given:
        return screening.report_test("srun")
    is_single = (shape.tasks or shape.per_node or 1) == 1 and not (
        shape.nodes and shape.nodes.high != 1
    )
    if "pty" in given or (is_single and given.keys().isdisjoint(_FOR_THE_RANKS)):
        code += _AS_A_STEP
        as_world = given.get("mpi") != "none"
    else:
        from hpcnode.installation import own_command

        # The ranks are started from the first node, as in a batch job.
        options = [f"--{n}={v}" if v else f"--{n}" for n, v in given.items() if n in _FOR_THE_STEP]
        options += [f"--nodelist={given['nodelist']}"] if shape.hosts else []
        srun = ["srun"] if task.container else [*own_command(), "slurm", "srun"]
        command = [*srun, *options, "--", *command]
        as_world = False
    task.warn_target = task.warn_target and "main"
    task.script = portable(f"{code}set -- {shlex.join(command)}\n{own_shell.give_way()}")
    for warning in mail.ask_for(job, given, head) + terms.export_warnings(given):
        complain("srun", warning, "warning")
    return attaching.run("srun", head, job, given, pty="pty" in given, as_world=as_world)
