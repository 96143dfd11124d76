"""What the instances that run at a queuing system have written so far."""

from hpcnode.head.federation.queues.accounts import find_account, run_as
from hpcnode.head.federation.queues.instance_folder import InstanceFolder
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.execution import staging
from hpcnode.model.views import Output
from hpcnode.protocol.requests import PeekOutput

_MOST_INSTANCES = 64
_PEEK_BYTES = 256 << 10


async def peek(state: HeadState, job: JobEntry, request: PeekOutput) -> list[Output]:
    offsets = {entry[:4]: entry[4] for entry in request.seen}
    running = [
        queue_job
        for queue_job in state.sites.queue_jobs.values()
        if queue_job.job == job.id and queue_job.node and not queue_job.is_done
    ]
    found = []
    for queue_job in running[:_MOST_INSTANCES]:
        task = job.task(queue_job.task)
        index, _ = staging.instance_at(task.spec, queue_job.position)
        if request.task not in (None, task.id) or request.index not in (None, index):
            continue
        account = await find_account(queue_job.account)
        folder = InstanceFolder(queue_job.folder, queue_job.tag)
        attempt = task.attempt_number(queue_job.position)
        for stream in ("stdout", "stderr"):
            offset = max(0, offsets.get((task.id, index, attempt, stream), 0))
            data, _ = await run_as(account, folder.read, stream, offset, _PEEK_BYTES)
            if data:
                piece = Output(
                    task_id=task.id,
                    index=index,
                    attempt=attempt,
                    stream=stream,
                    offset=offset,
                    data=data,
                )
                found.append(piece)
    return found
