"""Starting the head, and the one nursery that holds its loops."""

import gc
import logging
import os
import re
import resource
import socket
from functools import partial
from pathlib import Path

import trio

from hpcnode.head import reloading
from hpcnode.head.api.server import Server
from hpcnode.head.assembly import assemble, start_federation
from hpcnode.head.auth import expiry, keys
from hpcnode.head.events.cluster import Listening
from hpcnode.head.files import serving
from hpcnode.head.files.purging import purge_for_ever
from hpcnode.head.monitoring.overview import SummaryCache
from hpcnode.head.notifying.delivery import Notifier
from hpcnode.head.portal_process import PortalProcess
from hpcnode.head.runtime import listening
from hpcnode.head.runtime.clock import SystemClocks
from hpcnode.head.runtime.engine import Engine, RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.store import reads
from hpcnode.head.store.database import DiskDatabase, StoreFailure, open_database
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.settings import places
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.sites import read_sites
from hpcnode.security.files import claim_folder

log = logging.getLogger(__name__)


async def serve_head(
    config: HeadConfig,
    reloads: trio.abc.ReceiveChannel[HeadConfig | HpcnodeError],
    *,
    task_status: trio.TaskStatus[Head] = trio.TASK_STATUS_IGNORED,
) -> None:
    read_sites(config)
    folder = Path(config.state_dir or places.default_state_dir("head")).absolute()
    lock = claim_folder(folder)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        async with open_database(folder / "head.db") as database, trio.open_nursery() as nursery:
            head = assemble(folder, await _recover(database, config), nursery)
            head.add_part(SummaryCache(head))
            await nursery.start(serving.serve, head)
            if config.metrics:
                from hpcnode.head.monitoring import (
                    metrics,  # prometheus_client loads only when it is on
                )

                await nursery.start(metrics.serve, head)
            await reloading.catch_up(head)
            await _listen(head, config, nursery)
            nursery.start_soon(purge_for_ever, head)
            head.spawn(expiry.warn_for_ever, head)
            start_federation(head)
            head.part(Notifier).wake()
            task_status.started(head)
            await reloading.follow(head, reloads)
    finally:
        os.close(lock)


async def _recover(database: DiskDatabase, config: HeadConfig) -> Engine:
    # Loading makes many objects and no garbage; looking for it would take most of the time.
    gc.disable()
    try:
        engine = Engine(database, config, await reads.everything_live(database), SystemClocks())
    except (StoreFailure, ValueError, LookupError) as error:
        raise Refused(
            f"{database.path} is damaged: {error}.",
            "Move the folder aside and run `hpcnode restore FILE`.",
        ) from None
    finally:
        gc.enable()
    gc.set_threshold(20_000, 20, 20)
    keys.provide_keys(engine)
    return engine


async def _listen(head: Head, config: HeadConfig, nursery: trio.Nursery) -> None:
    kept = head.state.cluster.identity
    host, port = places.parse_address(config.listen)
    network = await listening.listen_on_network(host, port or int(kept.get("port", 0)))
    port = network.socket.getsockname()[1]
    path = os.path.abspath(config.socket or places.default_socket())
    local = await listening.listen_locally(path)
    head.add_part(PortalProcess(head, path))
    head.addresses = listening.advertised(config.advertise, host, port)
    name = kept.get("name") or re.sub(r"[^A-Za-z0-9_.-]", "-", socket.gethostname())[:63]
    head.engine.apply(Listening(name, port))
    server, keys_in_use = Server(head), dict(head.state.access.keys)
    nursery.start_soon(head.engine.run)
    try:
        await head.engine.settled()
    except RolledBack:
        # It serves what it can, and says why it cannot write. But keys must not be lost in use.
        if dict(head.state.access.keys) != keys_in_use:
            raise Refused(
                f"The head cannot store its keys in {head.database.path}.",
                "Check the disk's free space and the folder's rights.",
            ) from None
    keys.write_certificate(head.folder, head.authority)
    for listener, is_local in ((network, False), (local, True)):
        await nursery.start(
            trio.serve_listeners, partial(server.serve, is_local=is_local), [listener]
        )
    log.info(f"Listening on {places.format_address(host or '*', port)} and {path}.")
