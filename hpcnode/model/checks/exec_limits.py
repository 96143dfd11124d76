"""What Linux passes to a new program, by execve(2). More is refused at submission."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.execution.shell_syntax import needs_shell
from hpcnode.model.experiments import parameters
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.text import longest_of, native_bytes, quoted

_MOST = limits.EXEC_STRING_BYTES - 1  # it ends with a NUL
_OVERHEAD = 9  # of each string: that NUL, and a pointer
_USUAL_STACK = 8 * limits.MIB
_LEAST_ROOM, _MOST_ROOM = 128 << 10, 6 * limits.MIB
_OUR_VARIABLES = 4 << 10
_ITEM = "HPCNODE_ITEM="
_ITEM_IN_CODE = '"${HPCNODE_ITEM}"'
_PLACEHOLDER = re.compile(r"\{(index|item)\}")
_USE_A_FILE = "Put the data in a file that the task reads."


def check_strings(task: TaskSpec, label: str) -> None:
    """No argument or item may be too long by itself."""
    item = _longest(task.items or ())
    if _size(item) > _MOST - len(_ITEM):
        raise _too_long(f"{label} has an item", item, _MOST - len(_ITEM), _USE_A_FILE)
    if task.grid or task.rows:
        check_variables(_longest_parameters(task))
    word = _longest(_arguments(task, item))
    if _size(word) <= _MOST:
        return
    if _is_shell_line(task):
        raise _too_long(f"{label} has a shell command", word, _MOST, "Submit it with --script.")
    raise _too_long(f"{label} has an argument", word, _MOST, _USE_A_FILE)


def check_variables(entries: Sequence[str]) -> None:
    """Each is NAME=VALUE."""
    if _size(entry := _longest(entries)) > _MOST:
        what = f"The variable {quoted(entry.partition('=')[0])} has a name and value"
        raise _too_long(what, entry, _MOST, "Unset it, or put the data in a file.")


def check_together(job: JobSpec, tasks: Sequence[TaskSpec], origin: Origin) -> None:
    """A task's arguments and variables share a quarter of its stack limit."""
    stack = origin.limits.get("stack", _USUAL_STACK)
    room = _MOST_ROOM if stack < 0 else min(max(stack // 4, _LEAST_ROOM), _MOST_ROOM)
    inherited = _total(origin.env)
    too_long = [entry for entry in origin.env if _size(entry) > _MOST]
    shared = _OUR_VARIABLES + _total(entries_of(job.job_env))
    for task in tasks:
        if too_long and not task.clean_env:
            gone = {*(task.unset_env or ()), *(task.env or ()), *(job.job_env or ())}
            check_variables([entry for entry in too_long if entry.partition("=")[0] not in gone])
        item = _longest(task.items or ())
        size = shared + _total((item, *_arguments(task, item), *entries_of(task.env)))
        if task.grid or task.rows:
            size += _total(_longest_parameters(task))
        size += 0 if task.clean_env else inherited
        if size > room:
            raise BadInput(
                f"A task's arguments and variables come to {size:,} bytes. With your stack limit, "
                f"Linux passes a program at most {room:,}.",
                _USE_A_FILE,
            )


def entries_of(env: Mapping[str, str] | None) -> list[str]:
    return [f"{name}={value}" for name, value in (env or {}).items()]


def _longest_parameters(task: TaskSpec) -> list[str]:
    longest = parameters.longest_values(task.rows, task.grid)
    return [f"{variable}={longest[n]}" for n, variable in parameters.variables_for(longest).items()]


def _is_shell_line(task: TaskSpec) -> bool:
    if not isinstance(task.command, str) or task.script is not None:
        return False
    is_sweep = task.instances is not None
    bare = _PLACEHOLDER.sub("x", task.command) if is_sweep else task.command
    if names := task.parameter_names:
        bare = parameters.fill(bare, dict.fromkeys(names, "x"))
    return task.style == "ccs" or needs_shell(bare)


def _arguments(task: TaskSpec, item: str) -> list[str]:
    """As the node will pass them to the instance that has `item`."""
    command = task.command or []
    if isinstance(command, list):
        words = command
    elif _is_shell_line(task):
        words, item = [command], item and _ITEM_IN_CODE
    else:
        words = command.split()
    if (task.grid or task.rows) and not _is_shell_line(task):
        longest = parameters.longest_values(task.rows, task.grid)
        return [
            word if at and _is_code_flag(words[at - 1]) else parameters.fill(word, longest)
            for at, word in enumerate(words)
        ]
    if not item or task.style not in (None, "native"):
        return words
    # In `sh -c CODE` the item stays in its variable.
    return [
        word.replace("{item}", _ITEM_IN_CODE if at and _is_code_flag(words[at - 1]) else item)
        for at, word in enumerate(words)
    ]


def _is_code_flag(word: str) -> bool:
    return word.startswith("-") and word[1:].isalpha() and "c" in word


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(native_bytes(text))


def _longest(texts: Sequence[str]) -> str:
    longest = longest_of(texts)
    # A character has at most four bytes, and a sweep may have millions of items.
    return max(texts, key=_size) if 4 * len(longest) > _MOST - len(_ITEM) else longest


def _total(texts: Iterable[str]) -> int:
    return sum(_size(text) + _OVERHEAD for text in texts)


def _too_long(what: str, text: str, most: int, remedy: str) -> BadInput:
    return BadInput(
        f"{what} of {_size(text):,} bytes; Linux's limit is {most:,} (128 KiB a string).", remedy
    )
