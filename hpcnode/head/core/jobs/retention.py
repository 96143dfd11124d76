"""Keeping staged files, and deleting what is kept of ended jobs."""

from hpcnode.head.core import lifecycle, storage
from hpcnode.head.core.handlers import on
from hpcnode.head.events.storage import ChangeFiles, DeleteRows, ForgetJobs, OutputDeleted
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.file_quota import check_file_quota
from hpcnode.head.views.quotas import check_deletable


@on(ChangeFiles)
def change_files(state: HeadState, event: ChangeFiles) -> None:
    check_file_quota(state, event.owner, event.growth)
    state.changes.files += event.changes
    if event.growth:
        used = state.usage.file_bytes.get(event.owner, 0) + event.growth
        if used:
            state.usage.file_bytes.put(event.owner, used)
        else:
            state.usage.file_bytes.remove(event.owner)


@on(DeleteRows)
def delete_rows(state: HeadState, event: DeleteRows) -> None:
    state.changes.deletions.append(event.deletion)


@on(OutputDeleted)
def output_deleted(state: HeadState, event: OutputDeleted) -> None:
    job, record = event.job, event.job.record
    check_deletable(job, with_record=False)
    if job.id not in state.jobs.by_id:
        lifecycle.enter(state, job)
    storage.charge(state, record, output=-record.stored.output, ends=-record.stored.ends)
    record.output_note = f"Its output and files were deleted by {event.by}."
    state.touch(job)


@on(ForgetJobs)
def forget_jobs(state: HeadState, event: ForgetJobs) -> None:
    """They go in the commit that refunds them."""
    for record in event.records:
        storage.charge(state, record, records=-record.stored.records)
        storage.charge(state, record, output=-record.stored.output, ends=-record.stored.ends)
    state.changes.forgotten += event.jobs
