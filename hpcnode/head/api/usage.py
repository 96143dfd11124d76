"""The reports of what jobs have used, and of how near that is to the limits."""

from hpcnode.head.events.cluster import UsageAsked
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.store import grid
from hpcnode.head.views.limit_use import limit_views
from hpcnode.head.views.sharing import fair_share
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, NotFound
from hpcnode.model.settings.sharing import Project
from hpcnode.model.text import quoted
from hpcnode.model.who import names_of
from hpcnode.protocol.admin.limit_views import LimitView, ListLimits, ListProjects, ProjectView
from hpcnode.protocol.sites import ReadUsage, UsageRow

_MOST_USERS = 100  # each is looked up in the directory
_SUMMED = ("jobs", "attempts", "cpu_seconds", "core_seconds", "gpu_seconds")


@handles(ReadUsage, Access.USER)
async def read_usage(head: Head, caller: Caller, request: ReadUsage) -> list[UsageRow]:
    by = kinds.choice((*grid.USAGE_KEYS, "group")).read(request.by)
    request.by = "user" if by == "group" else by
    if not head.engine.fault:
        head.engine.apply(UsageAsked())
    await head.engine.settled()
    rows = await grid.usage(head.database, head.state.site_name, request)
    return await _by_group(rows, f"@{head.state.site_name}") if by == "group" else rows


async def _by_group(rows: list[UsageRow], home: str) -> list[UsageRow]:
    """A user counts in each group that they are in today. Guests are in none."""
    local = {row.key: row.key.removesuffix(home) for row in rows if row.key.endswith(home)}
    groups = await callers.groups_of(local.values())
    sums: dict[str, UsageRow] = {}
    for row in rows:
        for group in groups.get(local.get(row.key, "")) or ("",):
            if group not in sums:
                sums[group] = UsageRow(key=group, peak_memory_bytes=0, **dict.fromkeys(_SUMMED, 0))
            total = sums[group]
            for name in _SUMMED:
                setattr(total, name, getattr(total, name) + getattr(row, name))
            total.peak_memory_bytes = max(total.peak_memory_bytes, row.peak_memory_bytes)
    return sorted(sums.values(), key=lambda row: (-row.core_seconds, row.key))


@handles(ListLimits, Access.USER)
async def list_limits(head: Head, caller: Caller, request: ListLimits) -> list[LimitView]:
    user, is_guest = request.user or caller.name, False
    groups = tuple(sorted(caller.groups))
    if user != caller.name:
        found = await callers.groups_of([kinds.NAME.read(user)])
        groups, is_guest = found.get(user, ()), user not in found
        if is_guest and "@" not in user:
            raise NotFound(f"There is no user {quoted(user)}.", "A guest is written user@site.")
    names = names_of(user, groups, "", is_guest)
    return limit_views(head.state, user, names, only=bool(request.user))


@handles(ListProjects, Access.USER)
async def list_projects(head: Head, caller: Caller, request: ListProjects) -> list[ProjectView]:
    if len(request.users) > _MOST_USERS:
        raise BadInput(f"More than {_MOST_USERS} users are named.", "Ask for fewer at a time.")
    others = [kinds.NAME.read(user) for user in request.users if user != caller.name]
    groups = await callers.groups_of(others)
    if caller.name in request.users:
        groups[caller.name] = tuple(sorted(caller.groups))
    usage = fair_share.recent_by_project(head.state)
    if not head.state.params.fair_share:
        usage = await _recorded_by_project(head, caller)
    views = []
    for name, used in usage.items():
        project = head.state.config.projects.get(name, Project())
        members = project.members
        open_to = [u for u in groups if members is None or members.matches(names_of(u, groups[u]))]
        views.append(
            ProjectView(
                name=name,
                members=None if members is None else list(members.names),
                share=project.share,
                open_to=open_to,
                core_seconds=dict.fromkeys(open_to, 0.0) | used,
            )
        )
    return views


async def _recorded_by_project(head: Head, caller: Caller) -> dict[str, dict[str, float]]:
    """All core seconds on record, since no recent ones are kept while fair share is off."""
    home = f"@{head.state.site_name}"

    async def by_user(project: str | None) -> dict[str, float]:
        rows = await read_usage(head, caller, ReadUsage(project=project))
        return {row.key.removesuffix(home): row.core_seconds for row in rows}

    found = {name: await by_user(name) for name in sorted(head.state.config.projects)}
    outside = await by_user(None)
    for used in found.values():
        for user, seconds in used.items():
            outside[user] = max(outside.get(user, 0.0) - seconds, 0.0)
    return {"": outside, **found}
