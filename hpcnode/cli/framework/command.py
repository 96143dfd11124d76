"""How a command is declared. Parsing, help, completion and the reference all come from this.

A module named in `catalog` holds a list `COMMANDS`:

    COMMANDS = [
        Command(
            "site remove",
            "End the link with another site.",
            remove,  # (Args) -> exit status, or None for 0
            operands="NAME...",
            options=[Option("force", "Do not wait."), Option("ttl", "How long.", DURATION)],
            example="hpcnode site remove poznan",
        ),
    ]
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from hpcnode.model.kinds import FLAG, Kind
from hpcnode.model.terms import terms_of

if TYPE_CHECKING:
    from hpcnode.client.cluster import InternalCluster

# Text exactly as the system gave it, for the names of local files. The kinds in `model.kinds`
# give `portable` text, which is for the wire.
FILE = Kind("FILE", str)
FOLDER = Kind("DIR", str)


def word(metavar: str, *, repeats: bool = False) -> Kind:
    """Any word as it was typed, or a list of them if the option `repeats`."""
    return Kind(metavar, (lambda value: [value]) if repeats else str, repeats=repeats)


class Option:
    """`--name`, with a value unless `kind` is FLAG. `opposite` names the flag that says false."""

    def __init__(
        self,
        name: str,
        help: str,
        kind: Kind = FLAG,
        *,
        short: str = "",
        opposite: str = "",
        default: str = "",
        group: str = "Options",
        term: tuple[type[Struct], str] | None = None,
        never_empty: bool = False,
    ) -> None:
        self.name = name
        self.help = help
        self.kind = kind
        self.short = short  # one letter
        self.opposite = opposite
        self.default = default  # in words, for help
        self.group = group  # the heading that help lists it under
        self.term = term  # the holder and the term that it sets
        self.never_empty = never_empty  # left out, it would make the command reach further

    def hidden(self) -> "Option":
        """The same option, accepted but left out of help."""
        return Option(self.name, "", self.kind, opposite=self.opposite, group="", term=self.term)


def term_options(
    holder: type[Struct],
    group: str,
    *,
    only: Iterable[str] | None = None,
    without: Iterable[str] = (),
    renamed: Mapping[str, tuple[str, str]] | None = None,
) -> list[Option]:
    """An option for each term of `holder`. `renamed` maps a term to its option and opposite."""
    terms = terms_of(holder)
    options = []
    for name in terms if only is None else only:
        term = terms[name]
        option, opposite = (renamed or {}).get(name, (term.option, term.opposite))
        if option and name not in without:
            options.append(
                Option(
                    option,
                    term.help,
                    term.kind,
                    opposite=opposite,
                    default=term.default,
                    group=group,
                    term=(holder, name),
                )
            )
    return options


JSON = Option("json", "Print one JSON value and nothing else.")
SCHEDULER = Option(
    "scheduler",
    "The head: a socket's path, or HOST[:PORT].",
    word("ADDRESS"),
    default="HPCNODE_SCHEDULER, CCP_SCHEDULER, the last login, then the local socket",
)
HELP = Option("help", "Show this help.", short="h")


class Command:
    """`operands` is written as in a usage line: `JOB`, `[NAME]`, `JOB...`, `[NAME...]`.

    Options may stand anywhere, except that they stop at an operand named `COMMAND...`.
    A command that has no use for `--json` or `--scheduler` says so, and they are refused.
    """

    def __init__(
        self,
        name: str,
        summary: str,
        run: Callable[["Args"], int | None],
        *,
        example: str,
        operands: str = "",
        options: Sequence[Option] = (),
        details: str = "",
        json: bool = True,
        scheduler: bool = True,
    ) -> None:
        self.name = name
        self.summary = summary
        self.run = run
        self.example = example  # one command on each line
        self.operands = operands
        self.details = details
        self.options = list(options)
        if json:
            self.options.append(JSON)
        if scheduler:
            self.options.append(SCHEDULER)
        self.options.append(HELP)


class Args:
    """A parsed command line. `args["dry-run"]` is that option's value, or None if not given."""

    def __init__(self, declared: Command) -> None:
        self.declared = declared
        self.values: dict[str, Any] = {}
        self.operands: list[str] = []
        self.command: list[str] = []  # the words of `COMMAND...`, as typed
        self.warnings: list[str] = []

    def __getitem__(self, option: str) -> Any:
        return self.values.get(option)

    @property
    def json(self) -> bool:
        return bool(self["json"])

    @property
    def scheduler(self) -> str | None:
        return self.values.get("scheduler")

    def terms(self, holder: type[Struct]) -> dict[str, Any]:
        """The terms of `holder` that were given, already read: `holder(**args.terms(holder))`."""
        return {
            option.term[1]: self.values[option.name]
            for option in self.declared.options
            if option.term and option.term[0] is holder and option.name in self.values
        }

    def connect(self) -> "InternalCluster":
        """A context manager. `cluster.connection.call(request)` sends any request."""
        from hpcnode.cli.framework.output import note
        from hpcnode.client.cluster import InternalCluster

        cluster = InternalCluster(self.scheduler)
        cluster.connection.on_outage = note
        return cluster
