"""The verbs of `jobtemplate`."""

import sys
from functools import partial
from typing import Any

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.text import portable
from hpcnode.protocol import admission as wire


def _as_json(template: Template) -> dict[str, Any]:
    from hpcnode.formats.templates import template_object

    return template_object(template)


def list_templates(args: Args) -> None:
    with args.connect() as cluster:
        templates = cluster.connection.call(wire.ListTemplates())
    if args.json:
        output.print_json(list(map(_as_json, templates)))
        return
    rows = ((each.name, each.changed_at, each.description) for each in templates)
    output.print_table(("Name", "Changed", "Description"), rows, wrap=("Description",))


def view(args: Args) -> None:
    from hpcnode.formats.templates import write_template_toml

    with args.connect() as cluster:
        (template,) = cluster.connection.call(wire.ListTemplates([portable(args.operands[0])]))
    if args.json:
        output.print_json(_as_json(template))
        return
    for line in write_template_toml(template).removesuffix("\n").split("\n"):
        output.say("".join(map(_toml_spelling, line)))


def _toml_spelling(char: str) -> str:
    """What cannot be shown is escaped as TOML does it, so that the text still reads back."""
    is_shown = char.isprintable() and char.encode(sys.stdout.encoding, "ignore")
    return char if is_shown else f"\\U{ord(char):08x}"


def _report(args: Args, change: wire.TemplateChange, sentence: str) -> None:
    output.warn(change.warnings)
    if args.json:
        output.print_json(_as_json(change.template))
    else:
        output.say(f"{sentence} template {change.template.name}.")


def add(args: Args) -> None:
    from hpcnode.formats.templates import read_template_file

    template, warnings = read_template_file(args.operands[0], args["name"])
    output.warn(warnings)
    with args.connect() as cluster:
        change = cluster.connection.call(wire.PutTemplate(template))
    _report(args, change, "Replaced" if change.replaced else "Added")


def delete(args: Args) -> None:
    with args.connect() as cluster:
        cluster.connection.call(wire.DeleteTemplate(portable(args.operands[0])))
    output.say(f"Deleted template {args.operands[0]}.")


def change_access(action: str, args: Args) -> None:
    name, *words = map(portable, args.operands)
    who, permission = kinds.NAMES.read(",".join(words)), args["perm"] or Permission.SUBMIT
    request = wire.ChangeAccess(name, who, action, permission, bool(args["replace"]))
    with args.connect() as cluster:
        change = cluster.connection.call(request)
    verbs = {"grant": f"Granted {permission} to", "deny": f"Denied {permission} to"}
    _report(args, change, f"{verbs.get(action, 'Removed the entries of')} {', '.join(who)} on")


_ACCESS_OPTIONS = [
    Option(
        "perm",
        "modify may replace the template; full may do anything with it.",
        kinds.choice(Permission),
        default="submit",
    ),
    Option("replace", "First drop their other entries."),
]
_WHO = 'WHO is a user, an @group, or "*" for everyone.'

COMMANDS = [
    Command(
        "jobtemplate list",
        "List the job templates.",
        list_templates,
        example="hpcnode jobtemplate list",
    ),
    Command(
        "jobtemplate view",
        "Print a template as the TOML file that `add` reads.",
        view,
        operands="NAME",
        example="hpcnode jobtemplate view Default",
    ),
    Command(
        "jobtemplate add",
        "Add a template from a TOML or XML file, or replace the one of that name.",
        add,
        operands="FILE",
        options=[Option("name", "Its name.", kinds.NAME, default="as in the file, or the file's")],
        details="A file that says nothing about who may use the template keeps the old entries.",
        example="hpcnode jobtemplate add short.toml",
    ),
    Command(
        "jobtemplate delete",
        "Delete a template that no queued or running job uses.",
        delete,
        operands="NAME",
        example="hpcnode jobtemplate delete Short",
        json=False,
    ),
    Command(
        "jobtemplate grant",
        "Give users a permission on a template.",
        partial(change_access, "grant"),
        operands="NAME WHO...",
        options=_ACCESS_OPTIONS,
        details=f"{_WHO} Everyone may submit until submit is granted to someone.",
        example="hpcnode jobtemplate grant Short ada @students",
    ),
    Command(
        "jobtemplate deny",
        "Withhold a permission, whatever is granted.",
        partial(change_access, "deny"),
        operands="NAME WHO...",
        options=_ACCESS_OPTIONS,
        details=_WHO,
        example="hpcnode jobtemplate deny Short guest",
    ),
    Command(
        "jobtemplate remove",
        "Drop users' grants and denials from a template.",
        partial(change_access, "remove"),
        operands="NAME WHO...",
        details=_WHO,
        example="hpcnode jobtemplate remove Short guest",
    ),
]
