"""Playing the far site for a queuing system: look at its queue, and do what is due.

A round keeps nothing that the store, the queue and the folders do not show, so one that is cut
short by a crash is simply made again.
"""

import logging
import math
import os
import pwd
from collections.abc import Callable
from itertools import islice
from typing import TypeVar

import trio

from hpcnode.head.federation.queues import results
from hpcnode.head.federation.queues.profile import Profile, read_profile, run
from hpcnode.head.federation.queues.results import Batch, Row
from hpcnode.head.federation.queues.workplace import Outcome, Workplace, cores_of, task_script
from hpcnode.head.files import carrying
from hpcnode.head.forwarding import destinations, sending
from hpcnode.head.forwarding.terms import terms_for
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.entities import Job
from hpcnode.head.state.sites import Peer, Sent
from hpcnode.head.store.database import StoreFailure
from hpcnode.model import staging
from hpcnode.model.errors import HpcnodeError, Refused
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
            await Driver(head, site).run()
        finally:
            driven.discard(site)

    config = None
    while True:
        state = head.state
        if state.config is not config and not head.engine.fault:
            config, sites = state.config, destinations.site_names(state)
            for site in [s for s in sites if destinations.is_queue(state, s) and s not in driven]:
                driven.add(site)
                head.spawn(drive, site)
            for sent in [s for s in sending.all_sent(state).values() if s.site not in sites]:
                message = f"Site {sent.site} is no longer configured. The job may have run there."
                sending.give_up(state, sent, message)
                head.engine.poke()
        await trio.sleep(1)


def _batches(head: Head) -> dict[str, Batch]:
    return head.state.table("batches", Batch)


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
    running = [b for b in _batches(head).values() if b.job == job.id and b.node and not b.is_done]
    for batch in running[:64]:
        task, account = job.task(batch.task), await _account(batch.account)
        index, _ = staging.instance_at(task.spec, batch.position)
        if request.task not in (None, task.id) or request.index not in (None, index):
            continue
        attempt, place = task.attempt_number(batch.position), Workplace(batch.folder, batch.tag)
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


