"""Starting and stopping the portal."""

import trio
from starlette.applications import Starlette

from hpcnode.portal.guards import Guards
from hpcnode.portal.listening import Listener
from hpcnode.portal.pages import page_routes


def run_portal(listener: Listener) -> None:
    print(f"The portal is at {listener.url}", flush=True)
    trio.run(listener.serve, Guards(Starlette(routes=page_routes()), listener.url))
