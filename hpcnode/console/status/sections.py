"""The lists of the status screen. Each draws itself into the room that it is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rich.text import Text

from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.model.units import rough_size
from hpcnode.model.views import JobStats
from hpcnode.protocol.overview import JobSummary, Overview
from hpcnode.protocol.sites import SiteView


@dataclass(frozen=True, slots=True)
class Section:
    wanted: int  # lines, with its heading
    draw: Callable[[int], list[Text]]
    weight: int = 2  # of its claim on lines when they are short


def heading(title: str, aside: Cell = None) -> Text:
    return Text.assemble(plain(title, d.TITLE), "  " if aside else "", d.as_text(aside))


def table(
    title: str, columns: Sequence[Column], rows: Sequence[Sequence[Cell]], width: int, total: int
) -> list[Text]:
    """The title stands in place of the first heading, so that both take one line."""
    first = heading(title, plain(f"{len(rows)} of {total:,}", "dim") if total > len(rows) else None)
    columns = [Column(first.plain, least=max(columns[0].least, first.cell_len)), *columns[1:]]
    texts = [[d.as_text(cell) for cell in row] for row in rows]
    widths = d.column_widths(columns, texts, width)
    headings = [first, *(plain(column.heading, "dim") for column in columns[1:])]
    return [
        Text(" " * d.GAP).join(
            d.fitted(row[at], size, right=columns[at].right) for at, size in widths.items()
        )
        for row in (headings, *texts)
    ]


def listing(
    title: str, columns: Sequence[Column], rows: Sequence[Sequence[Cell]], width: int, total: int
) -> Callable[[int], list[Text]]:
    return lambda height: table(title, columns, rows[: height - 1], width, total)


def named(jobs: list[JobSummary]) -> list[tuple[Text, JobSummary]]:
    digits = max((len(str(job.id)) for job in jobs), default=0)
    return [(Text.assemble((f"{j.id:>{digits}} ", "dim"), plain(j.name)), j) for j in jobs]


def _progress(job: JobSummary, now: float, width: int) -> tuple[Cell, Cell]:
    if job.size > 1:
        counts = Text(f"{d.compact(job.ended)}/{d.compact(job.size)}")
        return d.progress(job.ended, job.failed, job.size, width), counts
    if job.percent is not None:
        return d.progress(job.percent, 0, 100, width), f"{job.percent}%"
    return plain(f"for {d.span(now - job.at)}", "dim"), None


def time_left(job: JobSummary, now: float) -> str:
    """An estimate from its pace (~), unless its time limit (≤) comes sooner."""
    limit = None if job.due is None else job.due - now
    estimate = None
    if job.size > 1 and job.rate:
        estimate = (job.size - job.ended) / job.rate
    elif job.percent:
        estimate = (now - job.at) * (100 - job.percent) / job.percent
    if estimate is not None and (limit is None or estimate < limit):
        return f"~{d.span(estimate)}"
    return "" if limit is None else f"≤{d.span(limit)}"


def _in_use(stats: JobStats | None) -> list[Cell]:
    if stats is None:
        return [None] * 3
    gpus = f"{stats.gpus_busy / stats.gpus:.0%}" if stats.gpus else None
    return [f"{stats.cores_busy:.1f}", rough_size(stats.memory_bytes), gpus]


def running(overview: Overview, usage: Mapping[int, JobStats], now: float, width: int) -> Section:
    if not overview.running:
        return Section(2, lambda _: [heading("Running"), plain("Nothing runs now.", "dim")])
    columns = [
        Column("", least=18),
        Column("owner", least=8, spare=2),
        Column("cores", right=True),
        Column("gpus", right=True, spare=1),
        Column("nodes", right=True, spare=5),
        Column("busy", right=True, spare=2),
        Column("memory", right=True, spare=4),
        Column("gpu use", right=True, spare=2),
        Column("progress"),
        Column("done", right=True, spare=1),
        Column("failed", right=True, spare=3),
        Column("rate", right=True, spare=1),
        Column("left", right=True),
        Column("note", least=12, spare=7),
    ]
    bar = max(10, min(70, width - (110 if usage else 86)))
    rows: list[list[Cell]] = [
        [
            *(name, job.owner, f"at {job.site}" if job.site else job.cores),
            *(d.gpu_count(job.gpus), job.nodes or None),
            *_in_use(usage.get(job.id)),
            *_progress(job, now, bar),
            plain(d.compact(job.failed), d.BAD) if job.failed else None,
            d.pace(job.rate) if job.rate and job.size > 1 else None,
            *(time_left(job, now), plain(job.message, "dim")),
        ]
        for name, job in named(overview.running)
    ]
    return Section(
        1 + len(rows), listing("Running", columns, rows, width, overview.running_count), 3
    )


def expected_start(job: JobSummary, now: float) -> Cell:
    if job.due is None:
        return plain("unknown", "dim")
    return "soon" if job.due <= now + 1 else f"in {d.span(job.due - now)}"


def waiting(overview: Overview, now: float, width: int) -> Section | None:
    columns = [
        Column("", least=16),
        Column("owner", least=8, spare=1),
        Column("waited", right=True, spare=2),
        Column("start", right=True),
        Column("reason", least=24),
    ]
    rows: list[list[Cell]] = [
        [
            name,
            job.owner,
            d.span(now - job.at),
            expected_start(job, now),
            plain(job.message, d.WARN),
        ]
        for name, job in named(overview.waiting)
    ]
    draw = listing("Waiting", columns, rows, width, overview.waiting_count)
    return Section(1 + len(rows), draw) if rows else None


def failures(overview: Overview, now: float, width: int) -> Section | None:
    columns = [
        Column("", least=16),
        Column("owner", least=8, spare=1),
        Column("ago", right=True),
        Column("cause", least=36),
    ]
    rows: list[list[Cell]] = [
        [name, job.owner, d.span(now - job.at), plain(job.message, d.BAD)]
        for name, job in named(overview.failures)
    ]
    draw = listing("Failed lately", columns, rows, width, 0)
    return Section(1 + len(rows), draw, 1) if rows else None


def _site(site: SiteView) -> list[Cell]:
    return [
        *(site.name, d.state_text(site.state)),
        f"{site.cores_free}/{site.cores}" if site.cores else None,
        f"{site.virtual_jobs}/{site.max_virtual_jobs}" if site.max_virtual_jobs else None,
        *(site.jobs_sent, site.jobs_received, plain(site.message, "dim")),
    ]


def sites(overview: Overview, width: int) -> Section | None:
    headings = ("free cores", "virtual jobs", "sent", "received")
    columns = [
        *(Column("", least=8), Column("state")),
        *(Column(heading, right=True) for heading in headings),
        Column("note", least=12, spare=1),
    ]
    rows = [_site(site) for site in overview.sites]
    draw = listing("Sites", columns, rows, width, len(rows))
    return Section(1 + len(rows), draw, 1) if rows else None
