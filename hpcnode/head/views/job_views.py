"""Jobs, nodes and the cluster as users see them."""

from collections.abc import Mapping
from datetime import datetime

from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import why_suspended
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views import planning, quotas, series
from hpcnode.head.views.federation import far_apps
from hpcnode.head.views.nodes import cards, node_messages
from hpcnode.model.instance_waits import InstanceWait
from hpcnode.model.ranges import RangeSet
from hpcnode.model.states import NodeState, Priority, State, Wait
from hpcnode.model.units import rough_duration
from hpcnode.model.views import JobView, NodeView, Usage, Why
from hpcnode.scheduler.planner import explain, reasons_for_lists
from hpcnode.scheduler.types import Reason, total
from hpcnode.version import PROTOCOL

_WAITS = {
    "after": "finish",
    "after_end": "end",
    "after_failure": "fail",
    "after_start": "start",
}
_SET_ASIDE = (
    "The head has set it aside after a fault of its own. What runs goes on, but nothing more is "
    "started or recorded. Tell an administrator, or cancel it."
)


def running_positions(job: JobEntry) -> dict[int, RangeSet]:
    """By task id."""
    running = {n: some.copy() for n, some in (job.record.running_away or {}).items()}
    if job.run is None:
        return running
    for pool in job.run.pools.values():
        for lease, positions in pool.running():
            if not lease.companion:
                undecided = positions - lease.decided if lease.decided else positions
                running.setdefault(lease.task, RangeSet()).update(undecided)
    return running


def count_states(
    job_state: State, size: int, finished: int, failed: int, cancelled: int, running: int
) -> dict[str, int]:
    waiting = size - finished - failed - cancelled - running
    unsubmitted = waiting if job_state is State.NOT_SUBMITTED else 0
    counts = (unsubmitted, waiting - unsubmitted, running, finished, failed, cancelled)
    return {state.value: count for state, count in zip(State, counts, strict=True)}


def job_view(state: HeadState, record: JobRecord, *, with_reason: bool = True) -> JobView:
    spec, job = record.spec, state.jobs.by_id.get(record.id)
    nodes, cores, running = record.nodes_used or [], record.most_cores, 0
    if record.running_away:
        running = sum(map(len, record.running_away.values()))
    if job and not record.state.has_ended and not record.away:
        placement = job.run.allocation.held if job.run and record.state is State.RUNNING else {}
        nodes, cores = list(placement), total(placement).cores
        running = sum(len(p) for n, p in running_positions(job).items() if job.task(n).is_basic)
    waits_for = position = None
    if record.id in state.quarantine.aside:
        message = _SET_ASIDE
        waits_for = Wait.SET_ASIDE if record.state is State.QUEUED else None
    elif record.ending:
        message = record.ending.message
    elif job and record.state is State.QUEUED and with_reason:
        reason = own_reason(state, job) or _planned_reasons(state).get(job.id)
        message = reason.short if reason else "behind earlier jobs"
        waits_for = reason.kind if reason else Wait.PRIORITY
        message += f" ({record.note})" if record.note else ""
        position = planning.position(state, job.id)
    elif record.phase is Phase.PREEMPTING:
        message = f"{record.note} It queues again once its processes are gone."
    else:
        notice = cards.idle_notice(state, job) if job and record.most_gpus else ""
        message = notice or spec.progress_message or ""
    return JobView(
        id=record.id,
        name=spec.name or record.title,
        owner=record.owner,
        state=record.state,
        priority=spec.priority or Priority.NORMAL,
        project=spec.project or "",
        template=spec.template or "Default",
        comment=spec.comment or "",
        site=record.away,
        nodes=list(nodes),
        cores=cores,
        runtime_seconds=spec.runtime or None,
        submitted_at=state.wall(record.submitted_at),
        started_at=state.wall(record.started_at),
        ended_at=state.wall(record.ended_at),
        counts=count_states(
            record.state, record.size, record.finished, record.failed, record.cancelled, running
        ),
        message=message,
        cause=record.ending.cause if record.ending and record.state.has_ended else None,
        exit_code=record.exit_code,
        is_sweep=record.is_sweep,
        usage=record.usage or Usage(),
        memory_bytes=record.most_memory or None,
        gpus=record.most_gpus,
        output_bytes=record.stored.all_output,
        output_note=record.output_note,
        waits_for=waits_for,
        preemptible=bool(spec.preemptible),
        borrowing=record.id in state.queue.borrowers and record.state is State.RUNNING,
        preempted=record.preempted,
        held_by=_held_by(state, record),
        queue_position=position,
    )


