"""The shell code that runs first in a job: it derives SLURM_* from HPCNODE_*, and opens files."""

import os
import re
import shlex
import shutil
import time
from collections.abc import Mapping

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.submit import own_shell
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from hpcnode.cli.compat.slurm.submit.terms import appends
from hpcnode.model.errors import BadInput
from hpcnode.model.execution import batch_logs
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.units import parse_size

# Tasks are spread as `placing.spread` does it. `_s_join` writes counts as in 2(x3),1, and
# `_s_hosts` names as `format_hosts` does. A leading 1 keeps a number with zeros from being octal.
_NODES = r"""
_s_join() {
    _s_text= _s_last= _s_times=0
    for _s_one in "$@" end; do
        if [ "$_s_one" = "$_s_last" ]; then _s_times=$((_s_times + 1)); continue; fi
        [ "$_s_times" -gt 1 ] && _s_last="$_s_last(x$_s_times)"
        _s_text=$_s_text${_s_text:+,}$_s_last _s_last=$_s_one _s_times=1
    done
}
_s_slots() {
    _s_room=${_s_crowd:-$((${1##*:} / _s_cpus))}
    [ "$_s_cap" -gt 0 ] && [ "$_s_room" -gt "$_s_cap" ] && _s_room=$_s_cap
}
_s_flush() {
    [ "$_s_low" = "$_s_high" ] || _s_low=$_s_low-$_s_high
    _s_runs=$_s_runs${_s_runs:+,}$_s_low
}
_s_hosts() {
    _s_text= _s_stem= _s_times=0
    for _s_one in "$@" ""; do
        _s_digits=${_s_one##*[!0-9]}
        [ "$_s_digits" != "$_s_one" ] && [ ${#_s_digits} -le 17 ] || _s_digits=
        if [ -n "$_s_digits" ] && [ -n "$_s_high" ] && [ "$_s_stem$_s_digits" = "$_s_one" ]; then
            _s_next=$((1$_s_high + 1))
            case $_s_next in 1*) _s_next=${_s_next#1} ;; *) _s_next=1${_s_next#2} ;; esac
            [ "$_s_digits" = "$_s_next" ] || { _s_flush; _s_low=$_s_digits; }
            _s_high=$_s_digits _s_times=2
            continue
        fi
        _s_flush
        [ "$_s_times" -gt 1 ] && _s_runs="[$_s_runs]"
        [ "$_s_times" -gt 0 ] && _s_text=$_s_text${_s_text:+,}$_s_stem$_s_runs
        _s_stem=${_s_one%"$_s_digits"} _s_low=$_s_digits _s_high=$_s_digits _s_runs= _s_times=1
    done
}
_s_high= _s_names= _s_cores= _s_counts= _s_nodes=0 _s_rest=0 IFS=,
for _s_node in $HPCNODE_NODES; do
    _s_slots "$_s_node"
    _s_nodes=$((_s_nodes + 1)) _s_rest=$((_s_rest + _s_room))
    _s_names=$_s_names${_s_names:+,}${_s_node%:*} _s_count=${_s_node##*:}
    _s_whole "${_s_node%:*}"; _s_cores=$_s_cores$_s_count,
done
_s_tasks=${_s_tasks:-$_s_rest}
_s_left=$_s_tasks _s_ahead=$_s_nodes
for _s_node in $HPCNODE_NODES; do
    _s_slots "$_s_node"
    _s_rest=$((_s_rest - _s_room)) _s_take=$(((_s_left + _s_ahead - 1) / _s_ahead))
    _s_take=$((_s_take < _s_left - _s_rest ? _s_left - _s_rest : _s_take))
    _s_take=$((_s_take < _s_room ? _s_take : _s_room))
    _s_counts=$_s_counts$_s_take, _s_left=$((_s_left - _s_take)) _s_ahead=$((_s_ahead - 1))
done
_s_join $_s_cores; export SLURM_JOB_CPUS_PER_NODE="$_s_text" SLURM_CPUS_ON_NODE="${_s_cores%%,*}"
_s_join $_s_counts; export SLURM_TASKS_PER_NODE="$_s_text"
_s_hosts $_s_names; export SLURM_JOB_NODELIST="$_s_text" SLURM_NODELIST="$_s_text"
unset IFS
export SLURM_JOB_ID="$_s_id" SLURM_JOBID="$_s_id" SLURM_TASK_PID=$$ SLURMD_NODENAME="$HPCNODE_NODE"
export SLURM_JOB_NUM_NODES="$_s_nodes" SLURM_NNODES="$_s_nodes"
export SLURM_JOB_USER="$(id -un 2>/dev/null)"
export SLURM_JOB_UID="$(id -u)" SLURM_JOB_GID="$(id -g)"
export SLURM_CLUSTER_NAME="$CCP_CLUSTER_NAME" SLURM_TMPDIR="$HPCNODE_SCRATCH"
[ "$HPCNODE_ATTEMPT" -gt 1 ] && export SLURM_RESTART_COUNT=$((HPCNODE_ATTEMPT - 1))
SLURM_JOB_GPUS=${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES}
if [ -n "$SLURM_JOB_GPUS" ]; then
    SLURM_GPUS_ON_NODE=$(IFS=,; set -f -- $SLURM_JOB_GPUS; echo $#)
    export SLURM_JOB_GPUS SLURM_GPUS_ON_NODE
else
    unset SLURM_JOB_GPUS
fi
_s_folder() { [ -d "${1%/*}/" ] || [ "${1%/*}" = "$1" ] || mkdir -p -- "${1%/*}"; }
_s_fail() { printf 'slurmstepd: error: %s\n' "$2" >&2; exit "$1"; }
"""
# Seeing SLURM_*, the MPI launchers would look for Slurm's own daemons.
_MPI = """
export HYDRA_RMK="${HYDRA_RMK-user}" HYDRA_LAUNCHER="${HYDRA_LAUNCHER-fork}"
export I_MPI_HYDRA_BOOTSTRAP="${I_MPI_HYDRA_BOOTSTRAP-fork}"
export OMPI_MCA_ras="${OMPI_MCA_ras-^slurm}" OMPI_MCA_plm="${OMPI_MCA_plm-^slurm}"
export PRTE_MCA_ras="${PRTE_MCA_ras-^slurm}" PRTE_MCA_plm="${PRTE_MCA_plm-^slurm}"
"""
_FIELDS = {
    **dict.fromkeys("jJ", "$SLURM_JOB_ID"),
    **dict.fromkeys("nt", "0"),
    "A": "$HPCNODE_JOB_ID",
    "a": f"${{HPCNODE_INDEX:-{batch_logs.NO_INDEX}}}",
    "N": "$HPCNODE_NODE",
    "s": "batch",
    "u": "$SLURM_JOB_USER",
    "x": "$SLURM_JOB_NAME",
}
_AS_GIVEN = {
    "account": "SLURM_JOB_ACCOUNT",
    "qos": "SLURM_JOB_QOS",
    "dependency": "SLURM_JOB_DEPENDENCY",
    "licenses": "SLURM_JOB_LICENSES",
    "gpus": "SLURM_GPUS",
    "gpus-per-node": "SLURM_GPUS_PER_NODE",
    "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU",
    "ntasks-per-core": "SLURM_NTASKS_PER_CORE",
    "ntasks-per-socket": "SLURM_NTASKS_PER_SOCKET",
    "threads-per-core": "SLURM_THREADS_PER_CORE",
    "gpus-per-socket": "SLURM_GPUS_PER_SOCKET",
    "gpu-bind": "SLURM_GPU_BIND",
    "distribution": "SLURM_DISTRIBUTION",
    "reservation": "SLURM_JOB_RESERVATION",
}


