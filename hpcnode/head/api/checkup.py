"""The settings in force, and the nodes on which a user has no account."""

import os

import trio
from msgspec import structs

from hpcnode.formats.config import write_config
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.model.errors import HpcnodeError, NotPermitted
from hpcnode.model.settings import places
from hpcnode.model.settings.presets import PRESET_PARAMS
from hpcnode.protocol.admin import checkup
from hpcnode.protocol.node import FindUnknownUsers

_ANSWER_SECONDS = 5.0


@handles(checkup.ShowConfig, Access.ADMIN)
async def show_config(head: Head, caller: Caller, request: checkup.ShowConfig) -> str:
    state = head.state
    host, port = places.parse_address(state.config.listen)
    in_force = structs.replace(
        state.config,
        site_name=state.site_name,
        state_dir=str(head.folder),
        socket=os.path.abspath(state.config.socket or places.default_socket()),
        listen=places.format_address(host, int(state.cluster.identity.get("port", port))),
        params=state.params,
        pinned_params=PRESET_PARAMS,
    )
    return write_config(in_force)


@handles(checkup.FindMissingAccounts, Access.USER)
async def find_missing_accounts(
    head: Head, caller: Caller, request: checkup.FindMissingAccounts
) -> dict[str, str]:
    user = request.user or caller.name
    if user != caller.name and not caller.admin:
        raise NotPermitted("Only an administrator may ask about another user.")
    reasons = {}

    async def ask(name: str) -> None:
        try:
            if await head.nodes.ask(name, FindUnknownUsers([user]), _ANSWER_SECONDS):
                reasons[name] = "no such account"
        except HpcnodeError:
            reasons[name] = "no answer"

    async with trio.open_nursery() as nursery:
        for node in head.state.nodes.by_name.values():
            facts = node.record.facts
            if facts.only_user not in ("", user):
                reasons[node.name] = f"it serves only {facts.only_user}"
            elif node.connected and not facts.virtual_accounts:
                nursery.start_soon(ask, node.name)
    return dict(sorted(reasons.items()))
