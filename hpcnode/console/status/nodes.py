"""Nodes as a row each, else in columns, else as a grid: the fullest form that fits."""

import re
from math import ceil

from rich.text import Text

from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.console.status.sections import Section, heading, table
from hpcnode.model.states import NodeState
from hpcnode.model.units import rough_size
from hpcnode.protocol.overview import NodeSummary, Overview

# The worst first: a cell that stands for several nodes shows the worst of them.
_MARKS = {NodeState.UNREACHABLE: "×", NodeState.PENDING: "?", NodeState.PAUSED: "p"}
_SMALL_BAR = 11
_LONGEST_NAME = 14


def section(overview: Overview, width: int) -> Section:
    nodes = sorted(overview.nodes, key=as_people_count)
    if not nodes:
        advice = plain(
            "None yet. `hpcnode node token` gives a machine what it needs to join.", "dim"
        )
        return Section(2, lambda _: [heading("Nodes"), advice])
    name_width = min(_LONGEST_NAME, max(len(node.name) for node in nodes))
    abreast = max(1, (width + 3) // (name_width + _SMALL_BAR + 4))
    label_width = name_width + 1 if width >= 100 else 0
    cells = max(10, (width - label_width + 1) // 11 * 10)

    def draw(height: int) -> list[Text]:
        if len(nodes) < height:
            return _rows(nodes, width)
        if len(nodes) <= abreast * (height - 1):
            return [_heading(overview), *_columns(nodes, abreast, name_width)]
        fold = ceil(len(nodes) / (cells * max(1, height - 1)))
        return [_heading(overview, fold), *_grid(nodes, cells, fold, label_width)]

    if len(nodes) <= 16:
        # One line too few would fold them all, so they claim their lines early.
        return Section(1 + len(nodes), draw, 6 if width >= 100 else 3)
    return Section(
        1 + ceil(len(nodes) / (abreast if len(nodes) <= 12 * abreast else cells)), draw, 3
    )


def as_people_count(node: NodeSummary) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(8), node.name)


def _rows(nodes: list[NodeSummary], width: int) -> list[Text]:
    has_gpus = any(node.capacity.gpus for node in nodes)
    bar = max(6, min(24, (width - 50) // (2 + has_gpus) - (4 if width >= 120 else 1)))
    columns = [
        Column("", least=10),
        Column("state"),
        Column("cores"),
        Column("", right=True),
        Column("busy", right=True, spare=4),
        Column("memory"),
        Column("", right=True, spare=2),
        Column("GPUs", spare=1),
        Column("", right=True, spare=3),
        Column("jobs", right=True, spare=5),
        Column("note", least=12, spare=6),
    ]
    rows: list[list[Cell]] = []
    for node in nodes:
        has, given, used = node.capacity, node.allocated, node.used
        rows.append(
            [
                *(node.name, d.state_text(node.state)),
                d.gauge(used.cores, given.cores, has.cores, bar),
                *(f"{given.cores}/{has.cores}", f"{used.cores:.1f}"),
                d.gauge(used.memory, given.memory, has.memory, bar),
                rough_size(has.memory),
                d.gauge(used.gpus, given.gpus, has.gpus, min(bar, 8)),
                f"{given.gpus}/{has.gpus}" if has.gpus else None,
                *(node.jobs or None, plain(node.message, "dim")),
            ]
        )
    return table("Nodes", columns, rows, width, 0)


def _heading(overview: Overview, fold: int = 0) -> Text:
    counts = Text()
    for state in (NodeState.READY, *_MARKS):
        if count := overview.node_counts.get(state):
            mark = f"{_MARKS.get(state, '▁▄█')} " if fold else ""
            counts.append(f"{mark}{count:,} {state}  ", d.STATE_STYLES[state])
    scale = plain(f"{fold} to a cell" if fold > 1 else "", "dim")
    return heading("Nodes", Text.assemble(counts, scale))


def _columns(nodes: list[NodeSummary], abreast: int, name_width: int) -> list[Text]:
    def entry(node: NodeSummary) -> Text:
        bar = d.gauge(node.used.cores, node.allocated.cores, node.capacity.cores, _SMALL_BAR)
        shown = bar if node.state is NodeState.READY else d.state_text(node.state)
        return Text(" ").join((d.fitted(node.name, name_width), d.fitted(shown, _SMALL_BAR)))

    height = ceil(len(nodes) / abreast)
    return [Text("   ").join(map(entry, nodes[row::height])) for row in range(height)]


def _cell(nodes: list[NodeSummary]) -> tuple[str, str]:
    states = {node.state for node in nodes}
    for state, mark in _MARKS.items():
        if state in states:
            return mark, f"bold {d.STATE_STYLES[state]}"
    allocated = sum(node.allocated.cores for node in nodes)
    if not allocated:
        return "·", d.FAINT
    # Never the full block, so that the rows stay apart.
    return d.LEVELS[
        min(7, ceil(7 * allocated / sum(n.capacity.cores for n in nodes)))
    ], f"dim {d.ACCENT}"


def _grid(nodes: list[NodeSummary], cells: int, fold: int, label_width: int) -> list[Text]:
    lines = []
    for first in range(0, len(nodes), cells * fold):
        line = d.fitted(plain(nodes[first].name, "dim"), label_width)
        for count, at in enumerate(range(first, min(first + cells * fold, len(nodes)), fold)):
            line.append(" " if count and count % 10 == 0 else "")
            line.append(*_cell(nodes[at : at + fold]))
        lines.append(line)
    return lines
