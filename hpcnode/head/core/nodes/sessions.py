"""Nodes' connections: the one reconciliation, what they say, and giving up on them."""

from hpcnode.head.core import (
    accounts,
    allocations,
    demands,
    lifecycle,
    occupants,
    pools,
    quarantine,
    storage,
)
from hpcnode.head.core.handlers import on
from hpcnode.head.core.nodes import cards, power, reboots, restores, results
from hpcnode.head.events.nodes import NodeConnected, NodeDisconnected, NodeSpoke
from hpcnode.head.state.effects import Disconnect
from hpcnode.head.state.entities import LeasePool, Node, Orphan
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import LostLease, NodeRecord, NodeStage
from hpcnode.head.views import batches
from hpcnode.head.views.nodes import node_settings
from hpcnode.model.errors import Refused
from hpcnode.model.faults import WorkingOn
from hpcnode.model.ranges import RangeSet
from hpcnode.model.resources import NOTHING
from hpcnode.model.states import Cause
from hpcnode.model.units import rough_duration
from hpcnode.protocol import node as wire
from hpcnode.scheduler.types import NodeInfo

# A pause of the head's own that is longer than this is not held against the nodes.
_STALL_SECONDS = 1.0
_MOST_LEASES = 1 << 60


def enter(state: HeadState, record: NodeRecord) -> Node:
    info = NodeInfo(record.name, NOTHING, NOTHING)
    node = state.nodes.by_name[record.name] = Node(record, info, state.now, unreachable=record.lost)
    demands.show_node(state, node)
    return node


def send_settings(state: HeadState) -> None:
    for node in state.nodes.by_name.values():
        state.send(node, node_settings.current(state))


@on(NodeConnected)
def _on_connected(state: HeadState, event: NodeConnected) -> int:
    node = state.nodes.by_name[event.node]
    if event.dialled_at < state.nodes.dialled_at.get(node.name, event.dialled_at):
        raise Refused("A newer connection of this node has overtaken this one.")
    state.nodes.dialled_at[node.name] = event.dialled_at
    with WorkingOn(node.name):
        _reconcile(state, node, event.hello)
    return node.session


def _reconcile(state: HeadState, node: Node, hello: wire.NodeHello) -> None:
    """One reconciliation serves a reconnect, a restart of the head and a restart of the node."""
    record = node.record
    loss = ""
    if hello.boot_id != record.boot_id:
        loss = f"Node {node.name} was restarted."
    elif hello.spool_id != record.spool_id:
        loss = f"Node {node.name} lost its spool."
    if node.unreachable:
        state.log(f"Node {node.name} is back.")
    record.boot_id, record.spool_id, record.facts = hello.boot_id, hello.spool_id, hello.facts
    node.connected, node.unreachable, record.lost = True, False, False
    node.last_seen, node.fault = state.now, hello.fault
    state.nodes.sessions += 1
    node.session, node.recalls = state.nodes.sessions, []
    node.daemon_id = hello.daemon_id
    if node.fault and node.fault == record.resumed_fault:  # Nobody has seen to a newer one.
        state.send(node, wire.Resumed())
    record.resumed_fault = ""
    reboots.on_connected(state, node)
    power.on_connected(state, node)
    _reconcile_occupants(state, node)
    held = {entry.lease: entry for entry in hello.held}
    # A state folder that was put back from a snapshot has forgotten the ids given out since.
    state.counters.lease = max([state.counters.lease, *(n for n in held if n < _MOST_LEASES)])
    _stop_orphans(state, node, held)
    for pool in _pools_of(node):
        with WorkingOn(pool.job.id):
            _reconcile_pool(state, node, pool, held, loss)
    for job in dict.fromkeys(pool.job for pool in _pools_of(node)):
        state.send(node, wire.SetDeadline(job.id, pools.seconds_left(state, job)))
    cards.note_use(state, node, hello.cards)
    demands.node_changed(state, node)
    if not state.nodes.checking_accounts and all(
        n.connected or n.unreachable for n in state.nodes.by_name.values()
    ):
        state.queue.plan_from = 0.0
    accounts.check(state, node, state.jobs.by_id.values())


def _reconcile_occupants(state: HeadState, node: Node) -> None:
    if node.record.facts.follows_jobs:
        occupants.tell_all(state, node)
        return
    for job_id in sorted(node.info.jobs):  # It may have had a prolog until it restarted.
        _prolog_ended(state, node, wire.PrologEnded(job_id, has_succeeded=True))


def _prolog_ended(state: HeadState, node: Node, news: wire.PrologEnded) -> None:
    if news.job not in node.info.jobs or news.job in state.quarantine.aside:
        return
    job = state.jobs.by_id[news.job]
    if pools.run_of(job).node_stages.get(node.name) is NodeStage.PROLOG:
        with WorkingOn(job.id):
            lifecycle.restart_clock(state, job)
            allocations.prolog_ended(state, job, node.name, has_succeeded=news.has_succeeded)


def _reconcile_pool(
    state: HeadState, node: Node, pool: LeasePool, held: dict[int, wire.Held], loss: str
) -> None:
    """`loss` says why the node does not remember what it started, if it does not."""
    pool.recalling = False
    missing = {}
    for lease in pool.record.leases.values():
        there = held[lease.id].positions if lease.id in held else RangeSet()
        if rest := lease.positions - there:
            missing[lease.id] = rest
    if loss:
        results.lose(state, node, pool, missing, loss)
    elif pool.job.id not in state.quarantine.aside:
        _send_again(state, pool, missing)
    for lease in pool.record.leases.values():
        for positions, cause, force in lease.stops:
            state.send(node, wire.Stop(lease.id, positions & lease.positions, cause, force))


