"""What a task may say, but is more often a slip than meant. Each gives a warning."""

import re
from collections.abc import Iterator
from itertools import islice

from hpcnode.model.checks import parameters
from hpcnode.model.execution.descriptors import descriptor_in
from hpcnode.model.execution.inheritance import OF_A_COPY
from hpcnode.model.limits import MIB
from hpcnode.model.specs import TaskSpec
from hpcnode.model.text import quoted
from hpcnode.model.units import rough_size

_DIRECTIVE = r"(?m)^[ \t]*(#SBATCH|#PBS|#BSUB|#\$|#HQ|#[Ff][Ll][Uu][Xx]:|#COBALT|#MSUB)[ \t]+-"
# Not ${name} of the shell, %{name} of curl, @{name} of git or {{name}} of a template.
_BRACED = r"(?<![$%@\\{])\{ *([A-Za-z_]\w{0,30}) *(?:[:+%-][\w.%-]{1,12})?\}"
_HAS_OWN_BRACES = r"\b([gmn]?awk|[jy]q|perl|python[\d.]*|ruby|Rscript|julia|\w*tex|tclsh)\b"
_USES_BARE = rf"\b(find|xargs|parallel)\b|{_HAS_OWN_BRACES}"
_SLURM_PATTERN = r"%[0-9]?[AajJx](?![A-Za-z0-9_%])"
_IN_COMMANDS = ("{index}", "{item}")
_IN_STAGING = (*_IN_COMMANDS, "{item_stem}", "{optional}")
_MOST_BRACES = 50
_LEAST_GPU_MEMORY = 200 * MIB  # A bare number below this means a fraction, a percentage or GiB.


def warnings_for(task: TaskSpec) -> list[str]:
    if task.style == "literal":
        return []
    found = [*_overwritten(task), *_unreplaced(task), *_odd_items(task), *_tiny_gpus(task)]
    found += [*_overridden(task), *_odd_launch(task), *_descriptors(task)]
    if task.parameter_names:
        found += parameters.slips(task)
    if task.script is not None:
        found += ignored_directives(task.script, "the script")
        if not task.script.strip():
            found.append("The script is empty, so the task does nothing.")
    if (task.warn_before or task.warn_target) and not (task.warn_signal or task.checkpointable):
        found.append("No warning is sent before the time limit without --warn-signal.")
    return list(dict.fromkeys(found))


def ignored_directives(script: str, label: str) -> list[str]:
    found = re.search(_DIRECTIVE, script)
    if not found:
        return []
    line = script.count("\n", 0, found.start()) + 1
    other_way = ", or submit it with `hpcnode slurm sbatch`" if found[1] == "#SBATCH" else ""
    return [
        f"The {found[1]} lines of {label}, from line {line}, are ignored. "
        f"Give what they ask for as options{other_way}."
    ]


def _tiny_gpus(task: TaskSpec) -> Iterator[str]:
    for option, size in (("--gpu-share", task.gpu_share), ("--gpu-memory", task.gpu_memory)):
        if size and size < _LEAST_GPU_MEMORY:
            yield (
                f"{option} is only {rough_size(size)}. It is an amount of memory, and a bare "
                "number is MiB: write it like 10G."
            )


def _descriptors(task: TaskSpec) -> Iterator[str]:
    for name, path in (("stdin", task.stdin), ("stdout", task.stdout), ("stderr", task.stderr)):
        if path and descriptor_in(path) is not None:
            yield (
                f"{path} is opened on the node, where it leads nowhere, so the task's {name} is "
                "lost. Name a file or leave it out, or redirect in the command, as with 2>&1."
            )


def _overridden(task: TaskSpec) -> Iterator[str]:
    for name in (*(task.env or ()), *(task.unset_env or ())):
        if name in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
            yield f"{name} is set to the task's own GPUs. Choose them with --gpus and --gpu-model."
        elif task.starts_copies and OF_A_COPY.fullmatch(name):
            yield f"{name} is set by --launch for each copy, whatever the task says."


def _odd_launch(task: TaskSpec) -> Iterator[str]:
    is_sized = task.cores or task.nodes or task.sockets or task.cores_per_node
    if task.launch == "per-rank" and not (is_sized or task.required_nodes):
        option = "--cores" if task.instances is None else "--task-cores"
        yield f"--launch per-rank counts cores, not GPUs, so it starts one copy. Add {option}."
    if not task.starts_copies:
        return
    command = " ".join(task.command) if isinstance(task.command, list) else task.command or ""
    texts = [task.workdir, task.stdin, task.stdout, task.stderr]
    texts.append("" if re.search(r"\bf['\"]", command) else command)  # Python's own braces
    found = re.search(r"(?i)(?<![$\\{])\{((local_|node_)?rank)\}", " ".join(filter(None, texts)))
    if found and task.instances is None:  # A sweep's are checked with its other placeholders.
        yield f"{found[0]} stays as typed. Read ${found[1].upper()} in the command."


