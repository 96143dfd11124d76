"""Requests that start processes inside a running attempt. The head only joins the two ends."""

from contextlib import suppress
from math import ceil

import trio

from hpcnode.head.api.queries import bounded_wait, position_of
from hpcnode.head.events.jobs import CancelJob
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.node_links import NodeSilent
from hpcnode.head.runtime.registry import Then, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.entities import JobEntry, LeasePool
from hpcnode.head.state.records import LeaseRecord
from hpcnode.head.views import job_views, selection, templates
from hpcnode.model import limits
from hpcnode.model.checks.templates import check_step, check_step_container
from hpcnode.model.checks.validation import check_task
from hpcnode.model.errors import HpcnodeError, NotFound, NotPermitted, Refused, Unreachable
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import Cause
from hpcnode.model.text import quoted
from hpcnode.protocol import requests as r
from hpcnode.protocol import steps
from hpcnode.protocol.connections.link import LINK_ERRORS, Link, relay
from hpcnode.protocol.node import Member


def _members(pool: LeasePool, lease: LeaseRecord) -> list[Member]:
    return list(lease.members) or [Member(pool.record.node, "", pool.record.share.cores, lease.id)]


@handles(steps.FindAttempt, Access.USER)
async def find_attempt(
    head: Head, caller: Caller, request: steps.FindAttempt
) -> steps.AttemptAddress | None:
    job = await head.job(request.job)
    if not (caller.admin or caller.owns(job.record)):
        raise NotPermitted(
            f"Job {job.id} belongs to {job.record.owner}.", "Only its owner may enter it."
        )
    if job.record.state.has_ended:
        raise Refused(f"Job {job.id} has ended.")
    task = None if request.task is None else selection.find_task(job, request.task)
    if task and task.has_ended:
        raise Refused(f"Task {job.id}.{task.id} has ended.")
    if request.index is not None and not task and len(job.tasks) == 1:
        task = job.tasks[0]
    only = position_of(job, task, request.index) if task and request.index is not None else None
    found = [
        (pool, lease, position)
        for pool, lease, position in _running(job, only)
        if (lease.task == task.id if task else job.task(lease.task).is_basic)
    ]
    if len(found) > 1:
        _, lease, position = found[0]
        sweep = job.task(lease.task).spec.instances
        one = f"{job.id}.{lease.task}" + (f".{sweep.index_at(position)}" if sweep else "")
        raise Refused(
            f"Job {job.id} has {len(found):,} instances running.", f"Name one, such as {one}."
        )
    if not found and task and only is not None and only not in task.progress.pending:
        raise Refused(f"Instance {job.id}.{task.id}.{request.index} has ended.")
    return _address(job, *found[0]) if found else None


@handles(steps.WatchTasks, Access.USER)
async def watch_tasks(head: Head, caller: Caller, request: steps.WatchTasks) -> steps.OpenTasks:
    deadline = trio.current_time() + bounded_wait(request.seconds)
    while True:
        job = await head.own_job(caller, request.job)
        known = min(max(request.count, 0), len(job.tasks))
        count = min(len(job.tasks), known + limits.WORKERS)
        numbers = [*(n for n in request.leases if 0 < n <= known), *range(known + 1, count + 1)]
        attempts: dict[int, steps.AttemptAddress | None] = {
            number: None for number in numbers if not job.task(number).has_ended
        }
        for pool in job.lease_pools():
            for lease, positions in pool.running():
                if lease.task in attempts and not lease.companion:
                    attempts[lease.task] = _address(job, pool, lease, positions.first())
        view = job_views.job_view(head.state, job.record, with_reason=False)
        news = steps.OpenTasks(view, count, attempts)
        has_changed = (count, news.leases) != (request.count, request.leases)
        if has_changed or view.state.has_ended or trio.current_time() >= deadline:
            return news
        with trio.move_on_at(deadline):
            await head.changed(job.id)


def _address(
    job: JobEntry, pool: LeasePool, lease: LeaseRecord, position: int
) -> steps.AttemptAddress:
    members = _members(pool, lease)
    own = {member.lease for member in members}
    pools = [other for other, each in job.leases() if each.id in own] if lease.members else [pool]
    gpus = {each.record.node: ceil(each.record.share.gpu_amount) for each in pools}
    return steps.AttemptAddress(
        job.id,
        lease.id,
        position,
        [(member.node, member.cores) for member in members],
        {node: count for node, count in gpus.items() if count},
    )


def _running(job: JobEntry, only: int | None) -> list[tuple[LeasePool, LeaseRecord, int]]:
    """An instance that is named may have started on its node before the head has heard of it."""
    if only is not None:
        leased = job.leases()
        return [(p, x, only) for p, x in leased if only in x.positions and not x.companion]
    return [
        (pool, lease, position)
        for pool in job.lease_pools()
        for lease, positions in pool.running()
        if not lease.companion
        for position in positions
    ]


def _locate(job: JobEntry, request: steps.OpenStep) -> tuple[Member, list[Member]]:
    for pool, lease in job.leases():
        if lease.id == request.lease and request.position in lease.positions:
            members = _members(pool, lease)
            named = [member for member in members if member.node == request.node]
            named += [member for member in members if member.address == request.node]
            if not named:
                raise NotFound(
                    f"{quoted(request.node)} is not one of the task's nodes.",
                    f"They are: {', '.join(member.node for member in members[:20])}.",
                )
            return named[0], members
    raise Refused(f"That attempt of job {job.id} has ended.")