def _planned_reasons(state: HeadState) -> Mapping[int, Reason]:
    def work_out() -> Mapping[int, Reason]:
        return reasons_for_lists(planning.cluster(state), planning.waiting(state), state.now)

    return state.queue.reasons.get(work_out)


def _held_by(state: HeadState, record: JobRecord) -> str:
    if record.imposed and "hold" in record.imposed:
        return record.imposed["hold"].user
    suspension = state.access.suspensions.get(record.owner)
    return suspension.by if suspension and record.state is State.QUEUED else ""


def _dependency_reason(job: JobEntry) -> Reason:
    if job.record.waits_for:
        other, term = job.record.waits_for[0]
        if term not in _WAITS:
            wait = InstanceWait.parse(term)
            verb = _WAITS[f"after_{wait.until}" if wait.until else "after"]
            sentence = f"It waits for instance {wait.instance} to {verb}."
            return Reason(Wait.DEPENDENCY, f"after {wait.instance}", sentence)
        sentence = f"It waits for job {other} to {_WAITS[term]}."
        return Reason(Wait.DEPENDENCY, f"after job {other}", sentence)
    if not job.followed:
        advice = f"Lift that with `hpcnode task release {job.id}`."
        return Reason(Wait.HOLD, "instances held", "What is left of it is held.", advice)
    others = ", ".join(map(str, job.followed or ()))
    sentence = f"Each of its instances waits for the one of the same index in job {others}."
    return Reason(Wait.DEPENDENCY, f"after each of job {others}", sentence)


def _hold_reason(record: JobRecord) -> Reason:
    if record.imposed and (imposer := record.imposed.get("hold")):
        sentence = f"It is held by {imposer}, and its owner cannot lift that."
        return Reason(Wait.HOLD, f"held by {imposer.user}", sentence)
    advice = f"Lift that with `hpcnode job modify {record.id} --release`."
    return Reason(Wait.HOLD, "held", "It is held.", advice)


def own_reason(state: HeadState, job: JobEntry) -> Reason | None:
    """Why a queued job is not before the policy at all."""
    record, spec = job.record, job.record.spec
    if job.id in state.quarantine.aside:
        return Reason(Wait.SET_ASIDE, "set aside", _SET_ASIDE)
    if record.away:
        return Reason(
            Wait.OTHER_SITE, f"at site {record.away}", f"It was sent to site {record.away}."
        )
    if (site := state.sites.queue_of.get(job.id, "any")) != "any":
        return Reason(
            Wait.OTHER_SITE,
            f"for site {site}",
            f"It is to run at site {site}, and has not gone yet.",
        )
    if suspended := why_suspended(state.access, record.owner):
        return Reason(Wait.HOLD, "owner suspended", suspended, "Ask an administrator.")
    if spec.series and (leader := series.first_of(state, job)):
        sentence = f"It waits for job {leader} to find the machine of their series."
        return Reason(Wait.DEPENDENCY, f"series of job {leader}", sentence)
    if spec.hold:
        return _hold_reason(record)
    if record.waits_for or job.has_only_blocked_instances:
        return _dependency_reason(job)
    if far_apps.must_leave(state, spec) and record.held_until is None:
        return Reason(
            Wait.OTHER_SITE, "for another site", f"It waits for a site that has {spec.app}."
        )
    if reason := quotas.reason_to_wait(state, job):
        return reason
    if job.run:
        return Reason(
            Wait.ACTIVATION, "activation filter", "It waits for the activation filter's consent."
        )
    if record.held_until is not None:
        left = rough_duration(record.held_until - state.now)
        return Reason(
            Wait.START_TIME,
            f"held for {left}",
            f"It is held for another {left}.",
            "",
            record.held_until,
        )
    if state.queue.blockers:
        first = min(state.queue.blockers, key=lambda other: planning.place_in_queue(state, other))
        if planning.place_in_queue(state, first) < planning.place_in_queue(state, job.id):
            sentence = f"The activation filter holds the queue behind job {first}."
            return Reason(Wait.PRIORITY, f"behind job {first}", sentence)
    if not state.nodes.approved:
        advice = "Join one with the line from `hpcnode node token`, and approve it."
        return Reason(
            Wait.NODES_NOT_READY,
            "no approved node",
            "The cluster has no approved node yet.",
            advice,
        )
    return None


