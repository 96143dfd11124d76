"""Reading and writing the limits, owners and projects of the head's configuration."""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct

from hpcnode.formats.toml_source import Place, TomlSource, fold
from hpcnode.model import kinds
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.sharing import AMOUNTS, HOUR_AMOUNTS, NodeOwner, Project, SharingLimit
from hpcnode.model.terms import write_terms
from hpcnode.model.text import quoted
from hpcnode.model.who import PROJECT, Who, as_listed

_MOST_TABLES = 1000  # of each kind


def read_sharing(source: TomlSource, node_groups: Mapping[str, list[str]]) -> dict[str, Any]:
    """Take these tables out of `source`, and give them as fields of a `HeadConfig`."""
    return {
        "limits": tuple(_read_limits(source)),
        "owners": tuple(_read_owners(source, node_groups)),
        "projects": dict(_read_projects(source)),
    }


def write_sharing(config: HeadConfig) -> dict[str, Any]:
    tables = {
        "limit": [_written(limit) for limit in config.limits],
        "owner": [write_terms(owner) for owner in config.owners],
        "projects": {name: write_terms(project) for name, project in config.projects.items()},
    }
    return {name: table for name, table in tables.items() if table}


def _written(limit: SharingLimit) -> dict[str, Any]:
    table = write_terms(limit)
    if table.keys().isdisjoint(HOUR_AMOUNTS):
        del table["period"]
    return table


class _SharingTable:
    """One table, read key by key."""

    def __init__(
        self, source: TomlSource, holder: type[Struct], given: object, place: Place
    ) -> None:
        self._source, self._place = source, place
        table = source.table(given, *place)
        self._spellings = {fold(key): key for key in table}
        self.fields = source.terms(holder, table, *place)
        for name, value in self.fields.items():
            if isinstance(value, Who):
                with source.at(*self.place_of(name)):
                    self.fields[name] = as_listed(value)

    def place_of(self, name: str) -> Place:
        return (*self._place, self._spellings.get(fold(name), name))

    def refuse(self, name: str, cause: str, remedy: str) -> None:
        raise self._source.error(self.place_of(name), cause, remedy)


def _array(source: TomlSource, name: str, holder: type[Struct]) -> Iterator[_SharingTable]:
    key, tables = source.take(source.values, name) or (name, [])
    if not isinstance(tables, list):
        raise source.error((key,), f"{name} is a list of tables.", f"Write [[{name}]] above each.")
    if len(tables) > _MOST_TABLES:
        raise source.error((key,), f"There are over {_MOST_TABLES} of [[{name}]].", "Use groups.")
    for number, table in enumerate(tables):
        entry = _SharingTable(source, holder, table, (key, number))
        if not entry.fields.get("who"):
            entry.refuse("who", f"This [[{name}]] names nobody.", 'Add a line like who = ["@lab"].')
        yield entry


def _read_limits(source: TomlSource) -> Iterator[SharingLimit]:
    names: set[str] = set()
    for entry in _array(source, "limit", SharingLimit):
        fields = entry.fields
        if fields.keys().isdisjoint(AMOUNTS):
            entry.refuse("who", "This limit has no amount.", f"Give one of {', '.join(AMOUNTS)}.")
        if "period" in fields and fields.keys().isdisjoint(HOUR_AMOUNTS):
            entry.refuse("period", "period goes with core_hours or gpu_hours.", "Give one.")
        if fields.get("runtime") == 0:
            entry.refuse("runtime", "runtime must be above 0.", "Leave it out for no limit.")
        if fields.get("name") in names:
            entry.refuse("name", f"Two limits are called {quoted(fields['name'])}.", "Rename one.")
        if not fields.get("name"):
            who = str(fields["who"])
            fields["name"] = f"{who} {len(names) + 1}" if who in names else who
        names.add(fields["name"])
        yield SharingLimit(**fields)


def _read_owners(source: TomlSource, node_groups: Mapping[str, list[str]]) -> Iterator[NodeOwner]:
    """Which nodes there are, and what groups they name themselves, only the head knows."""
    taken: dict[str, Who] = {}  # by node name, pattern or @group
    for entry in _array(source, "owner", NodeOwner):
        key = "nodes" if entry.fields.get("nodes") else "node_groups"
        owner = NodeOwner(**entry.fields, where=source.where(entry.place_of(key)))
        if not (owner.nodes or owner.node_groups):
            entry.refuse("who", "This owner has no nodes.", "Give nodes or node_groups.")
        claims = [*owner.nodes]
        for group in owner.node_groups:
            claims += [*node_groups.get(group, ()), f"@{group}"]
        for claim in claims:
            for other, who in taken.items():
                if fnmatchcase(claim, other) or fnmatchcase(other, claim):
                    entry.refuse(
                        key,
                        f"{quoted(claim.removeprefix('@'))} has two owners: {who} and {owner.who}.",
                        "Name both in the who of one [[owner]].",
                    )
        taken |= dict.fromkeys(claims, owner.who)
        yield owner


def _read_projects(source: TomlSource) -> Iterator[tuple[str, Project]]:
    key, tables = source.take(source.values, "projects") or ("projects", {})
    for name, table in source.table(tables, key).items():
        with source.at(key, name):
            kinds.NAME.read(name)
        entry = _SharingTable(source, Project, table, (key, name))
        project = Project(**entry.fields)
        if not project.share:
            entry.refuse("share", "share must be above 0.", "The usual share is 1.")
        if project.members and any(each.startswith(PROJECT) for each in project.members.names):
            entry.refuse("members", "A project cannot be a member.", "Name users and @groups.")
        yield name, project
