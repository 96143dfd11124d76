"""The socket through which `hpcnode` commands inside tasks reach the head."""

import socket
import struct
from collections import Counter
from collections.abc import Callable

import trio

from hpcnode.compute.connection.uplink import Dialler
from hpcnode.compute.hardware.machine import account_name
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.protocol import framing
from hpcnode.protocol.connections import rpc
from hpcnode.protocol.connections.link import LINK_ERRORS, Link, relay
from hpcnode.protocol.node import SpeakFor

_CONNECTIONS_OF_ONE_USER = 1024


async def serve_gateway(name: str, head: Dialler, set_fault: Callable[[str, str], None]) -> None:
    """Listen on the abstract socket `name`, which is written with a leading @."""
    open_by_uid: Counter[int] = Counter()

    async def serve(stream: trio.SocketStream) -> None:
        _, uid, _ = struct.unpack(
            "iII", stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        )
        open_by_uid[uid] += 1
        try:
            if open_by_uid[uid] <= _CONNECTIONS_OF_ONE_USER:
                await _pass_on(Link(stream), uid, head)
        except (HpcnodeError, trio.TooSlowError, *LINK_ERRORS):
            pass  # To the client this is a head that is away, so it waits and tries again.
        finally:
            open_by_uid[uid] -= 1
            stream.socket.close()

    with trio.socket.socket(socket.AF_UNIX) as listener:
        while True:
            try:
                await listener.bind("\0" + name.removeprefix("@"))
                break
            except OSError as error:
                set_fault("gateway", f"Tasks cannot reach the head at {name}: {error.strerror}.")
                await trio.sleep(1)
        set_fault("gateway", "")
        listener.listen(1024)
        await trio.serve_listeners(serve, [trio.SocketListener(listener)])


async def _pass_on(client: Link, uid: int, head: Dialler) -> None:
    user = await trio.to_thread.run_sync(account_name, uid, abandon_on_cancel=True)
    upstream = await head.dial()
    try:
        with trio.fail_after(limits.HANDSHAKE_SECONDS):
            try:
                await rpc.call(upstream, SpeakFor(user), limits.HANDSHAKE_SECONDS)
            except Unreachable:
                raise
            except HpcnodeError as refusal:
                await client.greet("The client")
                await client.receive_body(2 * limits.MIB)
                await client.send(framing.Reply.of_error(refusal))
                return
            await client.greet("The client")
        await relay(client, upstream)
    finally:
        await upstream.close()
