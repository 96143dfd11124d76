"""The request behind the live screens."""

import trio
from msgspec import Raw

from hpcnode.head.monitoring.overview import SummaryCache
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.protocol.overview import WatchOverview

_LONGEST_WAIT = 60.0


@handles(WatchOverview, Access.USER)
async def watch_overview(head: Head, caller: Caller, request: WatchOverview) -> Raw | None:
    seconds = min(request.seconds, _LONGEST_WAIT) if request.seconds > 0 else 0.0
    return await head.part(SummaryCache).next_after(
        request.seen, trio.current_time() + seconds, caller.name
    )