def variables(given: Given, shape: TaskLayout, job: JobSpec) -> str:
    """The start of the job's script."""
    task = job.tasks[0]
    fixed: dict[str, object] = {
        **dict.fromkeys(("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"), "0"),
        **{variable: given.get(name) for name, variable in _AS_GIVEN.items()},
        "SLURM_JOB_NAME": given["job-name"],
        "SLURM_JOB_PARTITION": given.get("partition", values.ALL_NODES),
        "SLURM_SUBMIT_DIR": os.getcwd(),
        "SLURM_SUBMIT_HOST": os.uname().nodename,
        "SLURM_CPUS_PER_TASK": shape.cpus,
        "SLURM_NTASKS_PER_NODE": shape.per_node,
        "SLURM_GPUS_ON_NODE": task.gpus,
        "SLURM_MEM_PER_NODE": task.memory and max(task.memory >> 20, 1),
        "SLURM_MEM_PER_CPU": task.memory_per_core and max(task.memory_per_core >> 20, 1),
        "SLURM_MEM_PER_GPU": given.read("mem-per-gpu", lambda text: parse_size(text) >> 20),
        "SLURM_CONTAINER": given.get("container"),
        "SLURM_OVERCOMMIT": 1 if shape.overcommits else None,
        "SLURM_OPEN_MODE": "a" if appends(given) else None,
    }
    if shape.hosts:  # Each step would need the list.
        fixed["SLURM_DISTRIBUTION"] = None
    lines = ["#!" + " ".join(own_shell.words(task.env or ())), "_s_id=$HPCNODE_JOB_ID"]
    if task.sweep:
        parts = task.sweep.ranges()
        fixed["SLURM_ARRAY_TASK_COUNT"] = len(task.sweep)
        fixed["SLURM_ARRAY_TASK_MIN"] = parts[0][0]
        fixed["SLURM_ARRAY_TASK_MAX"] = parts[-1][-1]
        fixed["SLURM_ARRAY_TASK_STEP"] = parts[0].step if len(parts) == 1 else 1
        lines += [
            'export SLURM_ARRAY_JOB_ID="$_s_id" SLURM_ARRAY_TASK_ID="$HPCNODE_INDEX"',
            f"_s_offset=$((_s_id * {batch_logs.OFFSET_STRIDE} % {batch_logs.OFFSET_PERIOD}))",
            f"_s_id=$((_s_id * {batch_logs.ELEMENT_FACTOR} + {batch_logs.FIRST_OFFSET}))",
            "_s_id=$((_s_id + _s_offset + HPCNODE_INDEX))",
        ]
    lines += [f"export {n}={shlex.quote(str(v))}" for n, v in fixed.items() if v is not None]
    lines += [
        f"_s_cpus={shape.cpus or 1} _s_cap={shape.per_node or 0} _s_tasks={shape.tasks or ''}",
        f"_s_crowd={(shape.overcommits and (shape.per_node or shape.tasks)) or ''}",
    ]
    lines.append(f"_s_whole() {{ {_by_node('$1', '_s_count', shape.cores_of)}; }}")
    if shape.partition_of:
        lines.append(_by_node("$HPCNODE_NODE", "SLURM_JOB_PARTITION", shape.partition_of))
    lines += [_NODES.strip(), _MPI.strip(), *_login_variables(given, task)]
    lacks_path = task.clean_env and "PATH" not in (task.env or ()) and not task.container
    if lacks_path and (folder := _shims_folder()):
        lines.append(f'export PATH={shlex.quote(folder)}:"$PATH"')
    if shape.tasks or shape.per_node:
        lines.append('export SLURM_NTASKS="$_s_tasks" SLURM_NPROCS="$_s_tasks"')
    return "\n".join(lines) + "\n"


