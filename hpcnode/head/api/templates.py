"""Requests about job templates."""

import trio
from msgspec import structs

from hpcnode.head.admission import templates
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.model import kinds
from hpcnode.model.checks import templates as rules
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.errors import BadInput, NotFound, NotPermitted, Refused
from hpcnode.model.states import State
from hpcnode.model.text import plural, quoted
from hpcnode.protocol import admission as wire


def _require(caller: Caller, template: Template, permission: Permission, deed: str) -> None:
    if not (caller.admin or rules.allows(template, caller.name, caller.groups, permission)):
        raise NotPermitted(
            f"{caller.name} may not {deed} the template {quoted(template.name)}.",
            f"That needs the permission {permission}, which an administrator can grant.",
        )


def _named_in(template: Template) -> list[str]:
    lists = (*template.grants.values(), *template.denials.values())
    return list(dict.fromkeys(who for names in lists for who in names))


def _warn_of_strangers(names: list[str]) -> list[str]:
    """A mistyped name in a denial would keep nobody out."""
    warnings = []
    for who in names[:1000]:
        what, name = "group" if who.startswith("@") else "user", quoted(who.removeprefix("@"))
        spelt = callers.listed_name(who)
        may_be_guest = what == "user" and "@" in who
        if spelt is None and who != rules.EVERYONE and not may_be_guest:
            warnings.append(f"The head's machine has no {what} {name}.")
        elif spelt not in (None, who):
            warnings.append(
                f"The head's machine calls the {what} {name} {quoted(spelt)}, "
                "and only that spelling counts here."
            )
    return warnings[:20]


def _save(head: Head, caller: Caller, template: Template, old: Template | None) -> Template:
    head.engine.check_writable()
    state = head.state
    now = state.wall(state.now)
    template = structs.replace(template, created_at=(old and old.created_at) or now, changed_at=now)
    state.cluster.templates.put(templates.key_of(template.name), template)
    state.log(f"{caller.name} {'changed' if old else 'added'} template {quoted(template.name)}.")
    return template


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
    warnings = await trio.to_thread.run_sync(_warn_of_strangers, _named_in(template))
    old = templates.lookup(head.state, template.name)
    if old is None and not caller.admin:
        raise NotPermitted("Only administrators may add a template.", "Ask one.")
    if old:
        _require(caller, old, Permission.MODIFY, "replace")
        if not (template.grants or template.denials):
            template = structs.replace(template, grants=old.grants, denials=old.denials)
        elif (template.grants, template.denials) != (old.grants, old.denials):
            _require(caller, old, Permission.FULL, "change who may use")
        template = structs.replace(template, name=old.name)  # as its jobs spell it
    return wire.TemplateChange(_save(head, caller, template, old), old is not None, warnings)


@handles(wire.DeleteTemplate, Access.USER, writes=True)
async def delete_template(head: Head, caller: Caller, request: wire.DeleteTemplate) -> None:
    state = head.state
    template = templates.find(state, request.name)
    _require(caller, template, Permission.FULL, "delete")
    if template.name == rules.DEFAULT_NAME:
        raise Refused(
            "The default template cannot be deleted.", "Replace it with `hpcnode jobtemplate add`."
        )
    users = [
        job.id
        for job in state.jobs.by_id.values()
        if job.record.spec.template == template.name
        and job.record.state in (State.QUEUED, State.RUNNING)
    ]
    if users:
        raise Refused(
            f"The template {quoted(template.name)} is in use by "
            f"{plural(len(users), 'unended job')}, such as job {users[0]}.",
            "Wait for them, or cancel them.",
        )
    state.cluster.templates.remove(templates.key_of(template.name))
    state.log(f"{caller.name} deleted template {quoted(template.name)}.")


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
    warnings = await trio.to_thread.run_sync(_warn_of_strangers, named)
    template = old = templates.find(head.state, request.name)
    _require(caller, old, Permission.FULL, "change who may use")
    for who in dict.fromkeys(request.who):
        if action != "remove":
            template = rules.with_access(
                template, who, permission, deny=action == "deny", replace=request.replace
            )
        elif who in _named_in(old):
            template = rules.without_access(template, who)
        else:
            raise NotFound(
                f"The template {quoted(old.name)} has no entry for {quoted(who)}.",
                "See `hpcnode jobtemplate view`.",
            )
    if Permission.SUBMIT in template.grants.keys() - old.grants.keys():
        warnings.append("From now on only those who are granted it may submit with this template.")
    return wire.TemplateChange(_save(head, caller, template, old), True, warnings)
