"""Nodes join, and are approved, paused, resumed and removed."""

from hpcnode.head.core import demands, draining, quarantine
from hpcnode.head.core.admin import grants
from hpcnode.head.core.handlers import on, on_request
from hpcnode.head.core.nodes import power, reboots, sessions
from hpcnode.head.events.nodes import NodeJoined
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.effects import Disconnect
from hpcnode.head.state.entities import Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import NodeRecord
from hpcnode.head.views import job_views
from hpcnode.head.views.keys import tokens
from hpcnode.head.views.nodes import node_settings
from hpcnode.model.errors import BadInput, NotPermitted, Refused
from hpcnode.model.states import NodeState
from hpcnode.model.views import NodeView
from hpcnode.protocol import node as wire
from hpcnode.protocol.requests import ChangeNodes


@on(NodeJoined)
def _on_joined(state: HeadState, event: NodeJoined) -> None:
    name, key_id, facts = event.request.name, event.key_id, event.request.facts
    grant = tokens.check(state, "node", event.request.secret)
    known = state.nodes.by_name.get(name)
    if known and known.record.key_id != key_id:
        raise Refused(
            f"The cluster already has a node called {name}.",
            f"Choose another with --name, or run `hpcnode node remove {name}` on the head first.",
        )
    if known is None:
        token = tokens.key_of(event.request.secret)
        approve = grant.approve and name not in grant.removed
        approval = NodeState.READY if approve else NodeState.PENDING
        before = node_settings.linger(state)
        record = NodeRecord(name=name, key_id=key_id, token=token, facts=facts, approval=approval)
        node = sessions.enter(state, record)
        state.nodes.changed[name] = node
        state.access.behind.remove(f"node {name}")
        state.log(f"Node {name} joined, and is {approval}.")
        if node_settings.linger(state) != before:
            sessions.send_settings(state)


@on_request(ChangeNodes, Access.STAFF)
def _change(state: HeadState, caller: Caller, request: ChangeNodes) -> list[NodeView]:
    if not caller.admin and request.action not in ("pause", "resume"):
        raise NotPermitted("An operator may only pause and resume nodes.", "Ask an administrator.")
    chosen = list(dict.fromkeys(state.node(name) for name in request.names))
    action, reason = request.action, request.reason
    if action not in ("approve", "pause", "resume", "remove"):
        raise BadInput("A node can be approved, paused, resumed or removed.")
    for node in chosen:
        if node.record.approval is NodeState.PENDING and action in ("pause", "resume"):
            raise Refused(
                f"Node {node.name} is Pending.", f"Approve it: `hpcnode node approve {node.name}`."
            )
    for node in chosen:
        record = node.record
        if action in ("resume", "remove"):
            quarantine.lift(state, node)
        if action == "remove":
            _remove(state, node)
            continue
        if action == "resume":
            _end_upkeep(state, caller, node)
        if action == "pause":
            record.approval, record.reason = NodeState.PAUSED, reason[:1000] or record.reason
        elif action == "resume" or record.approval is NodeState.PENDING:
            record.approval, record.reason, record.broken = NodeState.READY, "", False
            node.start_failures = []
        demands.node_changed(state, node)
    if action in ("pause", "resume"):
        draining.reconsider_all(state)
    return [job_views.node_view(state, node) for node in chosen]


def _end_upkeep(state: HeadState, caller: Caller, node: Node) -> None:
    reboots.call_off(caller, node)
    power.want(node)
    if node.fault and node.record.facts.protocol >= 2:
        state.send(node, wire.Resumed())
        node.record.resumed_fault = "" if node.connected else node.fault


def _remove(state: HeadState, node: Node) -> None:
    state.send(node, wire.Dismissed(f"Node {node.name} was removed from the cluster."))
    state.effects.append(Disconnect(node.name, node.session))
    node.connected, node.unreachable = False, True
    sessions.give_up(state, node, f"Node {node.name} was removed.")
    state.log(f"Node {node.name} was removed.")
    grants.note_node_removed(state, node.record)
    state.access.certified_until.remove(node.name)
    del state.nodes.by_name[node.name]
    state.nodes.dialled_at.pop(node.name, None)
    state.nodes.approved.pop(node.name, None)
