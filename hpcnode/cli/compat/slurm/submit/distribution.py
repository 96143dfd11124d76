"""The value of --distribution: in which order a step's ranks go to its nodes."""

import os
import re
from typing import NamedTuple

from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted
from hpcnode.model.units import parse_count

_FORM = re.compile(
    r"(\*|block|cyclic|arbitrary|plane(?:=([0-9]+))?|)((?::(?:\*|block|f?cyclic)){0,2})"
    r"(?:(?:^|,)((?:no)?pack))?"
)


class Distribution(NamedTuple):
    """Ranks are numbered node by node, unless they are dealt out, `plane` to a node at a time."""

    plane: int = 0
    packs: bool = False  # a node is filled before the next gets more than one rank
    is_arbitrary: bool = False  # the node list has an entry for each rank


BLOCK = Distribution()


def parse(text: str) -> Distribution:
    """What follows a colon is the order of the CPUs in a node, which decides nothing here."""
    if not (found := _FORM.fullmatch(text.lower())):
        raise BadInput(
            f"{quoted(text)} is not a distribution.", "Write block, cyclic, plane=N or arbitrary."
        )
    plane = int(found[1] == "cyclic")
    if found[1].startswith("plane"):
        plane = parse_count(found[2] or os.environ.get("SLURM_DIST_PLANESIZE", ""), least=1)
    return Distribution(plane, found[4] == "pack", found[1] == "arbitrary")
