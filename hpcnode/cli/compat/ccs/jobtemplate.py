"""The `jobtemplate` tool. The verbs that change a template are the native ones."""

from hpcnode.cli.compat.ccs import printing
from hpcnode.cli.compat.ccs.accounts import account_of
from hpcnode.cli.compat.ccs.dispatch import run_native
from hpcnode.cli.compat.ccs.line import FORMAT, WORD, CcsLine, Verb
from hpcnode.cli.compat.ccs.printing import Record
from hpcnode.cli.framework import catalog
from hpcnode.model import kinds
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.checks.term_limits import describe, show
from hpcnode.model.kinds import FLAG, Kind
from hpcnode.model.terms import given_terms
from hpcnode.protocol.admission import ListTemplates


def _natively(line: CcsLine, operands: list[str] | None = None, *options: str) -> int:
    command = catalog.find(*line.verb.name.split())
    assert command is not None
    words = [f"--{name}={line[name]}" for name in ("scheduler", *options) if line[name] is not None]
    if line.json:
        words.append("--json")
    return run_native(command, [*words, "--", *(operands or line.operands)])


def _summary(template: Template) -> Record:
    return {
        "Name": template.name,
        "Description": template.description,
        "Create Time": template.created_at,
        "Change Time": template.changed_at,
    }


def list_templates(line: CcsLine) -> int | None:
    if line.json:
        return _natively(line)
    with line.connect() as connection:
        templates = connection.call(ListTemplates())
    columns = ("Name", "Create Time", "Change Time", "Description")
    printing.print_records(map(_summary, templates), line["format"] or "table", columns)
    return None


def view(line: CcsLine) -> int | None:
    if line.json:
        return _natively(line)
    with line.connect() as connection:
        (template,) = connection.call(ListTemplates([kinds.NAME.read(line.operands[0])]))
    printing.print_record(_summary(template))
    if line["detailed"]:
        printing.print_record(_details(template))
    return None


def _details(template: Template) -> Record:
    record: dict[str, object] = {}
    for whose, defaults, limits in (
        ("Job", template.defaults, template.limits),
        ("Task", template.task_defaults, template.task_limits),
    ):
        for name, value in given_terms(defaults).items():
            record[f"{whose} default {name}"] = show(type(defaults), name, value)
        for name, limit in limits.items():
            record[f"{whose} limit {name}"] = describe(type(defaults), name, limit)
    for verb, entries in (("Grant", template.grants), ("Deny", template.denials)):
        record |= {f"{verb} {permission}": names for permission, names in entries.items()}
    return record


def change_access(line: CcsLine) -> int:
    name, *users = line.operands
    return _natively(line, [name, *map(account_of, users)], "perm", "replace")


def _permission(text: str) -> Permission:
    by_letter = {permission[0]: permission for permission in Permission}
    return by_letter.get(text.lower()) or Permission(kinds.choice(Permission).read(text))


_ACCESS = {"perm": Kind("F|M|S", _permission), "replace": FLAG}

VERBS = [
    Verb("jobtemplate list", "List the templates.", list_templates, options={"format": FORMAT}),
    Verb("jobtemplate view", "Show a template.", view, "NAME", {"detailed": FLAG}),
    Verb(
        "jobtemplate add",
        "Add a template from XML or TOML.",
        lambda line: _natively(line, None, "name"),
        "FILE",
        {"name": WORD},
    ),
    Verb("jobtemplate delete", "Delete a template.", _natively, "NAME"),
    Verb("jobtemplate grant", "Give a permission.", change_access, "NAME USER...", _ACCESS),
    Verb("jobtemplate deny", "Withhold a permission.", change_access, "NAME USER...", _ACCESS),
    Verb("jobtemplate remove", "Drop a user's entries.", change_access, "NAME USER..."),
]
