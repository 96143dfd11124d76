"""Logs each warning of an expiry once."""

import logging

import trio

from hpcnode.head.runtime.service import Head
from hpcnode.head.views.keys import expiry

log = logging.getLogger(__name__)

_LOOK_SECONDS = 30.0


async def warn_for_ever(head: Head) -> None:
    logged: set[str] = set()
    while True:
        warnings = expiry.all_warnings(head.state)
        for warning in warnings:
            if warning not in logged:
                log.warning(warning)
        logged = set(warnings)
        await trio.sleep(_LOOK_SECONDS)
