"""One frame of the status screen, for a given size."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import pairwise, zip_longest

from rich.text import Text

from hpcnode.console import drawing as d
from hpcnode.console.drawing import plain
from hpcnode.console.status import nodes, sections, sharing
from hpcnode.console.status.sections import Section
from hpcnode.model.states import NodeState
from hpcnode.model.text import plural
from hpcnode.model.units import rough_size
from hpcnode.model.views import JobStats
from hpcnode.protocol.overview import Overview, OwnJobs

_WIDE = 140
_TALL = 36
_BETWEEN = 4
_CHART = f"dim {d.ACCENT}"
_TALLEST_CHART = 7


def frame(
    overview: Overview,
    now: float,
    width: int,
    height: int,
    trouble: str = "",
    own: OwnJobs | None = None,
    usage: Mapping[int, JobStats] | None = None,
) -> list[Text]:
    """At most `height` lines, none wider than `width`. `trouble` says why it may be stale."""
    is_tall = height >= _TALL
    parts, alerts = (
        _sections(overview, own, usage or {}, now, width),
        _alerts(overview, trouble, 4 if is_tall else 2),
    )
    spare = height - 4 - len(alerts) - sum(part.wanted + 1 for part in parts)
    chart_height = max(4, min(spare, _TALLEST_CHART)) if is_tall else 0
    gap = [Text()] if is_tall else []
    lines = [_title(overview, now, width), *gap]
    lines += _summary(overview, width, chart_height)
    if alerts:
        lines += [*gap, *alerts]
    lines += _stack(parts, height - len(lines))
    shown = [d.fitted(line, width) for line in lines[:height]]
    for line in shown:
        line.rstrip()
    return shown


def headline(overview: Overview) -> Text:
    facts = [
        plural(sum(overview.node_counts.values()), "node"),
        f"{overview.running_count:,} running",
        f"{overview.waiting_count:,} waiting",
        *([d.pace(overview.rate).replace("/", " tasks/")] if overview.rate else []),
    ]
    return Text.assemble(plain(overview.name, "bold"), "   ", " · ".join(facts))


def _title(overview: Overview, now: float, width: int) -> Text:
    clock = datetime.fromtimestamp(now).strftime("  %H:%M:%S")
    return Text.assemble(d.fitted(headline(overview), width - len(clock)), (clock, "dim"))


def _summary(overview: Overview, width: int, chart_height: int) -> list[Text]:
    has, given, used = overview.capacity, overview.allocated, overview.used
    bar = max(8, min(32, width // 4 - 6))
    gauges = []
    for name, amounts, show in (
        ("Cores", (used.cores, given.cores, has.cores), d.compact),
        ("Memory", (used.memory, given.memory, has.memory), rough_size),
        ("GPUs", (used.gpus, given.gpus, has.gpus), d.compact),
    ):
        if amounts[2]:
            gauge = d.gauge(amounts[0], amounts[1], amounts[2], bar)
            gauges.append((name, gauge, [show(amount) for amount in amounts]))
    if not gauges:
        return []
    left = [Text.assemble(" " * (7 + bar), ("    ■ used  □ allocated     total", "dim"))]
    for name, gauge, (busy, allocated, total) in gauges:
        if chart_height >= 2 * len(gauges):
            left.append(Text())
        left.append(Text.assemble(f"{name:7}", gauge, f"{busy:>10}{allocated:>13}{total:>10}"))
    room = width - left[0].cell_len - _BETWEEN
    if room < 12:
        return left
    return _beside(left, _chart(overview, room, chart_height or len(gauges)), left[0].cell_len)


def _chart(overview: Overview, width: int, height: int) -> list[Text]:
    points, scale = overview.history, {height - 1: "100% ", 0: "0 "} if height > 3 else {}
    margin = 5 if scale else 0
    width -= margin
    starts = [column * len(points) // width for column in range(width + 1)]
    groups = [points[start : max(end, start + 1)] for start, end in pairwise(starts)]
    means = [sum(group) / (len(group) or 1) for group in groups]
    period = d.span(len(points) * overview.history_step)
    caption = f"cores allocated, last {period}" if width >= 30 else f"cores, last {period}"
    lines = [d.fitted(plain(caption, "dim"), margin + width, right=True)]
    for row in reversed(range(height)):
        line = d.fitted(plain(scale.get(row), "dim"), margin, right=True)
        for mean in means:
            level = max(0, min(8, round(mean / 100 * height * 8) - 8 * row))
            if row == 0 and not level:
                line.append("▁", _CHART if mean else d.FAINT)
            else:
                line.append(d.LEVELS[level], _CHART)
        lines.append(line)
    return lines


def _alerts(overview: Overview, trouble: str, most: int) -> list[Text]:
    alerts = [(text, d.BAD) for text in (trouble, *overview.faults) if text]
    if overview.notice:
        alerts.insert(bool(trouble), (f"Notice: {overview.notice}", d.WARN))
    if pending := overview.node_counts.get(NodeState.PENDING):
        waits = f"{plural(pending, 'node')} to approve: `hpcnode node approve --all`."
        alerts.append((waits, d.WARN))
    lines = [Text.assemble(("! ", f"bold {style}"), plain(text, style)) for text, style in alerts]
    if len(lines) > most:
        more = f"{len(lines) - most + 1} more; `hpcnode cluscfg view` lists faults."
        lines[most - 1 :] = [Text.assemble(("! ", f"bold {d.BAD}"), (more, d.BAD))]
    return lines


def _sections(
    overview: Overview, own: OwnJobs | None, usage: Mapping[int, JobStats], now: float, width: int
) -> list[Section]:
    """The first are kept where the terminal is too short for all."""
    half = (width - _BETWEEN) // 2
    is_split = width >= _WIDE and overview.waiting and _lesser_sections(overview, now, half)
    left, right = (half, width - _BETWEEN - half) if is_split else (width, width)
    waiting = sections.waiting(overview, now, left)
    rest = _lesser_sections(overview, now, right)
    yours = filter(None, [sharing.own_jobs(overview, own, now, width)])
    top = [nodes.section(overview, width), *yours, sections.running(overview, usage, now, width)]
    if not (waiting and is_split):
        return [*top, *filter(None, [waiting]), *rest]

    def draw(height: int) -> list[Text]:
        return _beside(waiting.draw(height), _stack(rest, height, is_first=True), left)

    return [*top, Section(max(waiting.wanted, sum(s.wanted + 1 for s in rest) - 1), draw, 3)]


def _lesser_sections(overview: Overview, now: float, width: int) -> list[Section]:
    found = (
        sharing.users(overview, width),
        sharing.reservations(overview, now, width),
        sections.failures(overview, now, width),
        sections.sites(overview, width),
    )
    return [section for section in found if section]


def _beside(left: list[Text], right: list[Text], left_width: int) -> list[Text]:
    return [
        Text.assemble(d.fitted(one, left_width + _BETWEEN), other)
        for one, other in zip_longest(left, right, fillvalue=Text())
    ]


def _stack(parts: Sequence[Section], room: int, *, is_first: bool = False) -> list[Text]:
    """Each gets a heading and a row; further lines go by weight; blank lines come if they fit."""
    parts = parts[: max(0, room) // 2]
    is_airy = sum(min(part.wanted, 4) + 1 for part in parts) - is_first <= room
    left = room - 2 * len(parts)
    if is_airy:
        left -= len(parts) - 1 if is_first else len(parts)
    heights, wanted = [2] * len(parts), [part.wanted for part in parts]
    for _ in range(2):
        while left > 0 and (short := [n for n, most in enumerate(wanted) if heights[n] < most]):
            heights[min(short, key=lambda n: (heights[n] - 1) / parts[n].weight)] += 1
            left -= 1
        drawn = [part.draw(height) for part, height in zip(parts, heights, strict=True)]
        # Nodes that fold into fewer lines than they were given leave those to the others.
        unused = [n for n, lines in enumerate(drawn) if len(lines) < heights[n]]
        if not unused:
            break
        for n in unused:
            left += heights[n] - len(drawn[n])
            heights[n] = wanted[n] = len(drawn[n])
    stacked = []
    for lines in drawn:
        if is_airy:
            stacked.append(Text())
        stacked += lines
    return stacked[1:] if is_airy and is_first else stacked
