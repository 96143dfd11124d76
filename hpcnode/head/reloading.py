"""Putting a new configuration in force, and showing what is wrong with it until it is mended."""

import grp
import logging

import trio
from msgspec import structs

from hpcnode.head.admission import filters
from hpcnode.head.backup import schedule
from hpcnode.head.events.cluster import GroupsFound, HoursFound
from hpcnode.head.events.requests import Audited
from hpcnode.head.portal_process import PortalProcess
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.commit import AuditKind
from hpcnode.head.state.parts.usage import PeriodUse
from hpcnode.head.store import grid
from hpcnode.head.views.nodes import node_owners
from hpcnode.head.views.sharing import hours
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.owners import owner_of_payer, split_guest
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.reloading import refusal_fault, restart_fault
from hpcnode.model.settings.sites import read_sites
from hpcnode.model.text import quoted
from hpcnode.model.who import names_of
from hpcnode.protocol.acts import Act
from hpcnode.scheduler.rules.limit_set import LimitSet

log = logging.getLogger(__name__)

_FIXED_AT_START = ("state_dir", "socket", "listen", "advertise", "metrics", "failover")


async def follow(head: Head, reloads: trio.abc.ReceiveChannel[HeadConfig | HpcnodeError]) -> None:
    schedule.follow_configuration(head)
    head.part(PortalProcess).follow_configuration()
    await _check_names(head)
    for fault in node_owners.faults(head.state):
        log.warning(fault)
    async for loaded in reloads:
        old = head.engine.config
        kept = {name: getattr(old, name) for name in _FIXED_AT_START}
        try:
            if isinstance(loaded, HpcnodeError):
                raise loaded
            read_sites(loaded)
            await _find_groups(head)
            for mistake in node_owners.mistakes(head.state, loaded):
                raise mistake
            used = await _hours_used(head, loaded)
            head.engine.configure(structs.replace(loaded, **kept))
            _audit(head, old)
            head.engine.apply(used)
        except HpcnodeError as error:
            head.engine.set_fault("configuration", refusal_fault(error))
            continue
        head.engine.set_fault("configuration", restart_fault(old, loaded, _FIXED_AT_START))
        schedule.follow_configuration(head)
        head.part(PortalProcess).follow_configuration()
        await _check_names(head)
        log.info("Reloaded the configuration.")


def for_standby(old: HeadConfig, loaded: HeadConfig | HpcnodeError) -> HeadConfig:
    """What a standby will put in force when it takes over."""
    try:
        if isinstance(loaded, HpcnodeError):
            raise loaded
        read_sites(loaded)
    except HpcnodeError as error:
        log.error(refusal_fault(error))
        return old
    log.info(f"Reloaded the configuration. {restart_fault(old, loaded, _FIXED_AT_START)}".strip())
    return structs.replace(loaded, **{name: getattr(old, name) for name in _FIXED_AT_START})


async def catch_up(head: Head) -> None:
    """Before the first pass."""
    await _find_groups(head)
    head.engine.apply(await _hours_used(head, head.state.config))


async def _hours_used(head: Head, config: HeadConfig) -> HoursFound:
    """A limit that is new counts what its period has already seen."""
    limits, found = LimitSet(config.limits), dict[str, PeriodUse]()
    for period in {limit.period for limit in config.limits if limit.counts_hours}:
        began = hours.period_of(head.state, period).began
        rows = await grid.held_since(head.database, began)
        groups = await callers.groups_of({owner_of_payer(payer) for payer, *_ in rows})
        for payer, project, cores, gpus in rows:
            owner, is_guest = owner_of_payer(payer), bool(split_guest(payer)[1])
            names = names_of(owner, () if is_guest else groups.get(owner, ()), project, is_guest)
            for key in {
                each.key
                for each in limits.allowances(owner, names)
                if each.limit.counts_hours and each.limit.period == period
            }:
                use = found.get(key, PeriodUse(began))
                found[key] = PeriodUse(began, use.core_seconds + cores, use.gpu_seconds + gpus)
    return HoursFound(found)


async def _find_groups(head: Head) -> None:
    """People change groups, and release 0.1.0 stored none with its jobs."""
    groups = await callers.groups_of(list(head.state.jobs.count_of))
    head.engine.apply(GroupsFound(groups))


def _audit(head: Head, old: HeadConfig) -> None:
    """A signal does not say who sent it."""
    new = head.engine.config
    changed = [name for name in old.__struct_fields__ if getattr(old, name) != getattr(new, name)]
    if changed and not head.engine.fault:
        act = Act("config reload", ",".join(changed))
        head.engine.apply(Audited(AuditKind.STAFF, "", "local", act))


async def _check_names(head: Head) -> None:
    """A valid file may name what this machine lacks."""
    filters.check_programs(head, filters.PARAMETERS)
    for key in ("admin_group", "operator_group"):
        fault = ""
        if group := getattr(head.state.config, key):
            try:
                await trio.to_thread.run_sync(grp.getgrnam, group, abandon_on_cancel=True)
            except (KeyError, ValueError):
                fault = f"{key}: there is no group {quoted(group)}. Mend that, and reload."
        head.engine.set_fault(key, fault)
