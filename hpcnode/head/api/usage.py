"""The report of what jobs have used."""

from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.store import grid
from hpcnode.model import kinds
from hpcnode.protocol.sites import ReadUsage, UsageRow


@handles(ReadUsage, Access.USER)
async def read_usage(head: Head, caller: Caller, request: ReadUsage) -> list[UsageRow]:
    request.by = kinds.choice(grid.USAGE_KEYS).read(request.by)
    await head.engine.settled()
    return await grid.usage(head.database, head.state.site_name, request)
