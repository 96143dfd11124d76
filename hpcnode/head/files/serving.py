"""The head's loops for files and virtual accounts."""

import logging

import trio

from hpcnode.head.files.store import FileStore
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.commit import Commit
from hpcnode.model.errors import HpcnodeError
from hpcnode.protocol.admin.accounts import CleanIdleAccounts

log = logging.getLogger(__name__)

_PAUSE = 0.5  # An owner whose next job comes within it saves a wipe.


async def serve(head: Head, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
    store = head.part(FileStore)
    try:
        await store.open()
    except HpcnodeError as fault:
        head.faults["files"] = fault.cause
        log.error(fault.cause)
    task_status.started()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_purge_for_ever, head, store)
        await _report_vacancies(head)


async def _purge_for_ever(head: Head, store: FileStore) -> None:
    last = trio.current_time()
    while True:
        await trio.sleep(2)
        keep = head.state.params.keep_ended_jobs
        if trio.current_time() - last >= min(3600.0, keep / 2):
            last = trio.current_time()
            try:
                await store.purge(keep)
                head.faults.pop("files", None)
            except HpcnodeError as fault:
                head.faults["files"] = fault.cause


async def _report_vacancies(head: Head) -> None:
    """Only the head knows that an account is given up: its job may just have no task running."""
    told: dict[str, int] = {}  # in which of its sessions each node last heard the whole truth

    def note_changes(changes: Commit, _: float) -> None:
        for begins, node, *_rest in changes.tenancies:
            if not begins:
                told.pop(node, None)

    async def tell(name: str, request: CleanIdleAccounts) -> None:
        try:
            await head.nodes.ask(name, request)
        except HpcnodeError:
            told.pop(name, None)

    head.engine.on_commit.append(note_changes)
    while True:
        await trio.sleep(_PAUSE)
        state = head.state
        if head.engine.fault:
            continue
        for node in state.nodes.by_name.values():
            has_pool = node.record.facts.virtual_accounts
            if has_pool and node.connected and told.get(node.name) != node.session:
                told[node.name] = node.session
                held = list(node.record.tenants.values())
                head.spawn(tell, node.name, CleanIdleAccounts(held, state.counters.lease))