def _by_node(node: str, variable: str, value_of: Mapping[str, object]) -> str:
    """Code that sets the variable as it is for that node."""
    names: dict[object, list[str]] = {}
    for name, value in value_of.items():
        names.setdefault(value, []).append(shlex.quote(name))
    cases = (f"{'|'.join(some)}) {variable}={shlex.quote(str(v))} ;; " for v, some in names.items())
    return f"case {node} in {''.join(cases)}esac"


def _login_variables(given: Given, task: TaskSpec) -> list[str]:
    """As in Slurm, an --export that passes on only some variables implies --get-user-env."""
    is_implied = task.clean_env and given.get("export", "NIL").upper() != "NIL"
    if not (is_implied or "get-user-env" in given) or task.container:
        return []
    passed_on = [*(task.env or ()), *(() if task.clean_env else os.environ)]
    return [own_shell.take_login_variables(passed_on)]


def deadline(given: Given) -> str:
    moment = given.read("deadline", lambda text: values.parse_moment(text, ahead=True))
    if not moment:
        return ""
    last_start = int(moment.timestamp() - (given.read("time", values.parse_time) or 0))
    if last_start < time.time():
        raise BadInput("The job cannot end by its --deadline.", "Give a later one, or less --time.")
    return f'[ "$(date +%s)" -le {last_start} ] || _s_fail 1 "Too late to end by the deadline"\n'


