"""Reservations, as `scontrol show reservation` and `sinfo -T` give them."""

from collections.abc import Iterator

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.model.errors import NotFound
from hpcnode.model.text import printable, quoted
from hpcnode.model.who import PROJECT
from hpcnode.protocol.reservations import ListReservations

_LINE = "{:16} {:>8}  {:>19}  {:>19}  {:>11}  {}"


def records(head: HeadConnection, name: str) -> Iterator[dict[str, object]]:
    found = [one for one in head.call(ListReservations()) if name in ("", one.name)]
    if name and not found:
        raise NotFound(f"Reservation {quoted(name)} not found.", "`sinfo -T` lists them.")
    for one in found:
        flags = {"MAINT": one.maintenance, "ALL_NODES": one.all_nodes}
        flags |= {"DAILY": one.every == "day", "WEEKLY": one.every == "week"}
        users = [who for who in one.who if not who.startswith(("@", PROJECT))]
        yield {
            "ReservationName": one.name,
            "StartTime": values.format_moment(one.start, ""),
            "EndTime": values.format_moment(one.end, ""),
            "Duration": values.format_time(one.duration_seconds, padded=True),
            "Nodes": format_hosts(one.nodes) or "(null)",
            "NodeCnt": len(one.nodes),
            "CoreCnt": one.cores,
            "Flags": ",".join(flag for flag, is_set in flags.items() if is_set),
            "Users": ",".join(users) or "(null)",
            "Groups": _after("@", one.who),
            "Accounts": _after(PROJECT, one.who),
            "State": "ACTIVE" if one.active else "INACTIVE",
        }


def _after(start: str, names: list[str]) -> str:
    return ",".join(n.removeprefix(start) for n in names if n.startswith(start)) or "(null)"


def print_table(head: HeadConnection, *, has_heading: bool) -> None:
    found = list(records(head, ""))
    if has_heading:
        print(_LINE.format("RESV_NAME", "STATE", "START_TIME", "END_TIME", "DURATION", "NODELIST"))
    keys = ("ReservationName", "State", "StartTime", "EndTime", "Duration", "Nodes")
    for record in found:
        print(printable(_LINE.format(*(record[key] for key in keys))))
