"""Changing the cluster. The head decides who may."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from hpcnode.client.cluster import as_text
from hpcnode.formats.templates import TEMPLATE_BYTES, parse_template, template_object
from hpcnode.model import kinds
from hpcnode.model.views import NodeView
from hpcnode.portal import limits
from hpcnode.portal.answers import ListPage
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.portal.route import Count, Duration, Id, Limit, Name, PastTime
from hpcnode.protocol import admission, sites
from hpcnode.protocol import requests as r
from hpcnode.protocol.admin import audit, reservations, users


class GivenReason(Struct, forbid_unknown_fields=True):
    reason: Name = ""


def _change_node(head: Head, node: str, action: str, reason: str = "") -> NodeView:
    return head.call(r.ChangeNodes([node], action, kinds.NAME.read(reason)))[0]


def approve_node(head: Head, node: Name) -> NodeView:
    return _change_node(head, node, "approve")


def pause_node(head: Head, node: Name, body: GivenReason) -> NodeView:
    return _change_node(head, node, "pause", body.reason)


def resume_node(head: Head, node: Name) -> NodeView:
    return _change_node(head, node, "resume")


def remove_node(head: Head, node: Name) -> NodeView:
    return _change_node(head, node, "remove")


def reboot_node(head: Head, node: Name) -> NodeView:
    return head.call(r.RebootNodes([node]))[0]


class NewReservation(Struct, forbid_unknown_fields=True):
    """Give one of `nodes`, `all_nodes` and `cores`. With no `who` it is for maintenance."""

    name: Name
    duration: Duration
    start: Annotated[str, Meta(examples=["2030-01-31T18:00Z"])] | None = None
    nodes: list[Name] = []
    all_nodes: bool = False
    cores: Count = 0
    who: list[Name] = []
    every: Literal["", "day", "week"] | None = None
    zone: Annotated[Name, Meta(description="The time zone whose hour it keeps.")] = ""


def add_reservation(head: Head, body: NewReservation) -> reservations.ReservationAdded:
    request = reservations.AddReservation(
        name=kinds.NAME.read(body.name),
        seconds=kinds.DURATION.read(body.duration),
        start=None if body.start in (None, "now") else kinds.MOMENT.read(body.start),
        nodes=body.nodes,
        all_nodes=body.all_nodes,
        cores=body.cores,
        who=body.who,
        every=body.every or "",
        zone=body.zone,
    )
    return head.call(request)


def remove_reservation(head: Head, name: Name) -> reservations.ReservationView:
    return head.call(reservations.RemoveReservation(name))


def list_suspensions(head: Head) -> list[users.SuspensionView]:
    return head.call(users.ListSuspensions())


def suspend_user(head: Head, user: Name, body: GivenReason) -> users.SuspensionView:
    return head.call(users.SuspendUser(user, body.reason))


def resume_user(head: Head, user: Name) -> users.SuspensionView:
    return head.call(users.ResumeUser(user))


class Notice(Struct, forbid_unknown_fields=True):
    text: Name


def set_notice(head: Head, body: Notice) -> None:
    head.call(users.SetNotice(body.text))


class TemplateFile(Struct, forbid_unknown_fields=True):
    """The text of a template's file, in TOML or XML."""

    text: Annotated[str, Meta(max_length=TEMPLATE_BYTES)]


def put_template(head: Head, name: Name, body: TemplateFile) -> dict[str, Any]:
    template, warnings = parse_template(body.text.encode(), "the text", name)
    change = head.call(admission.PutTemplate(template))
    return template_object(change.template) | {"warnings": [*warnings, *change.warnings]}


def delete_template(head: Head, name: Name) -> None:
    head.call(admission.DeleteTemplate(name))


class NewSite(Struct, forbid_unknown_fields=True):
    token: str


def add_site(head: Head, body: NewSite) -> sites.SiteView:
    return head.call(sites.AddSite(body.token))


def remove_site(head: Head, name: Name, force: bool = False) -> None:
    head.call(sites.RemoveSite(name, force))


def set_params(head: Head, body: dict[str, Any]) -> dict[str, Any]:
    return head.call(r.SetParams(as_text(body)))


def set_variables(head: Head, body: dict[str, str | None]) -> dict[str, str]:
    return head.call(r.SetEnv(as_text(body)))


def read_audit(
    head: Head,
    since: PastTime = "",
    user: Name | None = None,
    cursor: Id | None = None,
    limit: Limit = limits.PAGE_ROWS,
) -> ListPage[audit.AuditEntry]:
    first = kinds.PAST_TIME.read(since) if since else None
    page = head.call(audit.ReadAudit(first, user, cursor or 0, newest_first=True, limit=limit))
    return ListPage(page.entries, {"cursor": page.cursor} if page.cursor else {})
