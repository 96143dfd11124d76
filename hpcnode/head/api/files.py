"""Requests that move staged files. Users, nodes and other sites make the same ones."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hpcnode.head.files import outputs
from hpcnode.head.files.catalog import DiskFault
from hpcnode.head.files.store import FileStore
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, Role, check_owner
from hpcnode.model.errors import LoginNeeded, NotPermitted, Refused
from hpcnode.model.states import Cause
from hpcnode.model.text import printable, quoted
from hpcnode.protocol import files


async def _owner(head: Head, caller: Caller, named: str) -> str:
    """Whose store the caller means, if it may use that one."""
    owner = named or caller.name
    match caller.role:
        case Role.USER:
            is_allowed = caller.admin or owner == caller.name
        case Role.NODE:
            pools = head.state.nodes.by_name[caller.name].leases.values()
            is_allowed = any(pool.job.record.owner == owner for pool in pools)
        case Role.SITE:
            guests = head.part(callers.RecentGuestNames)
            is_allowed = owner.endswith(f"@{caller.name}") and await guests.is_no_account(owner)
        case _:
            raise LoginNeeded("The head does not know who you are.", "Run `hpcnode login`.")
    if not is_allowed:
        raise NotPermitted(f"The files of {quoted(owner)} are not for {caller}.")
    return owner


async def _owner_of_job(head: Head, caller: Caller, job: int) -> str:
    if caller.role is Role.ANONYMOUS:
        await _owner(head, caller, "")
    owner = head.part(FileStore).undelivered.get(job)
    if owner is None or (caller.role is Role.USER and owner != caller.name):
        record = await head.record(job)
        if caller.role is Role.USER:
            check_owner(caller, record)
        owner = record.owner
    return await _owner(head, caller, owner)


def _is_cancelled(head: Head, caller: Caller, batch: str) -> bool:
    """Whether a node's `batch`, LEASE.POSITION, is of an attempt that was cancelled."""
    found = re.fullmatch(r"([0-9]{1,18})\.([0-9]{1,18})", batch)
    if not found or caller.role is not Role.NODE:
        return False
    lease, position = int(found[1]), int(found[2])
    pool = head.state.nodes.by_name[caller.name].leases.get(lease)
    stops = pool.record.leases[lease].stops if pool else ()
    return any(position in positions and cause is Cause.CANCELLED for positions, cause, _ in stops)


@contextmanager
def _telling_users(caller: Caller, gives_up: Callable[[], bool] = bool) -> Iterator[None]:
    """To a user a full disk is a refusal, where a node or a site waits for it to pass."""
    try:
        yield
    except DiskFault as fault:
        if caller.role is Role.USER or gives_up():
            raise Refused(fault.cause, fault.remedy) from None
        raise


@handles(files.PutFiles, Access.ANYONE)
async def put_files(head: Head, caller: Caller, request: files.PutFiles) -> list[int]:
    owner = await _owner(head, caller, request.owner)
    with _telling_users(caller, lambda: _is_cancelled(head, caller, request.batch)):
        return await head.part(FileStore).put(owner, request.batch[:100], request.pieces)


@handles(files.GetFiles, Access.ANYONE)
async def get_files(head: Head, caller: Caller, request: files.GetFiles) -> list[bytes]:
    owner = await _owner(head, caller, request.owner)
    with _telling_users(caller):
        return await head.part(FileStore).get(owner, request.spans)


@handles(files.KeepOutputs, Access.NODE)
async def keep_outputs(head: Head, caller: Caller, request: files.KeepOutputs) -> str:
    position, pool = (
        request.position,
        head.state.nodes.by_name[caller.name].leases.get(request.lease),
    )
    if not pool or position not in pool.record.leases[request.lease].positions:
        return ""  # The attempt was recorded or replaced, so these change nothing.
    job, task = pool.job, pool.job.task(pool.record.leases[request.lease].task)
    source = outputs.source_of(
        job,
        task,
        position,
        attempt=task.attempt_number(position),
        lease=request.lease,
        problem=printable(request.problem[:2000]),
    )
    selection = outputs.selection_of(head, job, task, position)
    entries = await outputs.asked_for(selection, request.entries)
    return await head.part(FileStore).keep(f"{request.lease}.{position}", [(source, entries)])


@handles(files.ListOutputs, Access.ANYONE)
async def list_outputs(
    head: Head, caller: Caller, request: files.ListOutputs
) -> files.OutputSetPage:
    is_known = caller.role is not Role.ANONYMOUS
    if is_known and request.if_undelivered and request.job not in head.part(FileStore).undelivered:
        return files.OutputSetPage([])
    owner = await _owner_of_job(head, caller, request.job)
    with _telling_users(caller):
        page = await outputs.page_of(head, request.job, request.after)
    page.owner, page.is_own = owner, owner == caller.name
    return page


@handles(files.MarkDelivered, Access.ANYONE)
async def mark_delivered(head: Head, caller: Caller, request: files.MarkDelivered) -> None:
    await _owner_of_job(head, caller, request.job)
    with _telling_users(caller):
        await head.part(FileStore).mark_delivered(request.job, request.output_sets)
