"""`reservation`: nodes or cores set aside for some people, or for maintenance."""

import os
from datetime import datetime

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import plural
from hpcnode.model.units import format_duration
from hpcnode.model.who import read_who
from hpcnode.protocol.admin import reservations as wire


def _start(value: object) -> datetime | str:
    return "now" if str(value).strip().lower() == "now" else kinds.MOMENT.read(value)


def _local_zone() -> str:
    """The name of the time zone that --start was read in, as far as it has one."""
    zone = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    return os.path.realpath(zone).partition("/zoneinfo/")[2] if zone.startswith("/") else zone


def _held(view: wire.ReservationView) -> str:
    nodes = "all nodes" if view.all_nodes else ",".join(view.nodes)
    return f"{plural(view.cores, 'core')} on {nodes}"


def add(args: Args) -> None:
    for option, like in (("start", "2030-01-31T18:00, or --start now"), ("duration", "2h")):
        if args[option] is None:
            raise BadInput(f"--{option} is missing.", f"Write it like --{option} {like}.")
    if args["for"] == []:
        raise BadInput("--for names nobody.", "Name someone, or leave it out for maintenance.")
    request = wire.AddReservation(
        name=kinds.NAME.read(args.operands[0]),
        start=None if args["start"] == "now" else args["start"],
        seconds=args["duration"],
        nodes=args["nodes"] or [],
        all_nodes=bool(args["all-nodes"]),
        cores=args["cores"] or 0,
        who=args["for"] or [],
        every=args["every"] or "",
        zone=_local_zone(),
    )
    with args.connect() as cluster:
        added = cluster.connection.call(request)
    view = added.reservation
    if args.json:
        output.print_json(view)
    else:
        purpose = "maintenance" if view.maintenance else ",".join(view.who)
        output.say(
            f"Reservation {view.name} holds {_held(view)} for {purpose}, from "
            f"{output.cell(view.start)} to {output.cell(view.end)}"
            f"{f' and again every {view.every}' if view.every else ''}."
        )
        if view.overlapping_jobs:
            output.say(f"Running jobs that overlap it: {output.cell(view.overlapping_jobs)}")
    output.warn(added.warnings)


def list_reservations(args: Args) -> None:
    with args.connect() as cluster:
        views = cluster.connection.call(wire.ListReservations())
    if args.json:
        output.print_json(views)
        return
    output.print_table(
        ("Name", "State", "Start", "Duration", "Every", "For", "Holds", "Overlapping jobs"),
        (
            (
                view.name,
                "Active" if view.active else "Coming",
                view.start,
                format_duration(view.duration_seconds),
                view.every,
                view.who or "maintenance",
                _held(view),
                view.overlapping_jobs,
            )
            for view in views
        ),
    )


def remove(args: Args) -> None:
    with args.connect() as cluster:
        view = cluster.connection.call(wire.RemoveReservation(kinds.NAME.read(args.operands[0])))
    if args.json:
        output.print_json(view)
        return
    output.say(f"Removed reservation {view.name}.")
    if view.jobs:
        output.say(f"These jobs run on, until its end at the latest: {output.cell(view.jobs)}")


COMMANDS = [
    Command(
        "reservation add",
        "Set nodes or cores aside for some people, or for maintenance.",
        add,
        operands="NAME",
        options=[
            Option("start", "When it first begins, or now.", kinds.Kind("TIME|now", _start)),
            Option("duration", "How long it lasts.", kinds.DURATION),
            Option("nodes", "Hold these nodes.", kinds.NAMES),
            Option("all-nodes", "Hold every node, also those that join later."),
            Option("cores", "Hold this many cores, which the head chooses now.", kinds.count(1)),
            Option(
                "for",
                "Whose jobs may use it: users, @groups, project:NAME or *.",
                kinds.Kind("WHO,...", lambda value: list(read_who(value).names), repeats=True),
                default="nobody's, as for maintenance",
            ),
            Option("every", "Repeat it at the same local hour.", kinds.choice(("day", "week"))),
        ],
        details="No other job starts that would run into it, and a job with no time limit always "
        "would. Running jobs that overlap it are named, and not stopped. A job that is submitted "
        "with --reservation NAME runs inside it, and is ended at its end.",
        example="hpcnode reservation add class --start 2030-01-31T14:00 --duration 2h --cores 32 "
        "--for @students --every week\n"
        "hpcnode reservation add upgrade --start 2030-02-02T08:00 --duration 4h --all-nodes",
    ),
    Command(
        "reservation list",
        "List the reservations, soonest first.",
        list_reservations,
        example="hpcnode reservation list",
    ),
    Command(
        "reservation remove",
        "Remove a reservation. Its waiting jobs become ordinary ones.",
        remove,
        operands="NAME",
        example="hpcnode reservation remove class",
    ),
]
