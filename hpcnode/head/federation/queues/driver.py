"""Playing the far site for a queuing system: look at its queue, and do what is due.

A round keeps nothing that the store, the queue and the folders do not show, so one that is cut
short by a crash is simply made again.
"""

import logging
import math
import os
import pwd
from collections.abc import Callable, Mapping
from itertools import islice
from typing import TypeVar

import trio

from hpcnode.head.federation.queues import results
from hpcnode.head.federation.queues.instance_folder import (
    InstanceFolder,
    ScriptResult,
    cores_of,
    task_script,
)
from hpcnode.head.federation.queues.profile import Profile, read_profile, run
from hpcnode.head.federation.queues.results import Row
from hpcnode.head.files import carrying
from hpcnode.head.forwarding import sending
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.entities import Job
from hpcnode.head.state.sites import ConnectedSite, ForwardedJob, QueueJob
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.views import sites
from hpcnode.model import staging
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.settings.sites import terms_for
from hpcnode.model.states import Cause
from hpcnode.model.text import printable, quoted
from hpcnode.model.views import Output
from hpcnode.protocol.requests import PeekOutput
from hpcnode.staging.folders import rights_of

log = logging.getLogger(__name__)
T = TypeVar("T")

_MOST_OF_A_JOB = 100  # in the other queue at once
_SUBMISSIONS = 3  # a refusal may be a controller that restarts
_PEEK_BYTES = 256 << 10


async def serve(head: Head) -> None:
    """Keep one driver for each such site, as the configuration comes and goes."""
    driven: set[str] = set()

    async def drive(site: str) -> None:
        try:
            await QueueDriver(head, site).run()
        finally:
            driven.discard(site)

    config = None
    while True:
        state = head.state
        if state.config is not config and not head.engine.fault:
            config, names = state.config, sites.site_names(state)
            for site in [s for s in names if sites.is_queue(state, s) and s not in driven]:
                driven.add(site)
                head.spawn(drive, site)
            for sent in [s for s in sites.forwarded_jobs(state).values() if s.site not in names]:
                message = f"Site {sent.site} is no longer configured. The job may have run there."
                sending.give_up(state, sent, message)
                head.engine.poke()
        await trio.sleep(1)


def _queue_jobs(head: Head) -> Mapping[str, QueueJob]:
    return head.state.sites.queue_jobs


async def _account(name: str) -> pwd.struct_passwd:
    try:
        account = await trio.to_thread.run_sync(pwd.getpwnam, name)
    except KeyError:
        raise Refused(f"The head's machine has no account {quoted(name)}.") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise Refused(f"Only a head that runs as root can submit as {name}.")
    return account


async def _as(account: pwd.struct_passwd, work: Callable[..., T], *values: object) -> T:
    def act() -> T:
        with rights_of((account.pw_uid, account.pw_gid)):
            return work(*values)

    return await trio.to_thread.run_sync(act, abandon_on_cancel=True)


async def peek(head: Head, job: Job, request: PeekOutput) -> list[Output]:
    seen, found = {entry[:4]: entry[4] for entry in request.seen}, []
    running = [
        b for b in _queue_jobs(head).values() if b.job == job.id and b.node and not b.is_done
    ]
    for queue_job in running[:64]:
        task, account = job.task(queue_job.task), await _account(queue_job.account)
        index, _ = staging.instance_at(task.spec, queue_job.position)
        if request.task not in (None, task.id) or request.index not in (None, index):
            continue
        attempt, place = (
            task.attempt_number(queue_job.position),
            InstanceFolder(queue_job.folder, queue_job.tag),
        )
        for name in ("stdout", "stderr"):
            at = max(0, seen.get((task.id, index, attempt, name), 0))
            data, _ = await _as(account, place.read, name, at, _PEEK_BYTES)
            if data:
                found.append(
                    Output(
                        task_id=task.id,
                        index=index,
                        attempt=attempt,
                        stream=name,
                        offset=at,
                        data=data,
                    )
                )
    return found


