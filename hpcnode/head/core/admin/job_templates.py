"""Adding, replacing and deleting job templates, and saying who may use them."""

from msgspec import structs

from hpcnode.head.core.handlers import on, on_request
from hpcnode.head.events.cluster import TemplateAccessChanged, TemplatePut
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import templates
from hpcnode.model.checks import templates as rules
from hpcnode.model.checks.templates import Permission, Template
from hpcnode.model.errors import NotFound, NotPermitted, Refused
from hpcnode.model.states import State
from hpcnode.model.text import plural, quoted
from hpcnode.protocol import admission as wire


def _require(caller: Caller, template: Template, permission: Permission, deed: str) -> None:
    if not (caller.admin or rules.allows(template, caller.name, caller.groups, permission)):
        raise NotPermitted(
            f"{caller.name} may not {deed} the template {quoted(template.name)}.",
            f"That needs the permission {permission}, which an administrator can grant.",
        )


def _save(state: HeadState, caller: Caller, template: Template, old: Template | None) -> Template:
    now = state.wall(state.now)
    template = structs.replace(template, created_at=(old and old.created_at) or now, changed_at=now)
    state.cluster.templates.put(templates.key_of(template.name), template)
    state.log(f"{caller.name} {'changed' if old else 'added'} template {quoted(template.name)}.")
    return template


@on(TemplatePut)
def _on_put(state: HeadState, event: TemplatePut) -> wire.TemplateChange:
    caller, template, warnings = event.caller, event.template, event.warnings
    old = templates.lookup(state, template.name)
    if old is None and not caller.admin:
        raise NotPermitted("Only administrators may add a template.", "Ask one.")
    if old:
        _require(caller, old, Permission.MODIFY, "replace")
        if not (template.grants or template.denials):
            template = structs.replace(template, grants=old.grants, denials=old.denials)
        elif (template.grants, template.denials) != (old.grants, old.denials):
            _require(caller, old, Permission.FULL, "change who may use")
        template = structs.replace(template, name=old.name)  # as its jobs spell it
    return wire.TemplateChange(_save(state, caller, template, old), old is not None, warnings)


@on_request(wire.DeleteTemplate, Access.USER)
def _delete(state: HeadState, caller: Caller, request: wire.DeleteTemplate) -> None:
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


@on(TemplateAccessChanged)
def _on_access_changed(state: HeadState, event: TemplateAccessChanged) -> wire.TemplateChange:
    caller, action, warnings = event.caller, event.action, list(event.warnings)
    template = old = templates.find(state, event.template)
    _require(caller, old, Permission.FULL, "change who may use")
    for who in dict.fromkeys(event.who):
        if action != "remove":
            template = rules.with_access(
                template, who, event.permission, deny=action == "deny", replace=event.replace
            )
        elif who in templates.named_in(old):
            template = rules.without_access(template, who)
        else:
            raise NotFound(
                f"The template {quoted(old.name)} has no entry for {quoted(who)}.",
                "See `hpcnode jobtemplate view`.",
            )
    if Permission.SUBMIT in template.grants.keys() - old.grants.keys():
        warnings.append("From now on only those who are granted it may submit with this template.")
    return wire.TemplateChange(_save(state, caller, template, old), True, warnings)
