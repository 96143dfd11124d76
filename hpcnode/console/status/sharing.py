"""The parts of the status screen that matter when people share the cluster."""

from rich.text import Text

from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.console.status.sections import Section, expected_start, listing, named, time_left
from hpcnode.protocol.overview import Overview, OwnJobs, ReservationSummary, UserSummary

_BAR = 10
_NEARLY = 0.9  # of a limit


def own_jobs(overview: Overview, own: OwnJobs | None, now: float, width: int) -> Section | None:
    """Left out while all the jobs are the viewer's, since the other lists then show them."""
    if own is None or own.count in (0, overview.running_count + overview.waiting_count):
        return None
    columns = [
        Column("", least=16),
        Column("state"),
        Column("cores", right=True, spare=2),
        Column("gpus", right=True, spare=1),
        Column("time", right=True),
        Column("note", least=20, spare=3),
    ]
    rows: list[list[Cell]] = []
    for at, (name, job) in enumerate(named([*own.running, *own.waiting])):
        if at < len(own.running):
            held = job.cores or None, d.gpu_count(job.gpus)
            rows.append([name, d.state_text("Running"), *held, time_left(job, now), job.message])
        else:
            start, reason = expected_start(job, now), plain(job.message, d.WARN)
            rows.append([name, d.state_text("Queued"), None, None, start, reason])
    return Section(1 + len(rows), listing("Yours", columns, rows, width, own.count), 3)


def _against_limit(user: UserSummary) -> tuple[Cell, Cell]:
    if user.limit_share is None:
        return None, None
    style = d.WARN if user.limit_share >= _NEARLY else ""
    return d.gauge(user.limit_share, user.limit_share, 1, _BAR), plain(user.limit, style)


def users(overview: Overview, width: int) -> Section | None:
    if overview.user_count < 2 and not any(user.limit for user in overview.users):
        return None
    columns = [
        Column("", least=8),
        Column("cores", right=True),
        Column("gpus", right=True, spare=1),
        Column("running", right=True, spare=3),
        Column("waiting", right=True, spare=2),
        Column("", spare=4),
        Column("nearest limit", least=24, spare=1),
    ]
    rows: list[list[Cell]] = [
        [
            user.name,
            user.cores,
            d.gpu_count(user.gpus),
            user.running,
            user.waiting,
            *_against_limit(user),
        ]
        for user in overview.users
    ]
    return Section(1 + len(rows), listing("Users", columns, rows, width, overview.user_count))


def _when(reservation: ReservationSummary, now: float) -> Text:
    if reservation.start <= now:
        return plain(f"now, {d.span(reservation.end - now)} left", d.WARN)
    lasts = d.span(reservation.end - reservation.start)
    return plain(f"in {d.span(reservation.start - now)}, for {lasts}")


def reservations(overview: Overview, now: float, width: int) -> Section | None:
    columns = [
        Column("", least=12),
        Column("when"),
        Column("every", spare=2),
        Column("cores", right=True),
        Column("for", least=11, spare=1),
    ]
    rows: list[list[Cell]] = [
        [each.name, _when(each, now), each.every, each.cores, each.who or "maintenance"]
        for each in overview.reservations
    ]
    draw = listing("Reservations", columns, rows, width, overview.reservation_count)
    return Section(1 + len(rows), draw, 1) if rows else None
