"""Forgetting ended jobs once their time is up."""

import trio

from hpcnode.head.core.state import REPLY_MEMORY_SECONDS
from hpcnode.head.files.store import store_of
from hpcnode.head.service import Head
from hpcnode.head.store import writes
from hpcnode.head.store.database import StoreFailure

_AT_A_TIME = 200


async def purge_for_ever(head: Head) -> None:
    last = trio.current_time()
    while True:
        await trio.sleep(2)
        if trio.current_time() - last >= min(60.0, head.state.params.keep_ended_jobs / 2):
            last = trio.current_time()
            try:
                await _purge(head)
            except StoreFailure:
                continue  # The engine reports a failing disk.


async def _purge(head: Head) -> None:
    database, state = head.database, head.state
    await writes.purge_replies(database, state.now - REPLY_MEMORY_SECONDS)
    before, has_purged = state.now - state.params.keep_ended_jobs, False
    head.purging.clear()
    due = await writes.purgeable(database, before)
    for start in range(0, len(due), _AT_A_TIME):
        # One may have been requeued meanwhile, and staged outputs are kept until delivered.
        jobs = [
            job
            for job in await writes.still_purgeable(
                database, before, due[start : start + _AT_A_TIME]
            )
            if job not in head.state.jobs and job not in store_of(head).undelivered
        ]
        if jobs:
            head.purging.update(jobs)
            await writes.purge(database, jobs)
            has_purged = True
    if has_purged:
        await writes.purge_origins(database)
