"""The verbs of `cluscfg` that show the cluster and change its settings."""

from collections.abc import Mapping

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command
from hpcnode.model import kinds
from hpcnode.model.settings.params import Params
from hpcnode.model.terms import find_term


def view(args: Args) -> None:
    with args.connect() as cluster:
        about = cluster.view()
    if args.json:
        output.print_json(about)
        return
    licenses = (f"{name} {n['used']}/{n['total']}" for name, n in about.licenses.items())
    output.print_fields(
        {
            "Cluster": about.name,
            "Release": about.release,
            "Address": about.address,
            "Fingerprint": about.fingerprint,
            "Nodes": _tally(about.nodes),
            "Cores": f"{about.cores} ({about.cores_used} reserved)",
            "Jobs": _tally(about.jobs),
            "Licences": ", ".join(licenses),
            "Last backup": about.last_backup_at,
            "You": about.user_with_rights,
        }
    )
    if about.notice:
        output.say(f"Notice: {about.notice}")
    for fault in about.faults:
        output.say(f"Fault: {fault}")
    for warning in about.warnings:
        output.say(f"Warning: {warning}")


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count) or "none"


def _print_settings(args: Args, settings: Mapping[str, object], shown: list[str] | None) -> None:
    """JSON holds every setting. Text holds those in `shown`, in the form that sets them."""
    if args.json:
        output.print_json(settings)
        return
    for name in settings if shown is None else shown:
        value = settings.get(name, "")
        output.say(f"{name}={output.cell(value) if value != '' else ''}")


def params(args: Args) -> None:
    with args.connect() as cluster:
        _print_settings(args, cluster.params(), None)


def set_params(args: Args) -> None:
    values = kinds.TABLE.read(args.operands)
    names = [find_term(Params, key).name for key in values]
    with args.connect() as cluster:
        _print_settings(args, cluster.set_params(**values), names)


def list_variables(args: Args) -> None:
    with args.connect() as cluster:
        _print_settings(args, cluster.variables(), None)


def set_variables(args: Args) -> None:
    values = kinds.TABLE.read(args.operands)
    with args.connect() as cluster:
        _print_settings(args, cluster.set_variables(**values), list(values))


COMMANDS = [
    Command("cluscfg view", "Show the cluster at a glance.", view, example="hpcnode cluscfg view"),
    Command("cluscfg params", "List the parameters.", params, example="hpcnode cluscfg params"),
    Command(
        "cluscfg setparams",
        "Change parameters. An empty value goes back to the configuration file's.",
        set_params,
        operands="NAME=VALUE...",
        example="hpcnode cluscfg setparams grace_period=30s AffinityType=NoJobs",
    ),
    Command(
        "cluscfg listenvs",
        "List the variables that every task gets.",
        list_variables,
        example="hpcnode cluscfg listenvs",
    ),
    Command(
        "cluscfg setenv",
        "Set variables for every task. An empty value removes one.",
        set_variables,
        operands="NAME=VALUE...",
        example="hpcnode cluscfg setenv DATA=/srv/data",
    ),
]
