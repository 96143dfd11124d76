"""The format that sacct, sstat, sshare and sacctmgr take: `JobID,JobName%30`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

from hpcnode.cli.compat.slurm.options import Given
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.text import printable, quoted

T = TypeVar("T")

# By name, the width and the value. A negative width aligns it to the left.
Columns = Mapping[str, tuple[int, Callable[[T], object]]]

# Formats name these beside the others. As in Slurm, what is not measured is blank.
_UNMEASURED = """
    MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize MaxPages MaxPagesNode MaxPagesTask AvePages
    MaxDiskRead MaxDiskReadNode MaxDiskReadTask AveDiskRead MaxDiskWrite MaxDiskWriteNode
    MaxDiskWriteTask AveDiskWrite MaxRSSNode MaxRSSTask MinCPUNode MinCPUTask AveCPUFreq
    ConsumedEnergy ConsumedEnergyRaw TRESUsageOutTot TRESUsageOutMax TRESUsageOutAve
"""
UNMEASURED: Columns[object] = {
    name: (max(len(name) + 1, 10), lambda _: "") for name in _UNMEASURED.split()
}


class ColumnTable(Generic[T]):
    def __init__(self, fields: Columns[T], given: Given, default: str) -> None:
        self._fields, self._given = fields, given
        self._columns = given.read("format", self._read) or self._read(default)
        self._style = given.last_of("parsable", "parsable2")
        self.names = {name for name, _ in self._columns}

    def _read(self, text: str) -> list[tuple[str, int]]:
        text = ",".join(self._fields) if text.lower() == "all" else text
        return [self._column(entry) for entry in re.findall(r"[^,\s]+", text)]

    def _column(self, entry: str) -> tuple[str, int]:
        found = re.fullmatch(r"(\w+)(?:%(-?[0-9]{1,4}))?", entry)
        start = found[1].lower() if found else "?"
        fitting = [name for name in self._fields if name.lower().startswith(start)]
        if not found or not fitting:
            raise BadInput(
                f"The field {quoted(entry)} is not supported by hpcnode.",
                suggest(entry, self._fields),
            )
        name = min(fitting, key=lambda name: name.lower() != start)
        return name, int(found[2] or 0) or self._fields[name][0]

    def print(self, rows: Iterable[T], *, with_blank_rows: bool = True) -> None:
        if "noheader" not in self._given:
            self._print_line(self._columns)
            if not self._style:
                self._print_line(("-" * abs(width), width) for _, width in self._columns)
        for row in rows:
            cells = [(str(self._fields[name][1](row)), width) for name, width in self._columns]
            if with_blank_rows or any(text for text, _ in cells):
                self._print_line(cells)

    def _print_line(self, cells: Iterable[tuple[str, int]]) -> None:
        if self._style:
            between = self._given.get("delimiter", "|")
            end = between if self._style == "parsable" else ""
            print(between.join(printable(text) for text, _ in cells) + end)
            return
        line = ""
        for text, width in cells:
            text, room = printable(text), abs(width)
            text = text if len(text) <= room else text[: room - 1] + "+"
            line += (text.ljust(room) if width < 0 else text.rjust(room)) + " "
        print(line)
