"""What to offer for an unknown option, key or command: our word for another scheduler's, or the
one that was mistyped. A word that only looks like one of ours, as cpus does gpus, gets neither.
"""

import difflib
from collections.abc import Mapping

# Our options, each with the words of Slurm, PBS, LSF, Grid Engine, HTCondor, Flux, HyperQueue
# and the container runtimes.
# A word may lead to several; those that the command has are offered.
_OPTIONS = {
    "cores": "n c cpu cpus ncpus ncpu numcpus ncores numcores procs nprocs np processors ntasks "
    "tasks slots nslots threads pe request-cpus min-cores max-cores mincpus",
    "task-cores": "cpus-per-task cores-per-task",
    "cores-per-rank": "cpus-per-task cores-per-task",
    "cores-per-node": "ntasks-per-node tasks-per-node cpus-per-node ppn mpiprocs",
    "nodes": "N nnodes numnodes select min-nodes max-nodes machine-count",
    "gpus": "G g gpu ngpus numgpus gres gpus-per-node gpus-per-task request-gpus nv rocm",
    "gpus-per-rank": "gpus-per-task",
    "gpu-model": "gpu-type gpu-name gmodel accelerator",
    "gpu-memory": "gpu-mem gmem vram",
    "container": "image container-image docker docker-image singularity apptainer sif",
    "mount": "B bind volume volumes container-mounts",
    "launch": "nproc-per-node torchrun distributed",
    "memory": "mem ram vmem h-vmem request-memory mem-per-node memory-per-node max-memory",
    "memory-per-core": "mem-per-cpu memory-per-cpu mem-per-core pmem",
    "runtime": "t W time walltime wall-time time-limit timeout h-rt duration max-time",
    "name": "J N job-name batch-name",
    "stdout": "o out output log output-file",
    "stderr": "e err error error-file",
    "stdin": "i input",
    "workdir": "D chdir cwd wd dir directory initialdir working-directory",
    "sweep": "a t array range parametric",
    "each-line": "items lines arg-file from-file",
    "max-parallel": "tc throttle max-running concurrency parallel",
    "node-groups": "p q C partition queue constraint features nodegroup requires",
    "asked-nodes": "nodelist host hosts hostlist node",
    "excluded-nodes": "x exclude",
    "project": "A P account wckey bank",
    "after": "d dependency depend depends-on afterok hold-jid",
    "after-end": "afterany",
    "after-failure": "afternotok",
    "depend": "dependency depends-on after",
    "hold-until": "b begin begin-time start-time at",
    "hold": "H",
    "env": "v export setenv environment",
    "priority": "nice urgency qos",
    "license": "L licenses licence",
    "shared": "oversubscribe share no-exclusive non-exclusive",
    "exclusive": "no-shared",
    "rerunnable": "requeue rerun",
    "no-rerunnable": "no-requeue no-rerun",
    "retries": "retry max-retries attempts",
    "warn-signal": "signal",
    "append": "open-mode",
    "stage-in": "transfer-input-files",
    "stage-out": "transfer-output-files",
    "site": "M cluster clusters",
    "wait": "K sync block blocking",
    "owner": "u user username",
    "user": "u owner username",
    "mine": "me",
    "state": "t s states status",
    "follow": "tail",
    "message": "m reason comment",
    "reason": "m message comment",
    "since": "S starttime start",
    "until": "E endtime end",
}
_NO_EQUIVALENT = {
    "wrap executable arguments": "Give the command itself, after the options.",
    "l R resource resources requirements": "Each resource has its own option, such as --cores.",
    "mail mail-type mail-user email notification notify-user": "Use --notify end,fail.",
    "deadline": "A job has no deadline. --runtime limits how long it runs.",
    "I interactive": "`hpcnode run` and `hpcnode shell` are interactive.",
    "parsable terse": "In a pipe only the id is printed, and --json prints all.",
    "V getenv": "A task gets your environment unless you give --clean-env.",
}
_COMMANDS = {
    "job submit": "sbatch qsub bsub condor-submit batch sub enqueue create start",
    "job list": "squeue qstat bjobs condor-q jobs queue ls ps history",
    "job view": "info show describe inspect status stat stats get scontrol",
    "job output": "log logs cat tail peek bpeek stdout stderr attach",
    "job cancel": "scancel qdel bkill condor-rm kill stop abort terminate rm remove del delete",
    "job modify": "qalter bmod alter update edit set",
    "job modify JOB --hold": "hold qhold bstop condor-hold",
    "job modify JOB --release": "release unhold qrls bresume condor-release",
    "job signal JOB STOP": "suspend pause",
    "job signal JOB CONT": "resume continue",
    "job requeue": "retry rerun restart resubmit qrerun brequeue",
    "job why": "explain analyze",
    "job listtasks": "tasks",
    "job fetch": "download",
    "job wait": "watch",
    "task view": "info show describe status",
    "task cancel": "kill stop",
    "task requeue": "retry rerun restart",
    "node list": "sinfo pbsnodes bhosts qhost condor-status nodes hosts worker workers ls status",
    "node view": "info show describe",
    "node pause": "drain cordon disable down close",
    "node resume": "undrain uncordon unpause enable up open",
    "node remove": "delete rm",
    "node token": "add join",
    "run": "srun exec",
    "shell": "salloc alloc qlogin qrsh interactive ssh",
    "usage": "sacct sreport qacct bacct accounting",
    "status": "top",
    "login --forget": "logout logoff",
    "jobtemplate": "template templates partition",
    "clusrun": "pdsh clush",
    "site remove": "delete rm",
}
_OF_SLURM = ("sbatch", "squeue", "scancel", "sinfo", "sacct", "srun", "scontrol")
_NEGATIONS = ("no", "non", "not", "un", "de", "dis")


