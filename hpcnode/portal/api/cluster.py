"""What all users may see of the cluster."""

import re
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Raw, structs
from starlette.requests import Request

from hpcnode.formats.templates import template_object, write_template_toml
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.states import NodeState
from hpcnode.model.views import ClusterView, GpuView, NodeView
from hpcnode.portal import limits
from hpcnode.portal.answers import Download, EventStream, ListPage, Write
from hpcnode.portal.api.output import csv_file
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.portal.overview import ClusterOverview
from hpcnode.portal.route import Limit, Name, PastTime, Shown
from hpcnode.portal.state import Portal
from hpcnode.protocol import requests as r
from hpcnode.protocol import sites
from hpcnode.protocol.admin import limit_views, reservations
from hpcnode.protocol.admission import ListTemplates
from hpcnode.protocol.files import AppView, ListApps
from hpcnode.protocol.gpus import ListGpus

NodeStates = Annotated[str, Meta(description="States, with commas.", examples=["Ready,Paused"])]
NodeNames = Annotated[str, Meta(description="Only these nodes, with commas.")]
Grouping = Annotated[Name, Meta(description="As `hpcnode usage --by`.", examples=["project"])]


async def view_overview(head: Head, portal: Portal) -> Annotated[Raw, Shown(ClusterOverview)]:
    return await portal.feeds.overview(head)


async def follow_events(
    head: Head,
    portal: Portal,
    request: Request,
    overview: Annotated[bool, Meta(description="Also send the overview as it changes.")] = False,
) -> EventStream:
    last = request.headers.get("last-event-id", "")
    if not re.fullmatch("[0-9]{0,18}", last):
        raise BadInput(
            "Last-Event-ID is not the id of an event.", "Leave it out to start from now."
        )
    after, missed = await portal.feeds.catch_up(head, int(last) if last else None)

    async def events(write: Write) -> None:
        await write(missed)
        await portal.feeds.follow_events(head, after, write)

    if overview:
        return EventStream(events, partial(portal.feeds.follow_overview, head))
    return EventStream(events)


def view_cluster(head: Head) -> ClusterView:
    return head.call(r.ViewCluster())


def list_nodes(
    head: Head, state: NodeStates = "", after: Name = "", limit: Limit = limits.PAGE_ROWS
) -> ListPage[NodeView]:
    states = [kinds.choice(NodeState).read(word) for word in kinds.NAMES.read(state)]
    found = head.call(r.ListNodes(states=states, after=after, limit=limit + 1))
    return ListPage.of(found, limit, lambda last: {"after": last.name})


def view_node(head: Head, node: Name) -> NodeView:
    return head.call(r.ListNodes([node]))[0]


def list_gpus(
    head: Head, node: NodeNames = "", after: Name = "", limit: Limit = limits.PAGE_ROWS
) -> ListPage[GpuView]:
    if node:
        return ListPage(head.call(ListGpus(kinds.NAMES.read(node))))
    nodes = list_nodes(head, after=after, limit=limit)
    names = [each.name for each in nodes.items]
    return ListPage(head.call(ListGpus(names)) if names else [], nodes.following)


def list_apps(head: Head) -> list[AppView]:
    return head.call(ListApps())


def list_templates(head: Head) -> list[dict[str, Any]]:
    return [template_object(template) for template in head.call(ListTemplates())]


def view_template(head: Head, name: Name) -> dict[str, Any]:
    return template_object(head.call(ListTemplates([name]))[0])


def export_template(head: Head, name: Name) -> Download:
    [template] = head.call(ListTemplates([name]))
    return Download(f"{template.name}.toml", [write_template_toml(template).encode()])


def list_limits(head: Head, user: Name = "") -> list[limit_views.LimitView]:
    return head.call(limit_views.ListLimits(user))


def list_projects(head: Head) -> list[limit_views.ProjectView]:
    return head.call(limit_views.ListProjects([head.holder.user]))


def read_usage(
    head: Head,
    by: Grouping = "user",
    since: PastTime = "",
    until: PastTime = "",
    user: Name = "",
    project: Name | None = None,
    site: Name = "",
) -> list[sites.UsageRow]:
    first, last = (kinds.PAST_TIME.read(time) if time else None for time in (since, until))
    return head.call(sites.ReadUsage(by, first, last, user, project, site))


def export_usage(
    head: Head,
    by: Grouping = "user",
    since: PastTime = "",
    until: PastTime = "",
    user: Name = "",
    project: Name | None = None,
    site: Name = "",
) -> Download:
    rows = read_usage(head, by, since, until, user, project, site)
    return csv_file("usage.csv", [sites.UsageRow.__struct_fields__, *map(structs.astuple, rows)])


def list_reservations(head: Head) -> list[reservations.ReservationView]:
    return head.call(reservations.ListReservations())


def list_sites(head: Head) -> list[sites.SiteView]:
    return head.call(sites.ListSites())


def list_site_jobs(head: Head, site: Name = "") -> list[sites.VirtualJob]:
    return head.call(sites.ListVirtualJobs(site))


def list_params(head: Head) -> dict[str, Any]:
    return head.call(r.ListParams())


def list_variables(head: Head) -> dict[str, str]:
    return head.call(r.ListEnv())
