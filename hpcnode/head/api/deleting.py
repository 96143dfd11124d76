"""The request that deletes what is kept of an ended job."""

import trio

from hpcnode.head.events.storage import OutputDeleted
from hpcnode.head.files import purging
from hpcnode.head.files.catalog import DiskFault
from hpcnode.head.files.store import FileStore
from hpcnode.head.runtime.registry import TryAgain, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.deletions import JobOutput
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.views import job_views, quotas
from hpcnode.model.errors import Refused
from hpcnode.model.views import JobView
from hpcnode.protocol import requests as r

_ENDING_SECONDS = 10.0


@handles(r.DeleteJob, Access.USER, writes=True, frees=True)
async def delete_job(head: Head, caller: Caller, request: r.DeleteJob) -> JobView:
    quotas.check_deletable(await head.own_job(caller, request.job), with_record=False)
    # What was just cancelled has yet to hand in its output.
    with trio.move_on_after(_ENDING_SECONDS):
        while (live := head.state.jobs.by_id.get(request.job)) and not live.is_done:
            await head.changed(request.job)
    await head.engine.settled()
    job = await head.job(request.job)
    quotas.check_deletable(job, with_record=request.with_record)
    kept = job.record.stored.all_output
    try:
        await head.part(FileStore).delete(job)
        if request.with_record:
            if not await purging.forget(head, [job.id]):
                raise TryAgain
            return job_views.job_view(head.state, job.record)
        await purging.delete_in_steps(head, JobOutput([job.id]))
        await head.database.shrink()
    except (StoreFailure, DiskFault) as error:
        raise Refused(
            f"Job {job.id} could not be deleted in full: {error}",
            "An administrator should make some room on the head's disk. Then try again.",
        ) from None
    job = await head.job(job.id)
    if job.record.stored.all_output > kept or not job.record.state.has_ended:
        raise TryAgain
    head.engine.check_writable(frees=True)
    head.engine.apply(OutputDeleted(job, caller.name))
    return job_views.job_view(head.state, job.record)
