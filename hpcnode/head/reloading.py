"""Putting a new configuration in force, and showing what is wrong with it until it is mended."""

import grp
import logging

import trio
from msgspec import structs

from hpcnode.head.admission import filters
from hpcnode.head.events.cluster import GroupsFound
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.service import Head
from hpcnode.head.views import node_owners
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.reloading import refusal_fault, restart_fault
from hpcnode.model.settings.sites import read_sites
from hpcnode.model.text import quoted

log = logging.getLogger(__name__)

_FIXED_AT_START = ("state_dir", "socket", "listen", "advertise", "metrics")


async def follow(head: Head, reloads: trio.abc.ReceiveChannel[HeadConfig | HpcnodeError]) -> None:
    await _check_names(head)
    async for loaded in reloads:
        old = head.engine.config
        kept = {name: getattr(old, name) for name in _FIXED_AT_START}
        try:
            if isinstance(loaded, HpcnodeError):
                raise loaded
            read_sites(loaded)
            await find_groups(head)
            for mistake in node_owners.mistakes(head.state, loaded):
                raise mistake
            head.engine.configure(structs.replace(loaded, **kept))
        except HpcnodeError as error:
            head.engine.set_fault("configuration", refusal_fault(error))
            continue
        head.engine.set_fault("configuration", restart_fault(old, loaded, _FIXED_AT_START))
        await _check_names(head)
        log.info("Reloaded the configuration.")


async def find_groups(head: Head) -> None:
    """People change groups, and release 0.1.0 stored none with its jobs."""
    groups = await callers.groups_of(list(head.state.jobs.count_of))
    head.engine.apply(GroupsFound(groups))


async def _check_names(head: Head) -> None:
    """A valid file may name what this machine lacks."""
    filters.check_programs(head, filters.PARAMETERS)
    fault = ""
    if group := head.state.config.admin_group:
        try:
            await trio.to_thread.run_sync(grp.getgrnam, group, abandon_on_cancel=True)
        except (KeyError, ValueError):
            fault = f"admin_group: there is no group {quoted(group)}. Mend that, and reload."
    head.engine.set_fault("admin_group", fault)
