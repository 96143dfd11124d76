"""One round at a queuing system: look at its queue, and do what is due.

A round keeps nothing that the store, the queue and the folders do not show, so one that is cut
short by a crash is simply made again.
"""

import logging
import math
import os
from contextlib import suppress
from pwd import struct_passwd
from typing import TypeVar

from hpcnode.head.events import Event
from hpcnode.head.events import queue_jobs as events
from hpcnode.head.federation.queues import results
from hpcnode.head.federation.queues.accounts import find_account, run_as
from hpcnode.head.federation.queues.instance_folder import InstanceFolder, task_script
from hpcnode.head.federation.queues.profile import Profile, run
from hpcnode.head.federation.queues.results import Row
from hpcnode.head.files import transfers
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.parts.sites import ForwardedJob, QueueJob
from hpcnode.head.views.federation import sites
from hpcnode.model import limits
from hpcnode.model.errors import Refused
from hpcnode.model.execution import staging
from hpcnode.model.states import Cause
from hpcnode.model.text import printable

log = logging.getLogger(__name__)
R = TypeVar("R")

_SUBMISSIONS = 3  # a refusal may be a controller that restarts


class PollRound:
    def __init__(self, head: Head, site: str, profile: Profile) -> None:
        self._head, self._site, self._profile = head, site, profile
        self._state = head.state

    def _check_current(self) -> None:
        """Nothing may be done on the strength of records from before a roll-back."""
        if self._head.engine.fault or self._head.state is not self._state:
            raise RolledBack

    def _apply(self, event: Event[R]) -> R:
        self._check_current()
        return self._head.engine.apply(event)

    def _queue_jobs(self) -> list[QueueJob]:
        return [each for each in self._state.sites.queue_jobs.values() if each.site == self._site]

    def _forwarded_jobs(self) -> list[ForwardedJob]:
        return [each for each in self._state.sites.forwarded.values() if each.site == self._site]

    async def run(self) -> None:
        rows = await self._poll()
        by_id = {row["id"]: row for row in rows}
        by_tag = {row["tag"]: row for row in rows}
        open_by_job: dict[int, list[QueueJob]] = {}
        for queue_job in self._queue_jobs():
            if not queue_job.is_done:
                open_by_job.setdefault(queue_job.job, []).append(queue_job)
        for sent in self._forwarded_jobs():
            job = self._state.jobs.by_id.get(sent.job)
            if job is None:
                continue  # It was given up during this round.
            queue_jobs = open_by_job.pop(sent.job, [])
            for queue_job in queue_jobs:
                row = by_id.get(queue_job.id) if queue_job.id else by_tag.get(queue_job.tag)
                if not queue_job.is_done:
                    await self._review(sent, job, queue_job, row)
            await self._submit_more(job, queue_jobs)
        for orphans in open_by_job.values():
            for queue_job in orphans:
                self._apply(events.QueueJobWithdrawn(queue_job.tag))
        await self._remove_folders()

    async def _poll(self) -> list[Row]:
        """Tell the core the site's load. Returns the jobs in its queue."""
        submitted = {queue_job.job for queue_job in self._queue_jobs() if queue_job.id}
        numbers = [sent.number for sent in self._forwarded_jobs() if sent.job in submitted]
        jobs = await run(self._profile, "jobs", None)
        nodes = await run(self._profile, "nodes", None)
        load = results.load_of(self._profile, self._profile.arch or os.uname().machine, jobs, nodes)
        self._apply(events.QueuePolled(self._site, load, load_covers=max(numbers, default=0)))
        self._head.engine.poke()
        return jobs

    async def _review(
        self, sent: ForwardedJob, job: JobEntry, queue_job: QueueJob, row: Row | None
    ) -> None:
        """`row` is what the queue shows of it, if anything."""
        account, folder = await find_account(queue_job.account), _folder_of(queue_job)
        self._check_current()
        if row and not queue_job.id:
            self._apply(events.QueueJobSubmitted(queue_job.tag, row["id"]))
        is_wanted = queue_job.position in job.task(queue_job.task).progress.pending
        is_recalled = sent.recalled and not sent.started
        if (is_recalled or not is_wanted) and await run_as(account, folder.withdraw):
            await self._cancel(queue_job, account)
            self._apply(events.QueueJobWithdrawn(queue_job.tag))
        elif row:
            if not is_wanted:
                await self._cancel(queue_job, account)
            if row["state"] in self._profile.waiting:
                reason = row.get("reason") or row["state"]
                self._apply(events.QueueJobWaiting(queue_job.tag, reason))
            elif not queue_job.node:
                node = printable(row.get("node", "")[:63])
                self._apply(events.QueueJobStarted(queue_job.tag, node))
        elif queue_job.id or await run_as(account, folder.claim):
            await self._collect(job, queue_job, account)
        else:
            await self._submit(job, queue_job)

    async def _cancel(self, queue_job: QueueJob, account: struct_passwd) -> None:
        if queue_job.id:
            # It may have just ended. If it is still listed, the next round cancels it again.
            with suppress(Refused):
                await run(self._profile, "cancel", account, id=queue_job.id)

    async def _collect(self, job: JobEntry, queue_job: QueueJob, account: struct_passwd) -> None:
        """It has left the queue: read how it ended, and store its outputs."""
        head, task, folder = self._head, job.task(queue_job.task), _folder_of(queue_job)
        never_ran = await run_as(account, folder.withdraw)
        now = head.state.now + head.state.skew
        result = await run_as(account, folder.result, now, head.state.params.output_limit)
        last_state = "" if result.exit_code == 0 else await self._last_state(queue_job, account)
        problem, ids = "", (account.pw_uid, account.pw_gid)
        if staging.outputs_of(task.spec) and not never_ran:
            try:
                problem = await transfers.collect_outputs(
                    head, job, task, queue_job.position, folder.work, ids
                )
            except OSError as error:
                problem = f"Its outputs cannot be read: {error.strerror}."
        cause, message = results.judge(self._profile, job, queue_job, result, last_state)
        if problem and cause is Cause.SUCCESS:
            cause, message = Cause.TRANSFER, problem
        self._apply(events.QueueJobEnded(queue_job.tag, result, cause, message))

    async def _last_state(self, queue_job: QueueJob, account: struct_passwd) -> str:
        """The queuing system's word for how its job ended, unless it has forgotten the job."""
        rows = []
        if queue_job.id and self._profile.details:
            with suppress(Refused):
                rows = await run(self._profile, "details", account, id=queue_job.id)
        return printable(rows[-1]["state"][:40]) if rows else ""

    async def _submit_more(self, job: JobEntry, reviewed: list[QueueJob]) -> None:
        tags = tuple(queue_job.tag for queue_job in reviewed)
        fresh = self._apply(events.QueueJobsReviewed(self._site, job.id, tags, os.urandom(4).hex()))
        if fresh:
            # A job in the queue must be on our disk, or a crash would leave it unknown.
            await self._head.engine.settled()
        for queue_job in fresh:
            if not queue_job.is_done:
                await self._submit(job, queue_job)

    async def _submit(self, job: JobEntry, queue_job: QueueJob) -> None:
        self._check_current()
        try:
            account = await find_account(queue_job.account)
        except Refused as refusal:
            self._apply(events.QueueJobRefused(queue_job.tag, str(refusal), is_final=True))
            return
        try:
            await self._prepare_folder(job, queue_job, account)
            queue_id = await self._run_submit(job, queue_job, account)
        except Refused as refusal:
            reason = str(refusal)
        except OSError as error:
            reason = f"{error.filename}: {error.strerror}."
        else:
            self._apply(events.QueueJobSubmitted(queue_job.tag, queue_id))
            return
        is_final = queue_job.refusals + 1 >= _SUBMISSIONS and await _withdraw(queue_job, account)
        self._apply(events.QueueJobRefused(queue_job.tag, reason, is_final))

    async def _prepare_folder(
        self, job: JobEntry, queue_job: QueueJob, account: struct_passwd
    ) -> None:
        task, folder = job.task(queue_job.task), _folder_of(queue_job)
        script = task_script(
            job, task, queue_job.position, queue_job.account, queue_job.limit, self._profile.env
        )
        await run_as(account, folder.prepare, script, task.spec.script)
        if staging.stages(task.spec):
            index, item = staging.instance_at(task.spec, queue_job.position)
            files, ids = task.origin.value.files, (account.pw_uid, account.pw_gid)
            await transfers.unpack_inputs(
                self._head, job.record.owner, files, task.spec, index, item, folder.work, ids
            )

    async def _run_submit(self, job: JobEntry, queue_job: QueueJob, account: struct_passwd) -> str:
        """Returns the id that the queuing system gave it."""
        task = job.task(queue_job.task)
        rows = await run(
            self._profile,
            "submit",
            account,
            tag=queue_job.tag,
            folder=_folder_of(queue_job).path,
            cores=sites.queue_cores(task),
            memory_mib=math.ceil(task.spec.memory / limits.MIB) if task.spec.memory else None,
            minutes=math.ceil(queue_job.limit / 60) + 1 if queue_job.limit else None,
            exclusive="" if job.record.spec.exclusive else None,
        )
        if not rows:
            raise Refused("Its submit command printed no id that submit_pattern finds.")
        return rows[0]["id"]

    async def _remove_folders(self) -> None:
        done = [queue_job for queue_job in self._queue_jobs() if queue_job.is_done]
        if done:
            # Until their ends are on disk, the folders are the only record of them.
            await self._head.engine.settled()
        for queue_job in done:
            self._check_current()
            try:
                await run_as(await find_account(queue_job.account), _folder_of(queue_job).remove)
            except (Refused, OSError) as error:
                log.warning(f"The folder {queue_job.tag} at site {self._site} is left: {error}")
            self._apply(events.QueueFolderRemoved(queue_job.tag))


def _folder_of(queue_job: QueueJob) -> InstanceFolder:
    return InstanceFolder(queue_job.folder, queue_job.tag)


async def _withdraw(queue_job: QueueJob, account: struct_passwd) -> bool:
    try:
        return await run_as(account, _folder_of(queue_job).withdraw)
    except (PermissionError, NotADirectoryError):
        return True  # The script runs with the same rights, so it cannot claim it either.
