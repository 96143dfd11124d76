"""The indices of a sweep.

Users name an instance by its *index*, the value in the sweep. Inside, it is named by its
*position*, counted from 0 in rising order of index, so that any step makes one run.
"""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct

from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.ranges import RangeSet
from hpcnode.model.text import quoted

Item = str | dict[str, str]  # what an instance works on: a line, or its parameters by name


class Sweep(Struct, frozen=True, array_like=True):
    """Rising parts that do not overlap, each (first position, first index, step, count)."""

    parts: tuple[tuple[int, int, int, int], ...]

    @classmethod
    def of(cls, ranges: Iterable[range]) -> "Sweep":
        """The union of rising ranges: an index named twice runs once."""
        parts: list[tuple[int, int, int, int]] = []
        position = 0
        # A lone index has no step of its own; with one, equal sweeps would get unequal parts.
        rising = (r if r[1:] else range(r.start, r.start + 1) for r in ranges if r)
        for part in _disjoint(sorted(rising, key=lambda r: r.start)):
            if part.step < 0 or part[0] < 0 or part[-1] > limits.LARGEST_INDEX:
                raise BadInput(f"A sweep's indices must rise from 0 to {limits.LARGEST_INDEX:,}.")
            start, first, step, count = parts[-1] if parts else (0, 0, 0, 0)
            if step == part.step == 1 and first + count == part.start:
                parts[-1] = (start, first, 1, count + len(part))
            else:
                parts.append((position, part.start, part.step, len(part)))
            position += len(part)
        if not position:
            raise BadInput("The sweep has no instances.", "Give at least one index, as in 1-10.")
        if position > limits.SWEEP_SIZE or len(parts) > limits.SWEEP_PARTS:
            raise BadInput(
                f"The sweep has {position:,} instances; the limit is {limits.SWEEP_SIZE:,}, "
                f"in at most {limits.SWEEP_PARTS:,} ranges.",
                "Split it over several tasks, or do more work in each instance.",
            )
        return cls(tuple(parts))

    def __len__(self) -> int:
        return self.parts[-1][0] + self.parts[-1][3]

    def __str__(self) -> str:
        return ",".join(map(_format_range, self.ranges()))

    def ranges(self) -> list[range]:
        return [range(first, first + step * n, step) for _, first, step, n in self.parts]

    def _part_at(self, position: int) -> int:
        low, high = 0, len(self.parts)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.parts[middle][0] <= position else (low, middle)
        return low

    def index_at(self, position: int) -> int:
        start, first, step, _ = self.parts[self._part_at(position)]
        return first + (position - start) * step

    def positions_of(self, indices: "Sweep") -> RangeSet:
        """The positions of those of `indices` that are in this sweep."""
        found = RangeSet()
        mine, at = self.ranges(), 0
        for wanted in indices.ranges():
            while at < len(mine) and mine[at][-1] < wanted[0]:
                at += 1
            for number in range(at, len(mine)):
                part, start = mine[number], self.parts[number][0]
                if part[0] > wanted[-1]:
                    break
                low = max(0, -((part[0] - wanted[0]) // part.step))
                high = min(len(part), (wanted[-1] - part[0]) // part.step + 1)
                if low < high and part.step % wanted.step == 0 and part[low] in wanted:
                    found.update(RangeSet.span(start + low, start + high))
                else:
                    found.update(
                        RangeSet.of(start + k for k in range(low, high) if part[k] in wanted)
                    )
        return found

    def ranges_at(self, positions: RangeSet) -> Iterator[range]:
        """The indices at `positions`, as rising ranges."""
        for low, high in positions.runs():
            while low < high:
                start, first, step, count = self.parts[self._part_at(low)]
                stop = min(high, start + count)
                yield range(first + (low - start) * step, first + (stop - start) * step, step)
                low = stop

    def text_at(self, positions: RangeSet) -> str:
        """The indices at `positions`, in the form that `parse_sweep` reads."""
        return ",".join(map(_format_range, self.ranges_at(positions)))


def _format_range(part: range) -> str:
    if len(part) == 1:
        return str(part[0])
    return f"{part[0]}-{part[-1]}" + (f":{part.step}" if part.step > 1 else "")


def _disjoint(ranges: list[range]) -> Iterator[range]:
    group: list[range] = []
    last = -1
    for part in ranges:
        joins = part.start == last + 1 and part.step == 1 and group and group[-1].step == 1
        if group and part.start > last and not (joins and group[0].step == 1):
            yield from _merge(group)
            group = []
        group.append(part)
        last = max(last, part[-1])
    if group:
        yield from _merge(group)


def _merge(group: list[range]) -> Iterator[range]:
    first, last = group[0], max(part[-1] for part in group)
    if all(
        part[0] in first and part[-1] in first and part.step % first.step == 0 for part in group
    ):
        yield first
    elif all(part.step == 1 for part in group):
        yield range(first.start, last + 1)
    elif sum(map(len, group)) > limits.SWEEP_PARTS:
        raise BadInput(
            f"The ranges between {first.start} and {last} overlap, have different steps and "
            f"name more than {limits.SWEEP_PARTS:,} indices.",
            "Write ranges that do not overlap.",
        )
    else:
        indices = RangeSet.of(index for part in group for index in part)
        yield from (range(start, stop) for start, stop in indices.runs())


def parse_sweep(text: str) -> Sweep:
    """Read `1,2,7-10,25-40:5`."""
    if text.count(",") >= limits.SWEEP_PARTS:
        raise BadInput(
            f"The sweep has more than {limits.SWEEP_PARTS:,} ranges.", "Use --each-line instead."
        )
    return Sweep.of(_parse_range(part.strip()) for part in text.split(","))


def _parse_range(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?:\s*-\s*([0-9]{1,18})(?:\s*:\s*([0-9]{1,18}))?)?", text)
    if not match:
        raise BadInput(
            f"{quoted(text)} is not a range of a sweep.", "Write it like 7, 1-100 or 25-40:5."
        )
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if first > last:
        raise BadInput(f"The range {quoted(text)} runs backwards.", f"Write {last}-{first}.")
    if step == 0:
        raise BadInput(f"The range {quoted(text)} has a step of zero.", "Use a step of 1 or more.")
    return range(first, last + 1, step)
