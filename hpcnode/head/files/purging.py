"""Forgetting ended jobs once their time is up."""

from contextlib import suppress

import trio
from msgspec import structs

from hpcnode.head.events.storage import DeleteRows, ForgetJobs
from hpcnode.head.files.store import FileStore
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.commit import AuditKind
from hpcnode.head.state.deletions import (
    Deletion,
    JobDetails,
    JobOutput,
    OldAudit,
    OldReplies,
    SurplusAudit,
    UnusedOrigins,
)
from hpcnode.head.state.parts.access import MOST_REPLIES, replies_kept_since
from hpcnode.head.store import deletions, reads
from hpcnode.head.store.database import StoreFailure
from hpcnode.model.errors import Refused

_AT_A_TIME = 200
MOST_AUDIT_ENTRIES = 100_000  # of each kind that anyone can cause


async def purge_for_ever(head: Head) -> None:
    last = trio.current_time()
    while True:
        await trio.sleep(2)
        if head.engine.is_read_only:
            continue
        try:
            await _purge_replies(head)
            if trio.current_time() - last >= min(60.0, head.state.params.keep_ended_jobs / 2):
                last = trio.current_time()
                await _purge(head)
                await purge_audit(head)
            if head.may_have_unused_origins:
                head.may_have_unused_origins = False
                await delete_in_steps(head, UnusedOrigins())
                await head.database.shrink()
        except (StoreFailure, RolledBack, Refused):
            continue  # The engine reports a failing disk.


async def delete_in_steps(head: Head, deletion: Deletion) -> None:
    """A few rows in each commit, so that no other waits long. It works on a full disk."""
    while await deletions.has_rows(head.database, deletion):
        head.engine.check_writable(frees=True)
        head.engine.apply(
            DeleteRows(structs.replace(deletion, most=head.database.rows_at_a_time()))
        )
        await head.engine.settled()


async def _purge_replies(head: Head) -> None:
    before = replies_kept_since(head.state.access, head.state.now)
    # So that each sweep finds a minute's worth.
    if await deletions.has_rows(head.database, OldReplies(before - 60, MOST_REPLIES)):
        await delete_in_steps(head, OldReplies(before, MOST_REPLIES))


async def purge_audit(head: Head) -> None:
    await delete_in_steps(head, OldAudit(head.state.now - head.state.params.keep_audit))
    for kind in (AuditKind.OTHER, AuditKind.REFUSAL):
        await delete_in_steps(head, SurplusAudit(kind.value, MOST_AUDIT_ENTRIES))


async def _purge(head: Head) -> None:
    database, state = head.database, head.state
    before = state.now - state.params.keep_ended_jobs
    due = await reads.purgeable(database, before)
    for start in range(0, len(due), _AT_A_TIME):
        # One may have been requeued meanwhile, and staged outputs are kept until delivered.
        jobs = await reads.still_purgeable(database, before, due[start : start + _AT_A_TIME])
        await forget(head, [job for job in jobs if job not in head.part(FileStore).undelivered])
        await head.engine.settled()


async def forget(head: Head, jobs: list[int]) -> bool:
    """Remove those of these jobs that are done. Returns whether there was any.

    It does not wait for its last commit, so that a request's audit entry and reply join that one.
    """
    jobs = [job for job in jobs if job not in head.state.jobs.by_id and job not in head.purging]
    if not jobs:
        return False
    head.purging.update(jobs)
    try:
        await delete_in_steps(head, JobOutput(jobs))
        await delete_in_steps(head, JobDetails(jobs))
        await head.database.shrink()
        head.may_have_unused_origins = True
        records = await reads.sound_records(head.database, jobs)
        head.engine.check_writable(frees=True)
        head.engine.apply(ForgetJobs(jobs, records))
    except BaseException:
        head.purging.difference_update(jobs)
        raise
    head.spawn(_hide_until_committed, head, jobs)
    return True


async def _hide_until_committed(head: Head, jobs: list[int]) -> None:
    with suppress(RolledBack):
        await head.engine.settled()
    head.purging.difference_update(jobs)
