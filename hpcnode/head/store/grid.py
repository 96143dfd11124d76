"""Queries of the accounts, and of what other sites are sent."""

from hpcnode.head.store.interface import Database
from hpcnode.protocol.sites import ReadUsage, UsageRow

# ?1 is this site's name. An empty site, and an owner with none (see `payer_name`), are its.
_USER = "iif(owner LIKE '%@', owner || ?1, iif(instr(owner, '@'), owner, owner || '@' || ?1))"
_SITE = "iif(site='', ?1, site)"
USAGE_KEYS = {
    "user": _USER,
    "project": "project",
    "node": "iif(site='', node, node || '@' || site)",
    "site": _SITE,
    "day": "date(hour*3600, 'unixepoch')",
    "hour": "strftime('%Y-%m-%dT%H:00Z', hour*3600, 'unixepoch')",
}


async def usage(database: Database, own_site: str, query: ReadUsage) -> list[UsageRow]:
    """Sums are of whole microseconds, so that two sites get the same from the same records."""
    sums = ", ".join(f"total(round({kind}_seconds * 1e6)) / 1e6" for kind in ("cpu", "core", "gpu"))
    order = "key" if query.by in ("day", "hour") else "5 DESC, key"
    rows = await database.read(
        f"SELECT {USAGE_KEYS[query.by]} AS key, count(DISTINCT iif(job>0, job, NULL)),"
        f" sum(attempts), {sums}, max(peak_memory) FROM charges"
        " WHERE hour>=coalesce(?2, hour) AND hour*3600<coalesce(?3, 1e18)"
        f" AND (?4='' OR {_USER} IN (?4, ?4 || '@' || ?1))"
        f" AND project=coalesce(?5, project) AND ?6 IN ('', {_SITE})"
        f" GROUP BY key ORDER BY {order}",
        own_site,
        query.since and query.since.timestamp() // 3600,
        query.until and query.until.timestamp(),
        query.user,
        query.project,
        query.site,
    )
    return [UsageRow(**dict(zip(UsageRow.__struct_fields__, row, strict=True))) for row in rows]


async def output_of(database: Database, job: int, task: int, position: int, number: int) -> bytes:
    """An attempt's kept output as it is stored; empty if it has been purged."""
    rows = await database.read(
        "SELECT streams FROM outputs WHERE job=? AND task=? AND position=? AND number=?",
        *(job, task, position, number),
    )
    return rows[0][0] if rows else b""


async def held_since(database: Database, moment: float) -> list[tuple[str, str, float, float]]:
    """Core and GPU seconds at this site, by payer and project."""
    rows = await database.read(
        "SELECT owner, project, total(core_seconds), total(gpu_seconds) FROM charges"
        " WHERE site='' AND hour*3600>=? GROUP BY owner, project",
        moment,
    )
    return [(owner, project, cores, gpus) for owner, project, cores, gpus in rows]
