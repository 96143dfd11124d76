"""Requests about job templates."""

import trio

from hpcnode.head.events.cluster import TemplateAccessChanged, TemplatePut
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views import templates
from hpcnode.model import kinds
from hpcnode.model.checks import templates as rules
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted
from hpcnode.model.who import listed_name
from hpcnode.protocol import admission as wire


def _warn_of_unknown_names(names: list[str]) -> list[str]:
    """A mistyped name in a denial would keep nobody out."""
    warnings = []
    for who in names[:1000]:
        what, name = "group" if who.startswith("@") else "user", quoted(who.removeprefix("@"))
        spelt = listed_name(who)
        may_be_guest = what == "user" and "@" in who
        if spelt is None and who != rules.EVERYONE and not may_be_guest:
            warnings.append(f"The head's machine has no {what} {name}.")
        elif spelt not in (None, who):
            warnings.append(
                f"The head's machine calls the {what} {name} {quoted(spelt)}, "
                "and only that spelling counts here."
            )
    return warnings[:20]


@handles(wire.ListTemplates, Access.USER)
async def list_templates(head: Head, caller: Caller, request: wire.ListTemplates) -> list[Template]:
    state = head.state
    return [templates.find(state, name) for name in request.names] or templates.every(state)


@handles(wire.PutTemplate, Access.USER, writes=True)
async def put_template(
    head: Head, caller: Caller, request: wire.PutTemplate
) -> wire.TemplateChange:
    template = request.template
    rules.check_template(template)
    warnings = await trio.to_thread.run_sync(_warn_of_unknown_names, templates.named_in(template))
    head.engine.check_writable()
    return head.engine.apply(TemplatePut(caller, template, warnings))


@handles(wire.ChangeAccess, Access.USER, writes=True)
async def change_access(
    head: Head, caller: Caller, request: wire.ChangeAccess
) -> wire.TemplateChange:
    action = kinds.choice(("grant", "deny", "remove")).read(request.action)
    permission = kinds.choice(Permission).read(request.permission)
    if not request.who:
        raise BadInput("Nobody is named.", "Name a user, an @group, or *.")
    for who in request.who:
        if not who.isprintable() or not 0 < len(who.removeprefix("@").strip()) <= 256:
            raise BadInput(f"{quoted(who)} is no name.", "Name a user, an @group, or *.")
    named = [] if action == "remove" else request.who
    warnings = await trio.to_thread.run_sync(_warn_of_unknown_names, named)
    head.engine.check_writable()
    return head.engine.apply(
        TemplateAccessChanged(
            caller, request.name, action, permission, request.who, request.replace, warnings
        )
    )