def _overwritten(task: TaskSpec) -> Iterator[str]:
    sweep = task.instances
    if not sweep or len(sweep) < 2 or task.append or task.style == "ccs":
        return
    if _names_instance(task, task.workdir or "") or task.stage_out:
        return
    for path in (task.stdout, task.stderr):
        if path and not (_names_instance(task, path) or path.startswith("/dev/")):
            yield (
                f"Every instance of the sweep will overwrite {quoted(path)}. "
                "Put {index} in the name, or use --append."
            )


def _of_parameters(task: TaskSpec) -> tuple[str, ...]:
    return tuple(f"{{{name}}}" for name in task.parameter_names)


def _names_instance(task: TaskSpec, text: str) -> bool:
    return any(placeholder in text for placeholder in (*_IN_COMMANDS, *_of_parameters(task)))


def _unreplaced(task: TaskSpec) -> Iterator[str]:
    """Placeholders that the task would get as they were typed."""
    is_sweep = task.instances is not None
    command = " ".join(task.command) if isinstance(task.command, list) else task.command or ""
    paths = " ".join(filter(None, (task.workdir, task.stdin, task.stdout, task.stderr)))
    staged = " ".join((*(task.stage_in or ()), *(task.stage_out or ())))
    for text, known in ((command, _IN_COMMANDS), (paths, _IN_COMMANDS), (staged, _IN_STAGING)):
        if "{" in text:
            yield from _unknown_in(text, (*_of_parameters(task), *known), is_sweep=is_sweep)
    if "%" in paths and task.style != "ccs" and (found := re.search(_SLURM_PATTERN, paths)):
        yield f"{found[0]} in a path stays as typed. Only a sweep's {{index}} and {{item}} do not."
    if not is_sweep:
        return
    if task.style == "ccs" and _holds_placeholder(command):
        yield "In a CCS command {index} and {item} stay as typed. Write * for the index."
    if any(map(_holds_placeholder, (*(task.env or {}).values(), task.script or ""))):
        yield (
            "In variables and scripts {index} and {item} stay as typed. "
            "Read $HPCNODE_INDEX or $HPCNODE_ITEM there."
        )
    if "{}" in command and not (
        _names_instance(task, command + paths) or re.search(_USES_BARE, command)
    ):
        yield f"{{}} stays as typed. Did you mean {'{item}' if task.items else '{index}'}?"


def _holds_placeholder(text: str) -> bool:
    """In a program of another language, the same braces may well be that language's."""
    return bool(re.search(r"(?<!\$)\{(index|item)\}", text)) and not re.search(
        _HAS_OWN_BRACES, text.partition("\n")[0]
    )


def _unknown_in(text: str, known: tuple[str, ...], *, is_sweep: bool) -> Iterator[str]:
    from hpcnode.model.vocabulary import is_typo

    common = [name for name in known if name in _IN_COMMANDS or name not in _IN_STAGING]
    has_own_braces = bool(re.search(_HAS_OWN_BRACES, text))
    for found in islice(re.finditer(_BRACED, text), _MOST_BRACES):
        typed, word = found[0], found[1].lower()
        if not is_sweep:
            if typed in _IN_COMMANDS and not has_own_braces:
                yield f"{typed} stays as typed, as the task has no --sweep or --each-line."
        elif typed not in known:
            near = next((name for name in common if is_typo(word, name[1:-1].lower())), None)
            if near:
                yield f"{typed} is no placeholder, and stays as typed. Did you mean {near}?"
            elif not has_own_braces:
                usable = " or ".join(known[:3])
                yield f"{typed} is no placeholder here, and stays as typed. Use {usable}."


def _odd_items(task: TaskSpec) -> Iterator[str]:
    """An item is kept byte for byte, even what cannot be seen in an editor."""
    for number, item in enumerate(task.items or (), 1):
        if item[-1:].isspace() or "\r" in item:
            what = "holds a carriage return" if "\r" in item else "ends in white space"
            yield f"Item {number:,}, {quoted(item)}, {what}, which is kept as part of it."
            return
