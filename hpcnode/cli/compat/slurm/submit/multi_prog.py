"""The file of `srun --multi-prog`, which gives each rank its own command."""

import re
import shlex

from hpcnode.formats import files
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted

_REMEDY = "Write lines such as `0-3 ./worker %t`, and `* ./other` for the remaining ranks."


def commands(path: str, arguments: list[str], tasks: int) -> list[list[str]]:
    chosen: dict[int, list[str]] = {}
    label = files.label_of(path)
    for number, line in enumerate(files.read_text(path).replace("\\\n", "").splitlines(), 1):
        if line.strip()[:1] in ("", "#"):
            continue
        try:
            listed, *words = shlex.split(line)
            if not words:
                raise ValueError("There is no command")
            ranks = [r for r in range(tasks) if r not in chosen] if listed == "*" else None
            for offset, rank in enumerate(_ranks(listed, tasks) if ranks is None else ranks):
                filled = [w.replace("%t", str(rank)).replace("%o", str(offset)) for w in words]
                chosen.setdefault(rank, [*filled, *arguments])
        except ValueError as error:
            raise BadInput(f"Line {number} of {label}: {error}.", _REMEDY) from None
    if missing := [rank for rank in range(tasks) if rank not in chosen]:
        raise BadInput(f"{label} has no command for rank {missing[0]}.", _REMEDY)
    return [chosen[rank] for rank in range(tasks)]


def _ranks(listed: str, tasks: int) -> list[int]:
    ranks: list[int] = []
    for part in listed.split(","):
        found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
        if found and int(found[2] or found[1]) < tasks and len(ranks) < tasks:
            ranks += range(int(found[1]), int(found[2] or found[1]) + 1)
        else:
            raise ValueError(f"{quoted(part)} is not among the ranks from 0 to {tasks - 1}")
    return ranks