def why(state: HeadState, record: JobRecord) -> Why:
    job = state.jobs.by_id.get(record.id)
    if record.id in state.quarantine.aside:
        return Why(message=_SET_ASIDE)
    if record.state is State.NOT_SUBMITTED:
        advice = f"Submit it with `hpcnode job submit --id {record.id}`."
        return Why(message=f"Job {record.id} has not been submitted. {advice}")
    if job is None or record.state is not State.QUEUED:
        said = record.ending.message if record.ending else ""
        return Why(message=f"Job {record.id} is not waiting: it is {record.state}. {said}".rstrip())
    reason = own_reason(state, job) or explain(
        planning.cluster(state), planning.waiting(state), job.id, state.now
    )
    if reason is None:
        return Why(message=f"Job {job.id} is about to start.", expected_start=state.wall(state.now))
    parts = [reason.sentence, record.note]
    start: datetime | None = None
    if reason.expected_start is not None:
        start = state.wall(max(reason.expected_start, state.now))
        left = rough_duration(max(0.0, reason.expected_start - state.now))
        parts.append(f"It is expected to start in {left}.")
    return Why(message=" ".join(filter(None, (*parts, reason.advice))), expected_start=start)


def node_view(state: HeadState, node: Node) -> NodeView:
    facts, info, record = node.record.facts, node.info, node.record
    used = info.capacity - node.withheld - info.free
    message = node_messages.message_of(node)
    if node.name in state.quarantine.aside:
        message = "The head has set it aside. See `hpcnode cluscfg view`."
    elif node.state is NodeState.PENDING:
        message = f"Approve it with `hpcnode node approve {node.name}`."
    return NodeView(
        name=node.name,
        state=node.state,
        cores=facts.cores,
        cores_used=facts.cores if info.exclusive else used.cores,
        memory_bytes=facts.memory,
        memory_used_bytes=used.memory,
        gpus=facts.gpus,
        gpus_used=used.unnamed_gpus + len(used.cards),
        cores_busy=node.load.cores,
        memory_busy_bytes=node.load.memory,
        gpus_busy=node.load.gpus,
        sockets=facts.sockets,
        speed_mhz=facts.speed_mhz,
        arch=facts.arch,
        os=facts.os,
        address=facts.address,
        groups=sorted(info.groups),
        owner=str(info.owner.who) if info.owner else "",
        borrow=bool(info.owner and info.owner.borrow),
        jobs=sorted(info.jobs),
        virtual_jobs=sum(state.jobs.by_id[j].record.owner in record.tenants for j in info.jobs),
        max_virtual_jobs=len(facts.virtual_accounts),
        containment=facts.containment,
        has_cgroups=facts.has_cgroups,
        container_runtime=facts.container_runtime,
        gpu_fence=facts.gpu_fence,
        release=facts.release,
        message=message,
        faults=_faults_of(node),
        pause_cause=node.pause_cause,
        last_seen_at=state.wall(node.last_seen) if node.session else None,
    )


def node_faults(state: HeadState) -> list[str]:
    faults = []
    for node in state.nodes.by_name.values():
        if node.is_lost:
            faults.append(f"Node {node.name} is Unreachable.")
        faults += _faults_of(node)
    return faults[:50]


def _faults_of(node: Node) -> list[str]:
    facts, faults = node.record.facts, []
    if not node.is_lost:
        if node.fault or node.record.broken:
            faults.append(f"Node {node.name}: {node.fault or node.record.reason}")
        elif facts.release and facts.protocol < PROTOCOL:
            faults.append(f"Node {node.name} still has release {facts.release}: upgrade it.")
    if node.record.reboot and node.record.reboot.failure:
        faults.append(f"Node {node.name}: {node.record.reboot.failure}")
    if node.power_fault:
        faults.append(f"Node {node.name}: {node.power_fault}")
    if node.connected and (facts.faults or node.card_uses):
        reported = (*facts.faults[:5], *cards.card_faults(node)[:5])
        faults += [f"Node {node.name}: {text[:1000]}" for text in reported]
    return faults