def _fold(word: str) -> str:
    """A short option's case matters."""
    return word if len(word) == 1 else word[:100].lower().replace("-", "").replace("_", "")


def _meanings(word: str, table: Mapping[str, str]) -> list[str]:
    return [ours for ours, theirs in table.items() if _fold(word) in map(_fold, theirs.split())]


def is_typo(typed: str, meant: str) -> bool:
    """Whether they differ by no more than one key that is missing, extra, wrong or swapped."""
    pairs = enumerate(zip(typed, meant, strict=False))
    at = next((n for n, (one, other) in pairs if one != other), min(len(typed), len(meant)))
    left, right = typed[at:], meant[at:]
    is_swapped = left[:2] == right[:2][::-1] and left[2:] == right[2:]
    # Another first letter makes another word.
    is_replaced = at > 0 and left[1:] == right[1:]
    return is_swapped or is_replaced or left[1:] == right or left == right[1:]


def _mistyped(word: str, known: Mapping[str, str]) -> list[str]:
    typed, names = _fold(word), {_fold(name): shown for name, shown in known.items()}
    if typed in names:
        return [names[typed]]
    if len(typed) < 2 or any(typed.removeprefix(start) in names for start in _NEGATIONS):
        return []
    near = [shown for name, shown in names.items() if is_typo(typed, name)]
    longer = [shown for name, shown in names.items() if typed[2:] and name.startswith(typed)]
    # Only long words can be this much alike and yet differ by more than one key.
    alike = difflib.get_close_matches(typed, names, n=1, cutoff=0.85)
    return near or longer or [names[name] for name in alike]


def _question(choices: list[str]) -> str:
    return f"Did you mean {' or '.join([*dict.fromkeys(choices)][:3])}?" if choices else ""


def option_advice(word: str, known: Mapping[str, str]) -> str:
    """`known` maps the names of options or keys to how they are written. Empty if none fits."""
    shown = {_fold(name): written for name, written in known.items()}
    if _fold(word) in shown:
        return _question([shown[_fold(word)]])
    meanings = [_fold(ours) for ours in _meanings(word, _OPTIONS)]
    if offered := [shown[ours] for ours in meanings if ours in shown]:
        return _question(offered)
    for words, advice in _NO_EQUIVALENT.items():
        if "runtime" in shown and _fold(word) in map(_fold, words.split()):
            return advice
    return "" if meanings else _question(_mistyped(word, known))


def command_advice(word: str, known: Mapping[str, str], *, after: str = "") -> str:
    """For the first word of a command, or for the verb `after` that word. Empty if none fits."""
    if word in known:
        return _question([known[word]])
    meanings = _meanings(word, _COMMANDS)
    fitting = [ours for ours in meanings if not after or ours.split()[0] == after][:1]
    if fitting and word in _OF_SLURM:
        fitting.append(f"slurm {word}")
    return _question(fitting if meanings else _mistyped(word, known))