def _check_from_outside(head: Head, job: JobEntry, argv: list[str]) -> None:
    """The job's own programs may start what they need, as `mpiexec` does. Its owner may not."""
    spec = job.record.spec
    if spec.app:
        raise NotPermitted(f"Job {job.id} may run only its application.")
    if templates.lookup(head.state, spec.template):
        check_step(templates.in_force(head.state, spec.template), argv)


def _as_allowed(job: JobEntry, spec: steps.StepSpec) -> steps.StepSpec:
    """Whoever claims an application's command gives it a display, and can change nothing else."""
    is_server = spec.world and spec.world.rank is None
    if not job.record.spec.app or spec.argv or spec.tunnel or is_server:
        return spec
    return steps.StepSpec(name=spec.name, patience=spec.patience, x11_cookie=spec.x11_cookie)


def _checked(
    head: Head, job: JobEntry, request: steps.OpenStep, is_from_outside: bool
) -> list[steps.StepSpec]:
    specs = [request.spec, *request.others]
    if request.others and any(
        not s.name or s.tunnel or s.x11_cookie or s.owner_only for s in specs
    ):
        raise Refused("Only plain steps with names can share a connection.")
    if is_from_outside:
        for argv in dict.fromkeys(tuple(spec.argv) for spec in specs if spec.argv):
            _check_from_outside(head, job, list(argv))
    for container in filter(None, (spec.container for spec in specs)):
        task = next(job.task(lease.task) for _, lease in job.leases() if lease.id == request.lease)
        _check_container(head, job, task.spec, container)
    return [_as_allowed(job, spec) for spec in specs]


def _check_container(
    head: Head, job: JobEntry, task: TaskSpec, container: steps.StepContainer
) -> None:
    if task.container or job.record.spec.app:
        raise Refused("This task's steps can have no container of their own.", "Leave it out.")
    wanted = TaskSpec(container=container.image, mount=container.mounts or None)
    check_task(wanted, needs_command=False)
    if templates.lookup(head.state, job.record.spec.template):
        check_step_container(templates.in_force(head.state, job.record.spec.template), wanted)


@handles(steps.OpenStep, Access.USER)
async def open_step(head: Head, caller: Caller, request: steps.OpenStep) -> Then:
    job = await head.job(request.job)
    # Not for other administrators: it would let them run any program as the owner.
    is_for_root = not (request.spec.owner_only or request.spec.tunnel)
    if not (caller.owns(job.record) or (caller.name == "root" and is_for_root)):
        deed = "reach into" if request.spec.tunnel else "start processes in"
        raise NotPermitted(f"Only {job.record.owner} may {deed} job {job.id}.")
    member, members = _locate(job, request)
    through = caller.certificate.name if caller.certificate else None
    is_from_outside = all(member.node != through for member in members)
    spec, *others = _checked(head, job, request, is_from_outside)
    await head.engine.settled()  # so that the node has been sent the lease
    sender, receiver = trio.open_memory_channel[Link | HpcnodeError](1)
    is_over = trio.Event()

    async def hold_channel() -> None:
        try:
            async with head.nodes.channel(member.node) as meeting:
                start = steps.StartStep(member.lease, request.position, spec, meeting.key, others)
                await head.nodes.ask(member.node, start, 30.0)
                sender.send_nowait(await meeting.link())
                with trio.move_on_after(60):
                    await is_in_use.wait()
                if is_in_use.is_set():
                    await is_over.wait()
        except NodeSilent as silence:
            sender.send_nowait(Unreachable(silence.cause))
        except HpcnodeError as refusal:
            sender.send_nowait(refusal)

    async def join_ends(client: Link) -> None:
        is_in_use.set()
        try:
            assert isinstance(node, Link)
            await relay(client, node)
        finally:
            is_over.set()

    is_in_use = trio.Event()
    head.spawn(hold_channel)
    node = await receiver.receive()
    if isinstance(node, HpcnodeError):
        raise node
    return Then(use=join_ends)


@handles(steps.Tether, Access.USER)
async def tether(head: Head, caller: Caller, request: steps.Tether) -> Then:
    await head.own_job(caller, request.job)

    async def cancel_on_close(link: Link) -> None:
        try:
            while await link.receive_bytes():
                pass
        except LINK_ERRORS:
            pass
        while True:
            if not head.engine.fault:
                job = head.state.jobs.by_id.get(request.job)
                if job and not (job.record.state.has_ended or job.record.ending):
                    cancel = r.Cancel(r.Instances(job.id), "Its client went away.")
                    with suppress(Refused):
                        head.engine.apply(CancelJob(caller, cancel))
                with suppress(RolledBack):
                    return await head.engine.settled()
            await trio.sleep(1)  # Nobody else will ask again once the head can write.

    return Then(use=cancel_on_close)


@handles(steps.ConsultMembers, Access.NODE)
async def consult_members(
    head: Head, caller: Caller, request: steps.ConsultMembers
) -> Cause | None:
    pool = head.state.nodes.by_name[caller.name].leases.get(request.lease)
    if pool is None:
        return None
    lease = pool.record.leases[request.lease]
    if lease.stops:
        return lease.stops[0][1]
    position, doubtful = lease.positions.first(), {member.node for member in lease.members[1:]}

    async def ask(member: Member) -> None:
        with suppress(HpcnodeError):
            if await head.nodes.ask(member.node, steps.IsHealthy(member.lease, position)):
                doubtful.discard(member.node)

    async with trio.open_nursery() as nursery:
        for member in lease.members[1:]:
            nursery.start_soon(ask, member)
    if doubtful:
        raise Unreachable(f"Node {min(doubtful)} has yet to say how its part of a task ended.")
    return None
