"""Requests about the standby, as the active head answers them."""

import trio
from msgspec import structs

from hpcnode.head.auth.tokens import issue_token
from hpcnode.head.failover.events import StandbyDismissed
from hpcnode.head.runtime import known_heads
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.standby import trust
from hpcnode.head.standby.active import ActiveDuty
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views.keys import tokens
from hpcnode.model.errors import BadInput, NotFound, NotPermitted, Refused
from hpcnode.model.settings.places import check_machine_name, parse_address
from hpcnode.protocol.admin import standby as wire

_MOST_ADDRESSES = 16
_LEAVING_SECONDS = 8.0


@handles(wire.MakeStandbyToken, Access.ADMIN, writes=True, remembered=False)
async def make_token(head: Head, caller: Caller, request: wire.MakeStandbyToken) -> str:
    if caller.certificate:
        raise NotPermitted(
            "A standby gets the cluster's keys, so its token is not sent to a task on a node.",
            "Run it on the head's machine, or after `hpcnode login`.",
        )
    return issue_token(head, caller.name, "standby", request.seconds)


@handles(wire.JoinAsStandby, Access.ANYONE, writes=True, remembered=False)
async def join(head: Head, caller: Caller, request: wire.JoinAsStandby) -> wire.StandbyJoined:
    tokens.check(head.state, "standby", request.secret)
    duty, standby = head.part(ActiveDuty), request.standby
    pair = duty.pair
    _check_address(standby)
    keys = await trust.stored_keys(head.database)
    await pair.load_keys()
    assert keys
    if not duty.is_standby_connected:
        with trio.move_on_after(_LEAVING_SECONDS):
            await pair.wait_until(lambda: pair.machine.is_alone)
    tokens.check(head.state, "standby", request.secret)
    head.engine.check_writable()
    if (present := pair.record.peer) and (duty.is_standby_connected or not pair.machine.is_alone):
        raise Refused(
            f"The cluster has a standby already, {present.name}, and can have only one.",
            "Stop that one, or run `hpcnode standby remove`. The token can still be used.",
        )
    if standby.name == pair.record.name:
        standby = structs.replace(standby, name=f"{standby.name[:61]}-2")
    duty.set_peer(standby, request.secret)
    term = pair.machine.memory.term
    return wire.StandbyJoined(standby.name, 1 - pair.record.parity, term, pair.own, keys)


def _check_address(standby: wire.HeadAddress) -> None:
    check_machine_name(standby.name)
    check_machine_name(standby.id)
    addresses = standby.addresses
    if not (
        0 < len(addresses) <= _MOST_ADDRESSES and all(all(parse_address(a)) for a in addresses)
    ):
        raise BadInput("The standby has no usable address.", "Give it --advertise HOST:PORT.")


@handles(wire.ListHeads, Access.USER)
async def list_heads(head: Head, caller: Caller, request: wire.ListHeads) -> list[wire.HeadView]:
    duty = head.part(ActiveDuty)
    views = duty.pair.views()
    if caller.admin:
        views[0].warnings = duty.faults() + known_heads.warnings(head)
    return views


@handles(wire.PromoteStandby, Access.ADMIN)
async def promote(head: Head, caller: Caller, request: wire.PromoteStandby) -> wire.HeadView:
    raise Refused(
        f"This is the active head, {head.part(ActiveDuty).pair.record.name}, already.",
        "To switch over, run the command on the standby's machine, or name its socket with "
        "--scheduler.",
    )


@handles(wire.RemoveStandby, Access.ADMIN, writes=True)
async def remove(head: Head, caller: Caller, request: wire.RemoveStandby) -> wire.HeadView:
    _check_has_standby(head)
    duty = head.part(ActiveDuty)
    pair = duty.pair
    if pair.etcd_problem and not pair.machine.is_alone:
        raise Refused(
            "etcd does not answer, and must record that the standby can no longer take over.",
            "Mend etcd, or take [failover] out of both heads' files and restart them.",
        )
    pair.handle(StandbyDismissed())
    await pair.wait_until(lambda: pair.machine.is_alone)
    _check_has_standby(head)
    removed = pair.views()[-1]
    duty.set_peer(None)
    return removed


def _check_has_standby(head: Head) -> None:
    if not head.state.cluster.heads:
        raise NotFound("The cluster has no standby.", "`hpcnode standby token` makes one.")