def _pools_of(node: Node) -> list[LeasePool]:
    return list(dict.fromkeys(node.leases.values()))


def _stop_orphans(state: HeadState, node: Node, held: dict[int, wire.Held]) -> None:
    for orphan in node.orphans.values():
        node.info.free += orphan.share
    node.orphans = {}
    for entry in held.values():
        if entry.lease not in node.leases and entry.positions:
            share = entry.share * entry.running
            node.orphans[entry.lease] = Orphan(entry.positions.copy(), share)
            node.info.free -= share
            state.send(node, wire.Stop(entry.lease, entry.positions, Cause.NODE_LOST))
    restores.note_unknown_work(state, node.name, (held[lease] for lease in node.orphans))
    node.record.lost_leases = {k: v for k, v in node.record.lost_leases.items() if k in held}


def _send_again(state: HeadState, pool: LeasePool, missing: dict[int, RangeSet]) -> None:
    """The node remembers all that it started, so what it lacks never started."""
    again = []
    for lease_id, positions in missing.items():
        lease = pool.record.leases[lease_id]
        wanted = positions.copy()
        for stopped, _, _ in lease.stops:
            wanted.remove_all(stopped)
        if not pool.job.may_start_tasks and pool.job.task(lease.task).is_basic:
            wanted = RangeSet()
        results.take_back(state, pool, lease, positions - wanted)
        if wanted:
            again.append((lease, wanted))
    pools.send_work(state, pool, again)


def _in_session(state: HeadState, name: str, session: int) -> Node | None:
    node = state.nodes.by_name.get(name)
    return node if node and node.connected and node.session == session else None


@on(NodeDisconnected)
def _on_disconnected(state: HeadState, event: NodeDisconnected) -> None:
    """A closed socket is not a dead node: its work stands, but it can be given no more."""
    if node := _in_session(state, event.node, event.session):
        node.connected = False
        demands.show_node(state, node)


@on(NodeSpoke)
def _on_message(state: HeadState, event: NodeSpoke) -> None:
    node, message = _in_session(state, event.node, event.session), event.message
    if node is None:
        return
    node.last_seen = state.now
    with WorkingOn(node.name):
        if isinstance(message, wire.Heartbeat):
            _heartbeat(state, node, message)
        elif isinstance(message, wire.Report):
            if state.usage.disk_is_full:
                message = storage.only_of_cancelled(node, message)
            results.on_report(state, node, quarantine.screen(state, node, message))
        elif isinstance(message, wire.PrologEnded):
            _prolog_ended(state, node, message)
        else:
            reboots.on_failed(state, node, message.reason)


def _heartbeat(state: HeadState, node: Node, beat: wire.Heartbeat) -> None:
    node.load = beat.load
    if beat.load.cards:
        cards.note_use(state, node, beat.load.cards)
    if beat.fault != node.fault:
        state.log(f"Node {node.name}: {beat.fault or 'its fault has cleared.'}")
        node.fault = beat.fault
        demands.node_changed(state, node)
        if node.fault:
            for pool in _pools_of(node):
                pools.recall(state, pool)


def watch(state: HeadState) -> None:
    """Notice silence."""
    stall = state.now - state.nodes.ticked_at - batches.tick_interval(state)
    state.nodes.ticked_at = state.now
    for node in state.nodes.by_name.values():
        if node.name in state.quarantine.aside:
            node.last_seen = state.now  # The head is not listening, so its work stands.
        if stall > min(_STALL_SECONDS, state.params.heartbeat_interval):
            node.last_seen = min(state.now, node.last_seen + stall)
        silence = state.now - node.last_seen
        if node.is_switched_off:
            if node.connected and silence > state.params.unreachable_after:
                node.connected = False
                state.effects.append(Disconnect(node.name, node.session))
            continue
        if not node.unreachable and silence > state.params.unreachable_after:
            state.log(
                f"Node {node.name} is Unreachable after {rough_duration(silence)} of silence."
            )
            node.unreachable, node.connected = True, False
            state.effects.append(Disconnect(node.name, node.session))
            demands.node_changed(state, node)
        if node.unreachable and not node.record.lost and silence > state.params.node_lost_after:
            message = f"Node {node.name} was lost: it was silent for {rough_duration(silence)}."
            state.log(message)
            with WorkingOn(node.name):
                give_up(state, node, message)
    reboots.watch(state)
    power.watch(state)


def give_up(state: HeadState, node: Node, message: str) -> None:
    node.record.lost, node.recalls = True, []
    for pool in _pools_of(node):
        missing = {lease.id: lease.positions.copy() for lease in pool.record.leases.values()}
        for lease_id, positions in missing.items():
            lost = LostLease(pool.job.payer, positions.copy())
            node.record.lost_leases[lease_id] = lost
        with WorkingOn(pool.job.id):
            results.lose(state, node, pool, missing, message)
    for job_id in sorted(node.info.jobs):
        allocations.vacate(state, state.jobs.by_id[job_id], node.name)
    for job in state.jobs.by_id.values():
        if job.record.avoid:
            job.stale_demand = True
            state.touch(job)
    demands.node_changed(state, node)
