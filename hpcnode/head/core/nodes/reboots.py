"""Rolling reboots. Each node waits its turn, drains, is rebooted, and returns."""

from hpcnode.head.core import demands, draining
from hpcnode.head.core.handlers import on_request
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.entities import Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import RebootRecord, RebootStage
from hpcnode.head.views import job_views
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.states import NodeState
from hpcnode.model.text import printable
from hpcnode.model.units import format_duration
from hpcnode.model.views import NodeView
from hpcnode.protocol import node as wire
from hpcnode.protocol.requests import RebootNodes

_UNDER_WAY = (RebootStage.DRAINING, RebootStage.ORDERED, RebootStage.RETURNED)
_NAMES_SHOWN = 20


@on_request(RebootNodes, Access.ADMIN)
def _reboot(state: HeadState, caller: Caller, request: RebootNodes) -> list[NodeView]:
    chosen = list(dict.fromkeys(state.node(name) for name in request.names))
    if not chosen or request.at_once < 1:
        raise BadInput("A reboot needs at least one node at a time.", "Name the nodes.")
    for node in chosen:
        _check(node)
    for node in chosen:
        reboot = node.record.reboot
        if reboot is None or reboot.stage in (RebootStage.RETURNED, RebootStage.FAILED):
            reboot = node.record.reboot = RebootRecord(RebootStage.WAITING, request.at_once)
        reboot.at_once = request.at_once
        demands.node_changed(state, node)
    watch(state)
    return [job_views.node_view(state, node) for node in chosen]


def _check(node: Node) -> None:
    facts, name = node.record.facts, node.name
    if facts.protocol < 2:
        raise Refused(
            f"Node {name} has release {facts.release or '0.1.0'}, which cannot reboot on request.",
            "Upgrade it, or pause it and reboot it by hand.",
        )
    if not facts.can_reboot:
        raise Refused(
            f"Node {name} has no reboot_command.",
            'Add reboot_command = ["systemctl", "reboot"] to its file, and reload it.',
        )
    if node.record.power:
        raise Refused(f"Node {name} is asleep.", "Leave it out: it boots when it is next started.")
    if node.state in (NodeState.PENDING, NodeState.UNREACHABLE):
        raise Refused(f"Node {name} is {node.state}.", "Leave it out, or wait until it is Ready.")


def call_off(caller: Caller, node: Node) -> None:
    """For `node resume`. An order that has been given cannot be taken back."""
    reboot = node.record.reboot
    if reboot is None or reboot.stage is RebootStage.ORDERED:
        return
    # An operator ends a pause or a failure, but not what an administrator has asked for.
    if caller.admin or reboot.stage is RebootStage.FAILED:
        node.record.reboot = None


def on_connected(state: HeadState, node: Node) -> None:
    reboot = node.record.reboot
    if reboot is None or not reboot.daemon_id:
        return
    if node.daemon_id == reboot.daemon_id:
        if reboot.stage is RebootStage.ORDERED:
            state.send(node, wire.Reboot(reboot.ordered_at))
    elif reboot.stage is RebootStage.ORDERED:
        reboot.stage = RebootStage.RETURNED


def on_failed(state: HeadState, node: Node, reason: str) -> None:
    if node.record.reboot and node.record.reboot.stage is RebootStage.ORDERED:
        _stop(state, node, f"Its reboot_command failed: {printable(reason[:500])}")


def watch(state: HeadState) -> None:
    rolling = [(node, r) for node in state.nodes.by_name.values() if (r := node.record.reboot)]
    for node, reboot in rolling:
        if node.record.reboot and reboot.stage in _UNDER_WAY:
            _advance(state, node, reboot)
    rolling = [(node, reboot) for node, reboot in rolling if node.record.reboot]
    under_way = sum(reboot.stage in _UNDER_WAY for _, reboot in rolling)
    for node, reboot in sorted(rolling, key=lambda each: (len(each[0].info.jobs), each[0].name)):
        # The failure of one that began in this same loop calls off the others.
        if (
            node.record.reboot
            and reboot.stage is RebootStage.WAITING
            and under_way < reboot.at_once
        ):
            under_way += 1
            reboot.stage = RebootStage.DRAINING
            demands.node_changed(state, node)
            draining.reconsider_all(state)
            if node.connected:
                _advance(state, node, reboot)


def _advance(state: HeadState, node: Node, reboot: RebootRecord) -> None:
    limit = state.params.reboot_timeout
    if reboot.stage is RebootStage.DRAINING:
        if node.record.lost:
            _stop(state, node, "It was lost before its reboot")
        elif not node.record.facts.can_reboot:
            _stop(state, node, "It no longer has a reboot_command")
        elif node.connected and node.is_idle:
            reboot.stage, reboot.daemon_id = RebootStage.ORDERED, node.daemon_id
            reboot.ordered_at = state.now
            state.log(f"Node {node.name} is told to reboot.")
            state.send(node, wire.Reboot(reboot.ordered_at))
            demands.node_changed(state, node)
    elif reboot.stage is RebootStage.RETURNED and node.connected and not node.fault:
        node.record.reboot = None
        state.log(f"Node {node.name} is back from its reboot.")
        demands.node_changed(state, node)
    # A head that was down itself gives the node time to find it.
    elif state.now > max(reboot.ordered_at + limit, _first_doubt(state)):
        how = "healthy " if reboot.stage is RebootStage.RETURNED else ""
        _stop(state, node, f"It was not back {how}{format_duration(limit)} after its reboot")


def _first_doubt(state: HeadState) -> float:
    return state.nodes.watched_since + state.params.unreachable_after


def _stop(state: HeadState, failed: Node, why: str) -> None:
    """What failed on one node, such as a new kernel, would fail on the others."""
    spared = []
    for node in state.nodes.by_name.values():
        reboot = node.record.reboot
        is_unordered = reboot and reboot.stage in (RebootStage.WAITING, RebootStage.DRAINING)
        if is_unordered and node is not failed:
            node.record.reboot = None
            demands.node_changed(state, node)
            spared.append(node.name)
    why = f"{why.rstrip('.')}."
    if spared:
        more = " and others" if len(spared) > _NAMES_SHOWN else ""
        why += f" So these were not rebooted: {' '.join(sorted(spared)[:_NAMES_SHOWN])}{more}."
    why += f" When it is mended, run `hpcnode node resume {failed.name}`."
    failed.record.reboot = RebootRecord(RebootStage.FAILED, failure=why)
    state.log(f"Node {failed.name}: {why}")
    demands.node_changed(state, failed)
    draining.reconsider_all(state)
