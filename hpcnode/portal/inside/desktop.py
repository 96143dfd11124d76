"""A job's VNC server, over a WebSocket. The page only draws its pixels."""

from contextlib import closing
from functools import partial

from msgspec import Struct
from starlette.websockets import WebSocket

from hpcnode.portal.endpoints import first_to_end
from hpcnode.portal.head_access import UserConnection, in_thread
from hpcnode.portal.inside.scripts import VNC_END
from hpcnode.portal.job_channels import await_server, running_attempt
from hpcnode.portal.route import Id
from hpcnode.portal.sockets import messages_of, url_values
from hpcnode.portal.state import Portal
from hpcnode.protocol.steps import FindAttempt


class _DesktopPlace(Struct):
    job: Id


async def serve_desktop(portal: Portal, browser: WebSocket, head: UserConnection) -> None:
    await browser.accept()
    wanted = FindAttempt(url_values(browser, _DesktopPlace).job, 1)
    attempt = await in_thread(partial(running_attempt, head, wanted))
    await in_thread(partial(await_server, head, attempt, VNC_END))

    async def show() -> None:
        while data := await server.receive():
            await browser.send_bytes(data)

    async def listen() -> None:
        async for message in messages_of(browser):
            await server.send(message.encode() if isinstance(message, str) else message)

    with closing(portal.channels.tunnel(head, attempt, VNC_END)) as server:
        await first_to_end(show, listen)
