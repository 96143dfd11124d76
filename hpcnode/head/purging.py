"""Forgetting ended jobs once their time is up."""

import trio

from hpcnode.head.core import storage
from hpcnode.head.files.store import store_of
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.head_state import MOST_REPLIES, REPLY_MEMORY_SECONDS
from hpcnode.head.store import reads, writes
from hpcnode.head.store.database import StoreFailure
from hpcnode.model.errors import Refused

_AT_A_TIME = 200


async def purge_for_ever(head: Head) -> None:
    last = trio.current_time()
    while True:
        await trio.sleep(2)
        if head.engine.is_read_only:
            continue
        try:
            before = head.state.now - REPLY_MEMORY_SECONDS
            await writes.purge_replies(head.database, before, MOST_REPLIES)
            if trio.current_time() - last >= min(60.0, head.state.params.keep_ended_jobs / 2):
                last = trio.current_time()
                await _purge(head)
            if head.may_have_unused_origins:
                head.may_have_unused_origins = False
                await writes.purge_origins(head.database)
        except (StoreFailure, RolledBack, Refused):
            continue  # The engine reports a failing disk.


async def _purge(head: Head) -> None:
    database, state = head.database, head.state
    before = state.now - state.params.keep_ended_jobs
    due = await writes.purgeable(database, before)
    for start in range(0, len(due), _AT_A_TIME):
        # One may have been requeued meanwhile, and staged outputs are kept until delivered.
        jobs = await writes.still_purgeable(database, before, due[start : start + _AT_A_TIME])
        await forget(head, [job for job in jobs if job not in store_of(head).undelivered])


async def forget(head: Head, jobs: list[int]) -> bool:
    """Remove those of these jobs that are done. Returns whether there was any."""
    jobs = [job for job in jobs if job not in head.state.jobs.by_id and job not in head.purging]
    if not jobs:
        return False
    head.purging.update(jobs)
    try:
        await writes.purge(head.database, jobs)
        head.may_have_unused_origins = True
        records = await reads.sound_records(head.database, jobs)
        head.engine.check_writable(frees=True)
        storage.forget(head.state, jobs, records)
        await head.engine.settled()
    finally:
        head.purging.difference_update(jobs)
    return True
