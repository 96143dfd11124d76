"""The report of what jobs have used."""

from hpcnode.head.callers import Caller
from hpcnode.head.handlers.registry import Access, handles
from hpcnode.head.service import Head
from hpcnode.head.store import grid
from hpcnode.model import kinds
from hpcnode.wire.sites import ReadUsage, UsageRow


@handles(ReadUsage, Access.USER)
async def read_usage(head: Head, caller: Caller, request: ReadUsage) -> list[UsageRow]:
    request.by = kinds.choice(grid.USAGE_KEYS).read(request.by)
    await head.engine.settled()
    return await grid.usage(head.database, head.state.site_name, request)
