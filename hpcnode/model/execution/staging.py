"""What `stage_in` and `stage_out` mean: placeholders, patterns, and names in a private folder."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from fnmatch import fnmatchcase

from hpcnode.model.errors import BadInput
from hpcnode.model.experiments.parameters import BRACED, names_in
from hpcnode.model.specs import TaskSpec
from hpcnode.model.sweep import Item
from hpcnode.model.text import quoted

MOST_FILES = 100_000  # in one submission, or from one attempt
OPTIONAL = "{optional}"  # in front of a name that need not exist

_PLACEHOLDERS = ("index", "item", "item_stem")
_MAGIC = re.compile(r"[*?[]")

Instance = tuple[int | None, Item | None]  # its index and item


class Wanted:
    """One entry of `stage_in` or `stage_out`, for one instance."""

    def __init__(self, text: str, instance: Instance = (None, None)) -> None:
        self.key = _fill(text, instance)
        self.name = self.key.removeprefix(OPTIONAL)
        text = text.removeprefix(OPTIONAL)
        self.pattern = _fill(text, instance, is_pattern=True)  # in which an item is only data
        self.is_pattern = has_wildcard(text)
        self.is_optional = self.key != self.name


def _fill(text: str, instance: Instance, *, is_pattern: bool = False) -> str:
    index, item = instance
    if index is None:
        return text

    def value(found: re.Match[str]) -> str:
        if isinstance(item, dict) and found[1] in item:
            word = item[found[1]]
        elif found[1] not in _PLACEHOLDERS:
            return found[0]
        elif not isinstance(item, str) or found[1] == "index":
            return str(index)
        else:
            word = item if found[1] == "item" else stem(item)
        return _MAGIC.sub(r"[\g<0>]", word) if is_pattern else word

    return re.sub(BRACED, value, text)


def stem(path: str) -> str:
    """The name that a file has in the private folder, without its extension."""
    return os.path.splitext(staged_name(path))[0]


def staged_name(path: str) -> str:
    """A path below the current folder stays as it is. Any other keeps only its last part."""
    path = os.path.normpath(path)
    if not leads_outside(path):
        return "" if path == "." else path
    name = os.path.basename(path)
    return "" if name == ".." else name


def leads_outside(path: str) -> bool:
    return path.startswith("/") or ".." in path.split("/")


def has_wildcard(text: str) -> bool:
    return bool(_MAGIC.search(text))


def varies(text: str, parameters: Iterable[str] = ()) -> bool:
    return not names_in([text]).isdisjoint((*_PLACEHOLDERS, *parameters))


def instances_of(task: TaskSpec) -> Iterator[Instance]:
    sweep = task.instances
    if sweep is None:
        yield None, None
    elif task.items or task.parameter_names:
        yield from (instance_at(task, position) for position in range(len(sweep)))
    else:
        yield from ((index, None) for part in sweep.ranges() for index in part)


def instance_at(task: TaskSpec, position: int) -> Instance:
    sweep = task.instances
    if sweep is None:
        return None, None
    if task.grid or task.rows:
        return sweep.index_at(position), task.parameters_at(position)
    return sweep.index_at(position), task.item_at(position)


def stages(task: TaskSpec) -> bool:
    """Whether the task runs in a private folder."""
    return task.stage_in is not None or task.stage_out is not None


def inputs_of(task: TaskSpec) -> list[str]:
    """A standard input that is named by a relative path goes along."""
    return [*(task.stage_in or ()), *_relative(task.stdin)]


def outputs_of(task: TaskSpec) -> list[str]:
    """Likewise the files of the other two streams, which would be lost with the folder."""
    streams = [OPTIONAL + path for path in _relative(task.stdout, task.stderr)]
    return [*(task.stage_out or ()), *streams]


def _relative(*paths: str | None) -> list[str]:
    return [path for path in paths if path and not leads_outside(path)]


def check_staging(task: TaskSpec) -> None:
    if not stages(task):
        return
    if task.workdir:
        raise BadInput(
            "A task that stages files runs in its private folder, so it takes no workdir.",
            "Submit it from the folder that holds its files.",
        )
    for text in (*(task.stage_in or ()), *(task.stage_out or ())):
        if not text.removeprefix(OPTIONAL):
            raise BadInput("A file to stage has an empty name.", "Write . for the whole folder.")
    streams = [path for path in (task.stdin, task.stdout, task.stderr) if path and path[0] != "/"]
    for text in (*(task.stage_out or ()), *streams):
        check_inside(text.removeprefix(OPTIONAL))


def check_inside(name: str) -> None:
    if leads_outside(name):
        raise BadInput(
            f"{quoted(name)} lies outside the task's private folder.",
            "Name it by a relative path without `..`; `job fetch --to` chooses where it goes.",
        )


class Reach(IntEnum):
    NONE = 0
    BELOW = 1  # something inside this folder could match
    ALL = 2  # it matches, or lies in a folder that does


class Selection:
    """The paths in a private folder that one instance's outputs name."""

    def __init__(self, texts: Iterable[str], instance: Instance) -> None:
        self.wanted = [Wanted(text, instance) for text in texts]
        inside = [wanted for wanted in self.wanted if not leads_outside(wanted.name)]
        self._names = [_parts(wanted.name) for wanted in inside]
        self._patterns = [_parts(wanted.pattern) for wanted in inside if wanted.is_pattern]

    def reach(self, path: str) -> Reach:
        parts, best = path.split("/"), Reach.NONE
        for name in self._names:
            if parts[: len(name)] == name:
                return Reach.ALL
            if name[: len(parts)] == parts:
                best = Reach.BELOW
        return max([best, *(_reach(pattern, parts) for pattern in self._patterns)])

    def missing(self, paths: Sequence[str]) -> list[str]:
        """Plain names that are none of `paths`, nor a folder above one."""
        required = [w.name for w in self.wanted if not (w.is_optional or w.is_pattern)]
        return [
            name
            for name in required
            if leads_outside(name)
            or ((plain := "/".join(_parts(name))) and not _is_among(plain, paths))
        ]


def _is_among(name: str, paths: Sequence[str]) -> bool:
    return any(path == name or path.startswith(f"{name}/") for path in paths)


def _parts(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def _reach(pattern: list[str], parts: list[str]) -> Reach:
    """As in a shell, `**` is any depth of folders and no wildcard matches a leading dot."""
    places = {0}
    for part in (*parts, None):
        for at, wanted in enumerate(pattern):
            if at in places and wanted == "**" and at + 1 < len(pattern):
                places.add(at + 1)
        if len(pattern) in places:
            return Reach.ALL
        if part is not None:
            matching = [
                at
                for at in places
                if fnmatchcase(part, pattern[at]) and (part[:1] != "." or pattern[at][0] == ".")
            ]
            places = {at + (pattern[at] != "**" or at + 1 == len(pattern)) for at in matching}
    return Reach.BELOW if places else Reach.NONE
