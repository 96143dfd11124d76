"""Starting the head, and the nursery that holds its loops while it is active or stands by."""

import gc
import logging
import os
import resource
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import trio

from hpcnode.head import reloading
from hpcnode.head.api import load_handlers
from hpcnode.head.api.server import Server
from hpcnode.head.assembly import assemble, start_federation
from hpcnode.head.auth import expiry, keys
from hpcnode.head.events.cluster import Listening
from hpcnode.head.failover.events import TimePassed
from hpcnode.head.files import serving
from hpcnode.head.files.purging import purge_for_ever
from hpcnode.head.monitoring.overview import SummaryCache
from hpcnode.head.notifying.delivery import Notifier
from hpcnode.head.portal_process import PortalProcess
from hpcnode.head.runtime import listening
from hpcnode.head.runtime.clock import SystemClocks, wall_time_of_last_commit
from hpcnode.head.runtime.engine import Engine, RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.standby import joining
from hpcnode.head.standby.active import ActiveDuty
from hpcnode.head.standby.etcd import Etcd
from hpcnode.head.standby.following import StandbyDuty
from hpcnode.head.standby.pair import Pair
from hpcnode.head.standby.record import host_name
from hpcnode.head.standby.serving import StandbyServer
from hpcnode.head.state.restoring import plan_restore
from hpcnode.head.store import reads, writes
from hpcnode.head.store.database import DiskDatabase, StoreFailure, open_database
from hpcnode.head.store.positions import position_of
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.settings import places
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.sites import read_sites
from hpcnode.security.files import claim_folder
from hpcnode.security.tokens import Token

log = logging.getLogger(__name__)

Reloads = trio.abc.ReceiveChannel[HeadConfig | HpcnodeError]
Report = Callable[[Head | None], None]


async def serve_head(
    config: HeadConfig,
    reloads: Reloads,
    token: Token | None = None,
    *,
    task_status: trio.TaskStatus[Head | None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """With a `token` it joins as a standby. One of two heads starts as that, and gives `None`."""
    read_sites(config)
    folder = Path(config.state_dir or places.default_state_dir("head")).absolute()
    lock = claim_folder(folder)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    waiting = [task_status]

    def report_start(head: Head | None) -> None:
        if waiting:
            waiting.pop().started(head)

    try:
        with listening.HeadSockets(config) as listeners:
            async with open_database(folder / "head.db") as database, trio.open_nursery() as tasks:
                pair = await _take_place(database, config, token, listeners, tasks)
                while True:
                    with pair.until_role_changes():
                        role = _lead if pair.machine.is_active else _stand_by
                        await role(pair, listeners, reloads, report_start)
    finally:
        os.close(lock)


async def _take_place(
    database: DiskDatabase,
    config: HeadConfig,
    token: Token | None,
    listeners: listening.HeadSockets,
    nursery: trio.Nursery,
) -> Pair:
    etcd = Etcd(config.failover) if config.failover.etcd else None
    with _refusing_damage(database):
        record = await joining.recorded(database)
    if token and joining.is_new(token, record):
        await listeners.open(record.port)
        record = await joining.join(token, database, record, listeners.addresses, listeners.port)
    pair = Pair(database, config, record, etcd, nursery)
    if record.peer:
        await listeners.open(record.port)
        pair.addresses = listeners.addresses
        await pair.load_keys()
        pair.stored = (await position_of(database)).sequence
    pair.handle(TimePassed())
    nursery.start_soon(pair.tick_for_ever)
    return pair


async def _stand_by(
    pair: Pair, listeners: listening.HeadSockets, reloads: Reloads, report_start: Report
) -> None:
    load_handlers()  # A take-over then imports nothing.
    async with trio.open_nursery() as nursery:
        nursery.start_soon(StandbyDuty(pair).follow_for_ever)
        await listeners.serve(nursery, StandbyServer(pair).serve)
        log.info(f"Standing by on {listeners}.")
        report_start(None)
        async for loaded in reloads:
            pair.config = reloading.for_standby(pair.config, loaded)


async def _lead(
    pair: Pair, listeners: listening.HeadSockets, reloads: Reloads, report_start: Report
) -> None:
    engine = await _recover(pair)
    try:
        async with trio.open_nursery() as nursery:
            head = assemble(pair.folder, engine, nursery)
            head.add_part(SummaryCache(head))
            await nursery.start(serving.serve, head)
            if pair.config.metrics:
                from hpcnode.head.monitoring import (
                    metrics,  # prometheus_client loads only when it is on
                )

                await nursery.start(metrics.serve, head)
            await reloading.catch_up(head)
            await _listen(head, pair, listeners, nursery)
            nursery.start_soon(purge_for_ever, head)
            head.spawn(expiry.warn_for_ever, head)
            start_federation(head)
            head.part(Notifier).wake()
            report_start(head)
            try:
                await reloading.follow(head, reloads)
            finally:
                head.part(PortalProcess).stop()
    finally:
        pair.config = engine.config


@contextmanager
def _refusing_damage(database: DiskDatabase) -> Iterator[None]:
    try:
        yield
    except (StoreFailure, ValueError, LookupError) as error:
        raise Refused(
            f"{database.path} is damaged: {error}.",
            "Move the folder aside and run `hpcnode restore FILE`.",
        ) from None


async def _recover(pair: Pair) -> Engine:
    database, clocks = pair.database, SystemClocks(pair.steady_offset)
    # Loading makes many objects and no garbage; looking for it would take most of the time.
    gc.disable()
    try:
        with _refusing_damage(database):
            stored = await reads.everything_live(database)
            if pair.machine.memory.owes_restore:
                age = time.time() - await wall_time_of_last_commit(database)
                await writes.commit(database, plan_restore(stored, age).commit)
                stored = await reads.everything_live(database)
            engine = Engine(database, pair.config, stored, clocks)
    finally:
        gc.enable()
    gc.set_threshold(20_000, 20, 20)
    keys.provide_keys(engine)
    return engine


async def _listen(
    head: Head, pair: Pair, listeners: listening.HeadSockets, nursery: trio.Nursery
) -> None:
    kept = head.state.cluster.identity
    await listeners.open(pair.record.port or int(kept.get("port", 0)))
    head.add_part(PortalProcess(head, listeners.path, pair.nursery))
    head.addresses = pair.addresses = listeners.addresses
    pair.change_record(port=listeners.port)
    head.engine.apply(Listening(kept.get("name") or host_name(), listeners.port))
    duty = ActiveDuty(head, pair, await position_of(head.database))
    head.add_part(duty)
    server, keys_in_use = Server(head, duty.serve_peer), dict(head.state.access.keys)
    nursery.start_soon(head.engine.run)
    try:
        if not pair.record.peer:  # Or the first commit may wait for the standby to call.
            await head.engine.settled()
    except RolledBack:
        # It serves what it can, and says why it cannot write. But keys must not be lost in use.
        if dict(head.state.access.keys) != keys_in_use:
            raise Refused(
                f"The head cannot store its keys in {head.database.path}.",
                "Check the disk's free space and the folder's rights.",
            ) from None
    keys.write_certificate(head.folder, head.authority)
    await listeners.serve(nursery, server.serve)
    log.info(f"Listening on {listeners}.")
