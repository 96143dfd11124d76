"""Refuse options, name those that change nothing, and restate some in terms of others."""

import os
import re
import sys
from math import prod

from hpcnode.cli.compat.slurm import complain
from hpcnode.cli.compat.slurm.options import Given, not_honoured
from hpcnode.cli.compat.slurm.submit import distribution, gpu_binding
from hpcnode.cli.compat.slurm.submit.catalogue import HINT, REFUSED, JobOptions
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted
from hpcnode.model.units import parse_count

_LAYOUT = ("sockets-per-node", "cores-per-socket", "threads-per-core")
_GPU_COUNTS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
_BINDINGS = {"q", "quiet", "no", "none", "cores", "core", "threads", "thread"}
# The names under which sites offer a node's own disk.
_DISK = re.compile(r"(\w*scratch\w*|\w*tmp\w*|nvme|ssd)(:.*)?")
# Likewise for the memory of a GPU, which then goes on under a name that no option has.
_CARD_MEMORY = re.compile(r"(?i)(?:vram|gpu_?mem\w*):(.+)")
GPU_MEMORY = "gres memory"


def screen(options: JobOptions, given: Given) -> None:
    """Leave in `given` only the spellings that the translation reads. Each hint gets one line."""
    hints = {}
    for name in given:
        entry = options.entries[name]
        if entry.treatment == REFUSED:
            raise BadInput(f"{given.label(name)} is not supported by hpcnode.", entry.note)
        if entry.treatment == HINT:
            hints[given.label(name)] = entry.note
    _restate_trackables(given)
    _restate_card_memory(given)
    if "external-launcher" in given:
        given.put("overlap", "")
    if "kill-on-invalid-dep" in given:
        given["kill-on-invalid-dep"] = given["kill-on-invalid-dep"].lower()
    if not given.get("array", "absent"):
        del given["array"]
    is_step = options.command == "srun" and "SLURM_JOB_ID" in os.environ
    _restate_layout(given, options.command == "srun" and "SLURM_NTASKS" in os.environ)
    _read_host_files(given)
    _check_values(given)
    hints |= _disk_hints(given) | _value_hints(given)
    if not (is_step or given.last_of(*_GPU_COUNTS)):
        hints |= _without_gpus(given)
    if "quiet" not in given:
        for label, note in hints.items():
            complain(options.command, f"{label} changes nothing here. {note}", "warning")


def is_acceptable(options: JobOptions, name: str, value: str) -> bool:
    try:
        _check_values(Given({name: value}))
    except BadInput:
        return False
    return options.entries[name].treatment != REFUSED


def report_test(command: str) -> int:
    print(f"{command}: The options are understood. Nothing was submitted.", file=sys.stderr)
    return 0


def _check_values(given: Given) -> None:
    if not re.fullmatch(r"none|pmi2|pmix(_v[2-6])?|cray_shasta", given.get("mpi", "none")):
        raise not_honoured("mpi", given["mpi"], "Leave it out: srun serves each MPI library.")
    given.read("distribution", distribution.parse)
    if given.get("exclusive", "") not in ("", "user", "mcs", "topo"):
        raise not_honoured("exclusive", given["exclusive"], "Use plain --exclusive.")
    if given.get("kill-on-invalid-dep", "yes") not in ("yes", "no"):
        raise not_honoured("kill-on-invalid-dep", given["kill-on-invalid-dep"], "Write yes or no.")
    given.read("gpu-bind", gpu_binding.parse)


def _value_hints(given: Given) -> dict[str, str]:
    notes = {}
    if not _BINDINGS.issuperset(given.names("cpu-bind")):
        notes["cpu-bind"] = "Each task is bound to the CPUs of --cpus-per-task."
    if (binding := given.read("gpu-bind", gpu_binding.parse)) and binding.kind == "closest":
        notes["gpu-bind"] = "A task sees the step's GPUs, or those of --gpus-per-task."
    if given.get("priority", "0").upper() not in ("0", "TOP"):
        notes["priority"] = "To change a job's place in the queue, use --nice."
    if given.get("kill-on-invalid-dep") == "no":
        notes["kill-on-invalid-dep"] = "A job whose dependency cannot be met is cancelled."
    hints = {f"{given.label(name)}={quoted(given[name])}": note for name, note in notes.items()}
    # They go no further, or each step would name them again.
    binding_words = [word for word in given.names("cpu-bind") if word in _BINDINGS]
    for name in notes:
        del given[name]
    if binding_words:
        given["cpu-bind"] = ",".join(binding_words)
    return hints