class Driver:
    def __init__(self, head: Head, site: str) -> None:
        self._head, self._site = head, site
        self._profile = Profile()
        self._state = head.state

    async def run(self) -> None:
        head, site, config = self._head, self._site, None
        while destinations.is_queue(head.state, site):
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
        state.sites.peers[site] = Peer(0, True, load=load, load_covers=submitted_up_to)
        state.sites.must_route = True
        self._head.engine.poke()
        by_id, by_tag = {row["id"]: row for row in rows}, {row["tag"]: row for row in rows}
        of_job: dict[int, list[Batch]] = {}
        for batch in _batches(self._head).values():
            if batch.site == site and not batch.is_done:
                of_job.setdefault(batch.job, []).append(batch)
        for sent in [sent for sent in sending.all_sent(state).values() if sent.site == site]:
            batches = of_job.pop(sent.job, [])
            for batch in batches:
                await self._tend(
                    sent, batch, by_id.get(batch.id) if batch.id else by_tag.get(batch.tag)
                )
            await self._advance(sent, [batch for batch in batches if not batch.is_done])
            self._head.engine.poke()
        for orphans in of_job.values():
            for batch in orphans:
                results.close(state, batch)
        await self._tidy()

    def _submitted_up_to(self) -> int:
        """The newest of our jobs that a look at the queue will show."""
        submitted = {batch.job for batch in _batches(self._head).values() if batch.id}
        sent = sending.all_sent(self._state).values()
        return max(
            (s.number for s in sent if s.site == self._site and s.job in submitted), default=0
        )

    async def _tend(self, sent: Sent, batch: Batch, row: Row | None) -> None:
        state, job = self._state, self._state.jobs.by_id[sent.job]
        account, place = await _account(batch.account), Workplace(batch.folder, batch.tag)
        self._check()
        if row and not batch.id:
            batch.id = row["id"]
            state.put("batches", batch.tag, batch)
        is_wanted = batch.position in job.task(batch.task).progress.pending
        is_recalled = sent.recalled and not sent.started
        if (is_recalled or not is_wanted) and await _as(account, place.withdraw):
            await self._cancel(batch, account)
            results.close(state, batch)
        elif row:
            if not is_wanted:
                await self._cancel(batch, account)
            if row["state"] not in self._profile.waiting and not batch.node:
                results.note_running(
                    self._head.state, sent, batch, printable(row.get("node", "")[:63])
                )
            elif not sent.started:
                note = f"There it is job {batch.id}: {row.get('reason') or row['state']}."
                job.record.note = printable(note[:200])
        elif batch.id or await _as(account, place.claim):
            await self._gather(sent, batch, account)
        else:
            await self._submit(sent, batch)
        self._check()

    async def _cancel(self, batch: Batch, account: pwd.struct_passwd) -> None:
        try:
            if batch.id:
                await run(self._profile, "cancel", account, id=batch.id)
        except Refused:
            pass  # It has just ended; or it is still listed, and is cancelled in the next round.
        self._check()

    async def _gather(self, sent: Sent, batch: Batch, account: pwd.struct_passwd) -> None:
        head, job, said = self._head, self._state.jobs.by_id[sent.job], ""
        task, place = job.task(batch.task), Workplace(batch.folder, batch.tag)
        never_ran = await _as(account, place.withdraw)
        now, limit = head.state.now + head.state.skew, head.state.params.output_limit
        outcome = await _as(account, place.outcome, now, limit)
        if outcome.exit_code != 0 and batch.id and self._profile.details:
            try:
                for row in await run(self._profile, "details", account, id=batch.id):
                    said = printable(row["state"][:40])
            except Refused:
                pass  # The queuing system has forgotten the job.
        problem, ids = "", (account.pw_uid, account.pw_gid)
        if staging.outputs_of(task.spec) and not never_ran:
            try:
                problem = await carrying.collect_outputs(
                    head, job, task, batch.position, place.work, ids
                )
            except OSError as error:
                problem = f"Its outputs cannot be read: {error.strerror}."
        self._check()
        cause, message = results.judge(self._profile, job, batch, outcome, said)
        if problem and cause is Cause.SUCCESS:
            cause, message = Cause.TRANSFER, problem
        results.record(head.state, sent, batch, outcome, cause, message)

    async def _advance(self, sent: Sent, batches: list[Batch]) -> None:
        state, job = self._head.state, self._state.jobs.by_id.get(sent.job)
        if job is None or sending.find(state, self._site, sent.job) is not sent:
            return
        if job.open_instances and not batches:
            results.end_if_late(state, job)
        if sent.recalled and not sent.started:
            if not batches:
                job.record.note = ""
                sending.on_declined(state, sent, "")
            return
        if not batches and not job.open_instances:
            results.finish(state, sent)
            return
        fresh = self._next_batches(sent, job, batches)
        for batch in fresh:
            state.put("batches", batch.tag, batch)
        if fresh:
            await self._head.engine.settled()
        for batch in fresh:
            if not batch.is_done:
                await self._submit(sent, batch)

    def _next_batches(self, sent: Sent, job: Job, batches: list[Batch]) -> list[Batch]:
        state, terms = self._state, terms_for(self._state.config, self._site)
        there, fresh = {(batch.task, batch.position) for batch in batches}, list[Batch]()
        span, left = job.record.spec.cores, results.seconds_left(state, job)
        room = span.high if span and span.high else math.inf
        room -= sum(cores_of(job.task(batch.task)) for batch in batches)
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
                batch = Batch(tag, self._site, terms.folder, account, job.id, task.id, position)
                batch.limit = min(filter(None, (task.spec.runtime, left)), default=None)
                fresh.append(batch)
        return fresh

    async def _submit(self, sent: Sent, batch: Batch) -> None:
        self._check()
        head, job = self._head, self._state.jobs.by_id[sent.job]
        task, place = job.task(batch.task), Workplace(batch.folder, batch.tag)
        try:
            account = await _account(batch.account)
        except Refused as refusal:
            self._check()
            self._refused(sent, batch, str(refusal))
            return
        script = task_script(
            job, task, batch.position, batch.account, batch.limit, self._profile.env
        )
        try:
            await _as(account, place.prepare, script, task.spec.script)
            if staging.stages(task.spec):
                await carrying.unpack_inputs(
                    head, job.record.owner, task.origin.value.files, task.spec,
                    *staging.instance_at(task.spec, batch.position), place.work,
                    (account.pw_uid, account.pw_gid),
                )  # fmt: skip
            rows = await run(
                self._profile,
                "submit",
                account,
                tag=batch.tag,
                folder=place.path,
                cores=cores_of(task),
                memory_mib=-(-task.spec.memory >> 20) if task.spec.memory else None,
                minutes=math.ceil(batch.limit / 60) + 1 if batch.limit else None,
                exclusive="" if job.record.spec.exclusive else None,
            )
            if not rows:
                raise Refused("Its submit command printed no id that submit_pattern finds.")
            self._check()
            batch.id = rows[0]["id"]
        except (Refused, OSError) as error:
            batch.refusals += 1
            said = (
                str(error) if isinstance(error, Refused) else f"{error.filename}: {error.strerror}."
            )
            is_final = batch.refusals >= _SUBMISSIONS and await _withdrawn(account, place)
            self._check()
            if is_final:
                self._refused(sent, batch, said)
        head.state.put("batches", batch.tag, batch)

    def _refused(self, sent: Sent, batch: Batch, reason: str) -> None:
        state = self._head.state
        others = [b for b in _batches(self._head).values() if b.job == sent.job and not b.is_done]
        if not sent.started and not any(b.id or b.refusals for b in others if b is not batch):
            for other in others:
                results.close(state, other)
            sending.on_declined(state, sent, reason)
        else:
            now = state.now + state.skew
            outcome = Outcome("", now, now, None, 0.0, 0, (None, None))
            results.record(state, sent, batch, outcome, Cause.START_FAILED, reason)

    async def _tidy(self) -> None:
        done = [b for b in _batches(self._head).values() if b.site == self._site and b.is_done]
        if done:
            await self._head.engine.settled()
        for batch in done:
            try:
                await _as(await _account(batch.account), Workplace(batch.folder, batch.tag).remove)
            except (Refused, OSError) as error:
                log.warning(f"The folder {batch.tag} at site {self._site} is left: {error}")
            self._check()
            self._state.put("batches", batch.tag, None)


async def _withdrawn(account: pwd.struct_passwd, place: Workplace) -> bool:
    try:
        return await _as(account, place.withdraw)
    except (PermissionError, NotADirectoryError):
        return True  # The script runs with the same rights, so it cannot claim it either.
