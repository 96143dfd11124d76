"""Lists of nodes in Slurm's bracket form. `values.parse_hosts` reads them."""

import re
from collections.abc import Iterable
from itertools import groupby


def format_hosts(names: Iterable[str]) -> str:
    """As in `a,n[01-03,7]`. The order stays, since the first node is the batch host."""
    entries = []
    for (stem, is_numbered), group in groupby(names, _stem):
        alike = list(group)
        if is_numbered and len(alike) > 1:
            entries.append(f"{stem}[{_ranges(name[len(stem) :] for name in alike)}]")
        else:
            entries += alike
    return ",".join(entries)


def _stem(name: str) -> tuple[str, bool]:
    stem = name.rstrip("0123456789")
    return stem, bool(stem) and 0 < len(name) - len(stem) <= 18


def _ranges(numbers: Iterable[str]) -> str:
    runs: list[tuple[str, str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def natural_key(text: str) -> list[tuple[int, str]]:
    """Sorts n2 before n10."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(p.lstrip("0")), p.lstrip("0")) if at % 2 else (0, p) for at, p in enumerate(parts)]
