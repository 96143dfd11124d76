"""Exports order tasks through numbered groups. hpcnode orders them by name."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter

from hpcnode.model.errors import BadInput
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.text import quoted

_MOST_DEPENDENCIES = 2_000_000


def depend_by_groups(
    tasks: list[TaskSpec], groups: list[str], edges: list[tuple[str, list[str]]]
) -> list[str]:
    """Add to each task's `depend` what its group waits for, and return warnings.

    `groups` has each task's group, and `edges` each parent group with its children.
    """
    if not edges:
        return []
    parents: dict[str, list[str]] = {parent: [] for parent, _ in edges}
    for parent, children in edges:
        for child in children:
            parents.setdefault(child, []).append(parent)
    members: dict[str, list[TaskSpec]] = {group: [] for group in parents}
    for task, group in zip(tasks, groups, strict=True):
        if task.kind in (None, TaskKind.BASIC):
            members[group if group in parents else edges[0][0]].append(task)
    warnings = _name_apart(members, {parent for parent, children in edges if children})

    # A group without tasks passes on what it waits for itself.
    stands_for: dict[str, list[str]] = {}
    total = 0
    for group in _in_order(parents):
        total += sum(len(stands_for[p]) for p in parents[group]) * (len(members[group]) or 1)
        _check_size(total)
        awaited = [name for parent in parents[group] for name in stands_for[parent]]
        for task in members[group]:
            task.depend = list(dict.fromkeys((*(task.depend or ()), *awaited))) or None
        stands_for[group] = list(dict.fromkeys([t.name or "" for t in members[group]] or awaited))
    return warnings


def _check_size(dependencies: int) -> None:
    if dependencies > _MOST_DEPENDENCIES:
        raise BadInput(
            f"The groups make more than {_MOST_DEPENDENCIES:,} dependencies.",
            "Give the tasks of a group one name, or use sweeps.",
        )


def _in_order(parents: dict[str, list[str]]) -> list[str]:
    try:
        return list(TopologicalSorter(parents).static_order())
    except CycleError as error:
        cycle = " -> ".join(map(quoted, error.args[1][:12]))
        raise BadInput(
            f"The groups depend on each other in a cycle: {cycle}.",
            "Remove one of those dependencies.",
        ) from None


def _name_apart(members: dict[str, list[TaskSpec]], awaited: set[str]) -> list[str]:
    """Rename awaited tasks that have no name, or one that tasks of another group have too."""
    homes: dict[str | None, set[str]] = defaultdict(set)
    for group, tasks in members.items():
        for task in tasks:
            homes[task.name].add(group)
    renamed: dict[str, set[str]] = defaultdict(set)
    taken = set(homes)
    for group in sorted(awaited):
        new_names: dict[str | None, str] = {}
        for task in members[group]:
            old = task.name
            if old and len(homes[old]) == 1:
                continue
            if old not in new_names:
                name = f"{old} (group {group})" if old else f"group {group}"
                while name in taken:
                    name += "'"
                taken.add(name)
                new_names[old] = name
            task.name = new_names[old]
            if old:
                renamed[old].add(new_names[old])
    for old, names in renamed.items():
        if homes[old] - awaited:
            names.add(old)
    total = 0
    for task in (task for tasks in members.values() for task in tasks if task.depend):
        task.depend = [new for old in task.depend or () for new in sorted(renamed.get(old, [old]))]
        total += len(task.depend)
        _check_size(total)
    return [
        f"Tasks named {quoted(old)} are in several groups, so those that others wait for "
        "have their group added to their name."
        for old in renamed
    ]
