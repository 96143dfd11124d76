"""The reports of what jobs have used, and of how near that is to the limits."""

from hpcnode.head.events.cluster import UsageAsked
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.store import grid
from hpcnode.head.views.limit_use import limit_views
from hpcnode.model import kinds
from hpcnode.model.errors import NotFound
from hpcnode.model.text import quoted
from hpcnode.model.who import names_of
from hpcnode.protocol.limit_views import LimitView, ListLimits
from hpcnode.protocol.sites import ReadUsage, UsageRow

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
