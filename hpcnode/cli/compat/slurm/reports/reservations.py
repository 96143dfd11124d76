"""Reservations, as scontrol and sinfo show, make and remove them."""

from collections.abc import Iterator

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.model.errors import BadInput, NotFound, Refused
from hpcnode.model.text import portable, printable, quoted
from hpcnode.model.units import parse_count
from hpcnode.model.who import PROJECT
from hpcnode.protocol.admin.reservations import AddReservation, ListReservations

_KEYS = "ReservationName StartTime EndTime Duration Nodes CoreCnt Users Groups Accounts Flags"
_REPEATS = {"DAILY": "day", "WEEKLY": "week"}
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


def create(head: HeadConnection, pairs: list[str]) -> None:
    given = _read_pairs(pairs)
    flags = {flag for flag in given.get("Flags", "").upper().split(",") if flag}
    # A reservation never waits for the jobs that run, which is all that IGNORE_JOBS asks.
    if unknown := flags - {"MAINT", "IGNORE_JOBS", *_REPEATS}:
        raise BadInput(
            f"The flag {quoted(min(unknown))} is not supported by hpcnode.",
            "Use MAINT, IGNORE_JOBS, DAILY or WEEKLY.",
        )
    if "ReservationName" not in given or given.keys().isdisjoint(("Duration", "EndTime")):
        raise BadInput("A reservation needs a ReservationName, and a Duration or an EndTime.")
    start = values.parse_moment(given.get("StartTime", "now"), ahead=True)
    if "Duration" in given:
        seconds = values.parse_time(given["Duration"])
    else:
        seconds = (values.parse_moment(given["EndTime"], ahead=True) - start).total_seconds()
    is_all = given.get("Nodes", "").upper() == "ALL"
    who = [
        mark + name
        for key, mark in (("Users", ""), ("Groups", "@"), ("Accounts", PROJECT))
        for name in given.get(key, "").split(",")
        if name
    ]
    if any(name.removeprefix(PROJECT).startswith("-") for name in who):
        raise BadInput("A reservation cannot leave someone out.", "Name those who may use it.")
    if "MAINT" in flags and who:
        complain("scontrol", "With MAINT no job runs in it, whoever is named.", "warning")
    added = head.call(
        AddReservation(
            given["ReservationName"],
            seconds,
            start=None if given.get("StartTime", "now").lower() == "now" else start,
            nodes=[] if is_all else values.parse_hosts(given.get("Nodes", "")),
            all_nodes=is_all,
            cores=parse_count(given.get("CoreCnt", "0")),
            who=[] if "MAINT" in flags else who,
            every=next((every for flag, every in _REPEATS.items() if flag in flags), ""),
        )
    )
    for warning in added.warnings:
        complain("scontrol", warning, "warning")
    print(printable(f"Reservation created: {added.reservation.name}"))


def _read_pairs(pairs: list[str]) -> dict[str, str]:
    """As in Slurm, a key may be cut short."""
    given = {}
    for pair in pairs:
        word, has_value, value = pair.partition("=")
        keys = [key for key in _KEYS.split() if key.lower().startswith(word.lower())]
        if len(keys) != 1 or not (has_value or keys == ["ReservationName"]):
            raise BadInput(f"{quoted(pair)} is not supported by hpcnode.", f"These are: {_KEYS}")
        if has_value:
            given[keys[0]] = portable(value)
    return given


def node_states(head: HeadConnection) -> dict[str, str]:
    """What Slurm calls an idle node that a reservation holds now."""
    try:
        found = head.call(ListReservations())
    except Refused:  # as release 0.1.0 answers, which has none
        return {}
    return {
        node: "maint" if one.maintenance else "reserved"
        for one in found
        if one.active
        for node in one.nodes
    }