def _without_gpus(given: Given) -> dict[str, str]:
    tasks, each = given.count("ntasks"), given.count("ntasks-per-gpu")
    if tasks and each:
        given.put("gpus", str(-(-tasks // each)), given.label("ntasks-per-gpu"))
        return {}
    idle = [name for name in ("cpus-per-gpu", "mem-per-gpu") if name in given]
    hints = {given.label(name): "The job asks for no GPU." for name in idle}
    for name in idle:
        del given[name]
    return hints


def _disk_hints(given: Given) -> dict[str, str]:
    if "gres" not in given:
        return {}
    asked = [re.sub("^gres[:/]", "", entry) for entry in given.names("gres")]
    disks = [entry for entry in asked if _DISK.fullmatch(entry)]
    label = given.label("gres")
    if rest := [entry for entry in asked if entry not in disks]:
        given["gres"] = ",".join(rest)
    elif disks:
        del given["gres"]
    return {f"{label}={quoted(disk)}": "$SLURM_TMPDIR is the job's own folder." for disk in disks}


def _restate_card_memory(given: Given) -> None:
    for entry in given.names("gres"):
        if found := _CARD_MEMORY.fullmatch(entry):
            given.put(GPU_MEMORY, found[1], given.label("gres"))
            given["gres"] = ",".join(e for e in given.names("gres") if e != entry) or "none"


def _restate_trackables(given: Given) -> None:
    for entry in given.names("tres-per-task"):
        found = re.fullmatch(r"(cpu|gres[/:]gpu)[:=](.+)", entry)
        if not found:
            raise not_honoured("tres-per-task", entry, "Only cpu=N and gres/gpu[:MODEL]=N are.")
        name = "cpus-per-task" if found[1] == "cpu" else "gpus-per-task"
        given.put(name, found[2].replace("=", ":"), given.label("tres-per-task"))
    if "tres-bind" in given:
        found = re.fullmatch(r"gres[/:]gpu:([^+]+)", given["tres-bind"])
        if not found:
            raise not_honoured("tres-bind", given["tres-bind"], "Only gres/gpu:BINDING is.")
        given.put("gpu-bind", found[1], given.label("tres-bind"))


def _restate_layout(given: Given, is_counted: bool) -> None:
    for name, count in zip(_LAYOUT, given.get("extra-node-info", "").split(":"), strict=False):
        if count not in ("", "*"):
            given.put(name, count, given.label("extra-node-info"))
    counts = [given.read(name, _least) or 1 for name in _LAYOUT]
    is_counted |= not given.keys().isdisjoint(("ntasks", "ntasks-per-node", "ntasks-per-gpu"))
    if "nodes" in given and not is_counted and prod(counts) > 1:
        given.put("ntasks-per-node", str(prod(counts)))
    if "gpus-per-socket" in given:
        if "sockets-per-node" not in given:
            raise BadInput("--gpus-per-socket needs --sockets-per-node.", "Or use --gpus-per-node.")
        model, colon, _ = given["gpus-per-socket"].rpartition(":")
        each = given.read("gpus-per-socket", lambda text: parse_count(text.rpartition(":")[2]))
        given.put("gpus-per-node", f"{model}{colon}{(each or 0) * counts[0]}", "--gpus-per-socket")


def _least(counts: str) -> int:
    return 1 if counts == "*" else parse_count(counts.partition("-")[0], least=1)


def _read_host_files(given: Given) -> None:
    has_list = given.last_of("nodelist", "nodefile")
    if given.get("distribution") == "arbitrary" and not has_list:
        if not os.environ.get("SLURM_HOSTFILE"):
            raise BadInput("An arbitrary distribution needs hosts.", "Give --nodelist.")
        given.put("nodefile", os.environ["SLURM_HOSTFILE"], "SLURM_HOSTFILE")
    for name, target in (("nodelist",) * 2, ("exclude",) * 2, ("nodefile", "nodelist")):
        if name in given and (name == "nodefile" or "/" in given[name]):
            given[target] = given.read(name, _hosts_in) or ""


def _hosts_in(path: str) -> str:
    from hpcnode.formats import files

    lines = files.read_text(path).splitlines()
    hosts = [word for line in lines for word in line.partition("#")[0].split()]
    if not hosts:
        raise BadInput(f"{files.label_of(path)} names no node.", "Write one on each line.")
    return ",".join(hosts)
