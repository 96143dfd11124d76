"""The list of applications."""

from hpcnode.head import apps
from hpcnode.head.callers import Caller
from hpcnode.head.handlers.registry import Access, handles
from hpcnode.head.service import Head
from hpcnode.wire.files import AppView, ListApps


@handles(ListApps, Access.USER)
async def list_apps(head: Head, caller: Caller, request: ListApps) -> list[AppView]:
    config = head.state.config
    defined = {name: apps.find(config, name) for name in apps.names(config)}
    return [
        AppView(
            name=name,
            description=app.description,
            inputs=app.inputs,
            outputs=app.outputs,
            both=app.both,
            dedicated_nodes=app.dedicated_nodes,
            allowed=apps.allows(app, caller.name, caller.groups),
        )
        for name, app in defined.items()
    ]
