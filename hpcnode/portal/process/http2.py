"""A mend to Hypercorn's HTTP/2, in which one connection carries all of a browser's tabs."""

from typing import Any

import hypercorn.protocol
from h2.events import DataReceived
from hypercorn.protocol.h2 import H2Protocol


class _IgnoringLateData(H2Protocol):
    """Hypercorn drops the connection at data for a stream that it has finished with.

    A refused upload brings that, as does a WebSocket's last frame. Every terminal would end.
    """

    async def _handle_events(self, events: list[Any]) -> None:
        for event in events:
            if isinstance(event, DataReceived) and event.stream_id not in self.streams:
                size = event.flow_controlled_length
                self.connection.acknowledge_received_data(size, event.stream_id)
            else:
                await super()._handle_events([event])
        await self._flush()


def ignore_late_data() -> None:
    """Hypercorn has no setting for the class."""
    vars(hypercorn.protocol)["H2Protocol"] = _IgnoringLateData