class QueueDriver:
    def __init__(self, head: Head, site: str) -> None:
        self._head, self._site = head, site
        self._profile = Profile()
        self._state = head.state

    async def run(self) -> None:
        head, site, config = self._head, self._site, None
        while sites.is_queue(head.state, site):
            self._state = head.state
            try:
                if config is not self._state.config:
                    path = terms_for(self._state.config, site).profile
                    self._profile = await trio.to_thread.run_sync(read_profile, path)
                    config, head.sites.kinds[site] = self._state.config, self._profile.name
                await self._round()
                head.sites.troubles.pop(site, None)
                head.faults.pop(f"site {site}", None)
            except RolledBack:
                pass
            except (HpcnodeError, OSError, StoreFailure) as error:
                head.sites.complain(site, str(error))
                head.state.sites.peers.pop(site, None)
            except Exception:
                log.exception(f"Driving site {site} met a fault.")
                head.faults[f"site {site}"] = f"Driving site {site} meets a fault. Report the log."
            head.engine.poke()
            await trio.sleep(self._profile.poll)
        head.state.sites.peers.pop(site, None)

    def _check(self) -> None:
        """After every `await`: records that were read before a roll-back must not be stored."""
        if self._head.engine.fault or self._head.state is not self._state:
            raise RolledBack

    async def _round(self) -> None:
        state, site, profile = self._state, self._site, self._profile
        submitted_up_to = self._submitted_up_to()
        rows = await run(profile, "jobs", None)
        nodes = await run(profile, "nodes", None)
        self._check()
        load = results.load_of(profile, profile.arch or os.uname().machine, rows, nodes)
        state.sites.peers[site] = ConnectedSite(0, True, load=load, load_covers=submitted_up_to)
        state.sites.must_route = True
        self._head.engine.poke()
        by_id, by_tag = {row["id"]: row for row in rows}, {row["tag"]: row for row in rows}
        of_job: dict[int, list[QueueJob]] = {}
        for queue_job in _queue_jobs(self._head).values():
            if queue_job.site == site and not queue_job.is_done:
                of_job.setdefault(queue_job.job, []).append(queue_job)
        for sent in [sent for sent in sites.forwarded_jobs(state).values() if sent.site == site]:
            queue_jobs = of_job.pop(sent.job, [])
            for queue_job in queue_jobs:
                await self._tend(
                    sent,
                    queue_job,
                    by_id.get(queue_job.id) if queue_job.id else by_tag.get(queue_job.tag),
                )
            await self._advance(
                sent, [queue_job for queue_job in queue_jobs if not queue_job.is_done]
            )
            self._head.engine.poke()
        for orphans in of_job.values():
            for queue_job in orphans:
                results.close(state, queue_job)
        await self._tidy()

    def _submitted_up_to(self) -> int:
        """The newest of our jobs that a look at the queue will show."""
        submitted = {
            queue_job.job for queue_job in _queue_jobs(self._head).values() if queue_job.id
        }
        sent = sites.forwarded_jobs(self._state).values()
        return max(
            (s.number for s in sent if s.site == self._site and s.job in submitted), default=0
        )

    async def _tend(self, sent: ForwardedJob, queue_job: QueueJob, row: Row | None) -> None:
        state, job = self._state, self._state.jobs.by_id[sent.job]
        account, place = (
            await _account(queue_job.account),
            InstanceFolder(queue_job.folder, queue_job.tag),
        )
        self._check()
        if row and not queue_job.id:
            queue_job.id = row["id"]
            state.sites.queue_jobs.put(queue_job.tag, queue_job)
        is_wanted = queue_job.position in job.task(queue_job.task).progress.pending
        is_recalled = sent.recalled and not sent.started
        if (is_recalled or not is_wanted) and await _as(account, place.withdraw):
            await self._cancel(queue_job, account)
            results.close(state, queue_job)
        elif row:
            if not is_wanted:
                await self._cancel(queue_job, account)
            if row["state"] not in self._profile.waiting and not queue_job.node:
                results.note_running(
                    self._head.state, sent, queue_job, printable(row.get("node", "")[:63])
                )
            elif not sent.started:
                note = f"There it is job {queue_job.id}: {row.get('reason') or row['state']}."
                job.record.note = printable(note[:200])
        elif queue_job.id or await _as(account, place.claim):
            await self._gather(sent, queue_job, account)
        else:
            await self._submit(sent, queue_job)
        self._check()

    async def _cancel(self, queue_job: QueueJob, account: pwd.struct_passwd) -> None:
        try:
            if queue_job.id:
                await run(self._profile, "cancel", account, id=queue_job.id)
        except Refused:
            pass  # It has just ended; or it is still listed, and is cancelled in the next round.
        self._check()

    async def _gather(
        self, sent: ForwardedJob, queue_job: QueueJob, account: pwd.struct_passwd
    ) -> None:
        head, job, said = self._head, self._state.jobs.by_id[sent.job], ""
        task, place = job.task(queue_job.task), InstanceFolder(queue_job.folder, queue_job.tag)
        never_ran = await _as(account, place.withdraw)
        now, limit = head.state.now + head.state.skew, head.state.params.output_limit
        outcome = await _as(account, place.outcome, now, limit)
        if outcome.exit_code != 0 and queue_job.id and self._profile.details:
            try:
                for row in await run(self._profile, "details", account, id=queue_job.id):
                    said = printable(row["state"][:40])
            except Refused:
                pass  # The queuing system has forgotten the job.
        problem, ids = "", (account.pw_uid, account.pw_gid)
        if staging.outputs_of(task.spec) and not never_ran:
            try:
                problem = await carrying.collect_outputs(
                    head, job, task, queue_job.position, place.work, ids
                )
            except OSError as error:
                problem = f"Its outputs cannot be read: {error.strerror}."
        self._check()
        cause, message = results.judge(self._profile, job, queue_job, outcome, said)
        if problem and cause is Cause.SUCCESS:
            cause, message = Cause.TRANSFER, problem
        results.record(head.state, sent, queue_job, outcome, cause, message)

    async def _advance(self, sent: ForwardedJob, queue_jobs: list[QueueJob]) -> None:
        state, job = self._head.state, self._state.jobs.by_id.get(sent.job)
        if job is None or sites.find_forwarded(state, self._site, sent.job) is not sent:
            return
        if job.open_instances and not queue_jobs:
            results.end_if_late(state, job)
        if sent.recalled and not sent.started:
            if not queue_jobs:
                job.record.note = ""
                sending.on_declined(state, sent, "")
            return
        if not queue_jobs and not job.open_instances:
            results.finish(state, sent)
            return
        fresh = self._next_queue_jobs(sent, job, queue_jobs)
        for queue_job in fresh:
            state.sites.queue_jobs.put(queue_job.tag, queue_job)
        if fresh:
            await self._head.engine.settled()
        for queue_job in fresh:
            if not queue_job.is_done:
                await self._submit(sent, queue_job)

    def _next_queue_jobs(
        self, sent: ForwardedJob, job: Job, queue_jobs: list[QueueJob]
    ) -> list[QueueJob]:
        state, terms = self._state, terms_for(self._state.config, self._site)
        there, fresh = (
            {(queue_job.task, queue_job.position) for queue_job in queue_jobs},
            list[QueueJob](),
        )
        span, left = job.record.spec.cores, results.seconds_left(state, job)
        room = span.high if span and span.high else math.inf
        room -= sum(cores_of(job.task(queue_job.task)) for queue_job in queue_jobs)
        offered = [task for offers in job.offers.values() for task in offers.tasks.values()]
        for task in offered if left is None or left > 0 else ():
            for position in islice(task.progress.pending, task.offered):
                if len(there) + len(fresh) >= _MOST_OF_A_JOB:
                    return fresh
                if (task.id, position) in there:
                    continue
                if room < cores_of(task) and (there or fresh):
                    return fresh
                room -= cores_of(task)
                tag = f"{state.site_name}-{job.id}.{task.id}.{position}-{os.urandom(4).hex()}"
                account = terms.account or job.record.owner
                queue_job = QueueJob(
                    tag, self._site, terms.folder, account, job.id, task.id, position
                )
                queue_job.limit = min(filter(None, (task.spec.runtime, left)), default=None)
                fresh.append(queue_job)
        return fresh

    async def _submit(self, sent: ForwardedJob, queue_job: QueueJob) -> None:
        self._check()
        head, job = self._head, self._state.jobs.by_id[sent.job]
        task, place = job.task(queue_job.task), InstanceFolder(queue_job.folder, queue_job.tag)
        try:
            account = await _account(queue_job.account)
        except Refused as refusal:
            self._check()
            self._refused(sent, queue_job, str(refusal))
            return
        script = task_script(
            job, task, queue_job.position, queue_job.account, queue_job.limit, self._profile.env
        )
        try:
            await _as(account, place.prepare, script, task.spec.script)
            if staging.stages(task.spec):
                await carrying.unpack_inputs(
                    head, job.record.owner, task.origin.value.files, task.spec,
                    *staging.instance_at(task.spec, queue_job.position), place.work,
                    (account.pw_uid, account.pw_gid),
                )  # fmt: skip
            rows = await run(
                self._profile,
                "submit",
                account,
                tag=queue_job.tag,
                folder=place.path,
                cores=cores_of(task),
                memory_mib=-(-task.spec.memory >> 20) if task.spec.memory else None,
                minutes=math.ceil(queue_job.limit / 60) + 1 if queue_job.limit else None,
                exclusive="" if job.record.spec.exclusive else None,
            )
            if not rows:
                raise Refused("Its submit command printed no id that submit_pattern finds.")
            self._check()
            queue_job.id = rows[0]["id"]
        except (Refused, OSError) as error:
            queue_job.refusals += 1
            said = (
                str(error) if isinstance(error, Refused) else f"{error.filename}: {error.strerror}."
            )
            is_final = queue_job.refusals >= _SUBMISSIONS and await _withdrawn(account, place)
            self._check()
            if is_final:
                self._refused(sent, queue_job, said)
        head.state.sites.queue_jobs.put(queue_job.tag, queue_job)

    def _refused(self, sent: ForwardedJob, queue_job: QueueJob, reason: str) -> None:
        state = self._head.state
        others = [
            b for b in _queue_jobs(self._head).values() if b.job == sent.job and not b.is_done
        ]
        if not sent.started and not any(b.id or b.refusals for b in others if b is not queue_job):
            for other in others:
                results.close(state, other)
            sending.on_declined(state, sent, reason)
        else:
            now = state.now + state.skew
            outcome = ScriptResult("", now, now, None, 0.0, 0, (None, None))
            results.record(state, sent, queue_job, outcome, Cause.START_FAILED, reason)

    async def _tidy(self) -> None:
        done = [b for b in _queue_jobs(self._head).values() if b.site == self._site and b.is_done]
        if done:
            await self._head.engine.settled()
        for queue_job in done:
            try:
                await _as(
                    await _account(queue_job.account),
                    InstanceFolder(queue_job.folder, queue_job.tag).remove,
                )
            except (Refused, OSError) as error:
                log.warning(f"The folder {queue_job.tag} at site {self._site} is left: {error}")
            self._check()
            self._state.sites.queue_jobs.remove(queue_job.tag)


async def _withdrawn(account: pwd.struct_passwd, place: InstanceFolder) -> bool:
    try:
        return await _as(account, place.withdraw)
    except (PermissionError, NotADirectoryError):
        return True  # The script runs with the same rights, so it cannot claim it either.