def _shims_folder() -> str:
    """Slurm's commands are on the default PATH, so a job with --export=NONE still calls them."""
    try:
        with open(path := shutil.which("srun") or "", "rb") as file:
            is_ours = b"`hpcnode shims`" in file.read(128)
    except OSError:
        return ""
    return os.path.dirname(os.path.abspath(path)) if is_ours else ""


def stream_patterns(given: Given) -> dict[str, str]:
    output = given.get("output") or ("slurm-%A_%a.out" if "array" in given else "slurm-%j.out")
    error = given.get("error") or output
    return {"input": given.get("input") or "none", "output": output, "error": error}


def streams(given: Given) -> str:
    """If the output file cannot be opened, the job fails and `hpcnode job output` shows why."""
    paths = {name: _path(pattern) for name, pattern in stream_patterns(given).items()}
    out, err = '>> "$_s_out"', '2>> "$_s_err"'
    if not appends(given):
        # Emptied and then appended to, or the script would overwrite what others add to the file.
        out, err = f'> "$_s_out" {out}', f'2> "$_s_err" {err}'
    return (
        f"_s_in={paths['input']} _s_out={paths['output']} _s_err={paths['error']}\n"
        f'_s_folder "$_s_out"; _s_folder "$_s_err"\n'
        f"exec {out} 2>&1 || exit 1\n"
        f'[ "$_s_err" -ef "$_s_out" ] || command exec {err} ||\n'
        f'    _s_fail 1 "Could not open stderr file $_s_err"\n'
        f'command exec < "$_s_in" || _s_fail 1 "Could not open stdin file $_s_in"\n'
        f'[ -z "$HPCNODE_WARNING" ] || printf %s "$HPCNODE_WARNING" >&2\n'
    )


def _path(pattern: str) -> str:
    if pattern.lower() == "none":
        return os.devnull
    word = ""
    for text, letter, width in batch_logs.pattern_parts(pattern, _FIELDS):
        field = _FIELDS.get(letter, "")
        word += shlex.quote(text) + (f'"$(printf %0{width}d {field})"' if width else f'"{field}"')
    return word


def wrapped(command: str, job: JobSpec) -> str:
    """For --wrap. It runs as any command string does, so its shell is not in a signal's way."""
    from hpcnode.launcher import shells

    names = [os.fsencode(name) for name in (*os.environ, *(job.tasks[0].env or ()))]
    sh, bash = (b" ".join(words).decode() for words in (shells.SH, shells.BASH))
    code = f"set -- {sh}\n"
    if shells.wants_bash(names):
        code += f"[ /bin/sh -ef /bin/bash ] || [ ! -x /bin/bash ] || set -- {bash}\n"
    return f'{code}set -- "$@" -- {shlex.quote(command)} slurm_script\n{own_shell.give_way()}'


def script(text: str) -> str:
    """It takes the shell's place, so a signal for the batch shell reaches it."""
    interpreter = text.partition("\n")[0][2:].strip().split(None, 1)
    path = '"$HPCNODE_SCRATCH/slurm_script"'
    program = shlex.quote(interpreter[0])
    return (
        f"command -v -- {program} > /dev/null ||\n"
        f"    _s_fail 127 'execve(): '{program}': No such file or directory'\n"
        f"printf %s {shlex.quote(text)} > {path} && /bin/chmod u+x {path} || exit 1\n"
        f'set -- {shlex.join(interpreter)} {path} "$@"\n{own_shell.give_way()}'
    )


def script_in(code: str) -> str:
    """The text that `script` was given, from a job's whole code. Empty if there is none."""
    found = re.search(
        r"""\nprintf %s ((?:'[^']*'|"'")+) > "\$HPCNODE_SCRATCH/slurm_script" """, code
    )
    return shlex.split(found[1])[0] if found else ""
