"""Requests from nodes, and about them."""

import time
from dataclasses import replace
from functools import partial

from hpcnode.head.auth.tokens import issue_token
from hpcnode.head.events.access import NodeCertified
from hpcnode.head.events.nodes import NodeConnected, NodeJoined
from hpcnode.head.runtime import callers, known_heads
from hpcnode.head.runtime.registry import Then, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, Role
from hpcnode.head.views import job_views
from hpcnode.head.views.keys import authorities, tokens
from hpcnode.model.errors import BadInput, NotPermitted, Unreachable
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.places import check_machine_name
from hpcnode.model.text import quoted
from hpcnode.model.views import NodeView
from hpcnode.protocol import node as wire
from hpcnode.protocol import requests as r
from hpcnode.protocol.heads import FindHeads, Heads
from hpcnode.security.certificates import key_id


def certify(head: Head, role: Role, name: str, public_key: bytes) -> wire.Certified:
    seconds = head.state.params.certificate_lifetime
    certificate = head.authority.issue(role.value, name, public_key, seconds)
    certificate += authorities.endorsements(head.state)
    return wire.Certified(certificate, head.authority.pem, time.time())


def _check_facts(facts: NodeFacts) -> None:
    counts = (facts.cores - 1, facts.sockets - 1, facts.gpus)
    if not (all(0 <= count < 1 << 20 for count in counts) and 0 <= facts.memory < 1 << 60):
        raise BadInput("The node's count of cores, sockets, GPUs or memory is out of range.")
    if facts.cards and not len({card.id for card in facts.cards}) == len(facts.cards) == facts.gpus:
        raise BadInput("The node's list of GPUs does not agree with their count.")


@handles(wire.Join, Access.ANYONE, writes=True, remembered=False)
async def join(head: Head, caller: Caller, request: wire.Join) -> wire.Certified:
    tokens.check(head.state, "node", request.secret)
    check_machine_name(request.name)
    _check_facts(request.facts)
    certified = certify(head, Role.NODE, request.name, request.public_key)
    head.engine.apply(NodeJoined(request, key_id(request.public_key)))
    return certified


@handles(wire.Renew, Access.MEMBER)
async def renew(head: Head, caller: Caller, request: wire.Renew) -> wire.Certified:
    assert caller.certificate is not None
    if caller.role is Role.NODE and not head.engine.fault:
        head.engine.apply(NodeCertified(caller.name))
    return certify(head, caller.role, caller.name, caller.certificate.public_key)


@handles(wire.RenewLapsed, Access.ANYONE)
async def renew_lapsed(head: Head, caller: Caller, request: wire.RenewLapsed) -> wire.Certified:
    role = Role.SITE if request.role == Role.SITE.value else Role.NODE
    callers.check_member(head.state, role, request.name, key_id(request.public_key))
    return certify(head, role, request.name, request.public_key)


@handles(FindHeads, Access.ANYONE)
async def find_heads(head: Head, caller: Caller, request: FindHeads) -> Heads:
    heads = known_heads.current(head)
    if caller.role is Role.NODE:
        known_heads.hear_term(head, request.term)
    return Heads(heads.term) if caller.role is Role.ANONYMOUS else heads


@handles(wire.NodeHello, Access.NODE)
async def hello(head: Head, caller: Caller, request: wire.NodeHello) -> Then:
    _check_facts(request.facts)
    if known_heads.hear_term(head, request.term):
        raise Unreachable(f"The head that answers was replaced in term {request.term}.")
    state, number = head.state, 0
    if not head.engine.is_read_only and caller.name not in state.quarantine.aside:
        number = head.engine.apply(NodeConnected(caller.name, request, caller.since))
    session = head.nodes.open(caller.name, number)
    return Then(
        known_heads.settings(head),
        use=partial(head.nodes.serve, session),
        otherwise=partial(head.nodes.forget, session),
    )


@handles(wire.Attach, Access.NODE)
async def attach(head: Head, caller: Caller, request: wire.Attach) -> Then:
    return Then(use=head.nodes.expecting(caller.name, request.channel).lend)


@handles(wire.SpeakFor, Access.NODE)
async def speak_for(head: Head, caller: Caller, request: wire.SpeakFor) -> Then:
    node = head.state.nodes.by_name[caller.name]
    for pool in node.leases.values():
        owner = pool.job.record.owner
        if node.record.tenants.get(owner, owner) == request.user:
            break
    else:
        raise NotPermitted(
            f"Node {node.name} runs no job of {quoted(request.user)}, so it cannot speak for them.",
            "Name the head with --scheduler.",
        )
    user = await callers.owner_of(pool.job.record, head.state.config)
    return Then(caller=replace(user, certificate=caller.certificate, address=caller.address))


@handles(r.ListNodes, Access.USER)
async def list_nodes(head: Head, caller: Caller, request: r.ListNodes) -> list[NodeView]:
    state = head.state
    names = request.names or sorted(name for name in state.nodes.by_name if name > request.after)
    if request.states:
        names = [name for name in names if state.node(name).state in request.states]
    return [job_views.node_view(state, state.node(name)) for name in names[: request.limit]]


@handles(r.MakeNodeToken, Access.ADMIN, writes=True, remembered=False)
async def make_node_token(head: Head, caller: Caller, request: r.MakeNodeToken) -> str:
    return issue_token(head, caller.name, "node", request.seconds, approve=request.approve)
