"""Which of a step's GPUs on a node each task sees, under --gpu-bind."""

import re
from typing import NamedTuple

from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted
from hpcnode.model.units import parse_count

_MOST = 4096


class GpuBinding(NamedTuple):
    kind: str
    numbers: list[int]

    def cards(self, local_id: int, present: int) -> list[int]:
        """Positions among the GPUs that are `present`. None are given if the task sees all."""
        if self.kind in ("none", "closest") or not present:
            return []
        number = self.numbers[local_id % len(self.numbers)]
        if self.kind == "single":
            return [local_id // number % present]
        if self.kind == "per_task":
            return sorted({(local_id * number + at) % present for at in range(number)})
        if self.kind == "map_gpu":
            cards = [number]
        else:
            cards = [at for at in range(number.bit_length()) if number >> at & 1]
        if not cards or cards[-1] >= present:
            raise BadInput(
                f"--gpu-bind names a GPU that is not among the step's {present} on the node.",
                "They are counted from 0.",
            )
        return cards


def parse(text: str) -> GpuBinding:
    kind, _, rest = re.sub("^verbose(,|$)", "", text.lower()).partition(":")
    if kind in ("", "none", "closest"):
        return GpuBinding(kind or "closest", [])
    if kind in ("single", "per_task"):
        return GpuBinding(kind, [parse_count(rest, least=1, most=_MOST)])
    numbers: list[int] = []
    digits = "[0-9]{1,4}" if kind == "map_gpu" else "(?:0x)?[0-9a-f]{1,32}"
    for entry in rest.split(","):
        found = re.fullmatch(rf"({digits})(?:\*([1-9][0-9]{{0,3}}))?", entry)
        if not found or kind not in ("map_gpu", "mask_gpu") or len(numbers) > _MOST:
            raise BadInput(
                f"{quoted(text)} is not a binding.",
                "Write none, closest, single:N, per_task:N, map_gpu:LIST or mask_gpu:LIST.",
            )
        numbers += [int(found[1], 10 if kind == "map_gpu" else 16)] * int(found[2] or 1)
    return GpuBinding(kind, numbers)
