"""The socket calls of a `Dial` on trio. What is trusted, and each failure, `dialling` decides."""

import ssl

import trio

from hpcnode.model import limits
from hpcnode.protocol.connections.dialling import AuthorityDial, Dial
from hpcnode.protocol.connections.link import LINK_ERRORS, Link, tls_stream

_OUTAGES = (trio.TooSlowError, *LINK_ERRORS)


async def connect(dial: Dial) -> Link:
    """A greeted link, which the caller closes."""
    for address in dial.addresses:
        with dial.trying(address, *_OUTAGES) as (host, port):
            stream = await shake_hands(host, port, dial.context, dial.server_name)
            link = Link(stream)
            try:
                dial.local_address = stream.transport_stream.socket.getsockname()[0]
                with trio.fail_after(limits.HANDSHAKE_SECONDS):
                    await link.greet(f"The head at {address}")
            except BaseException:
                await link.close()
                raise
            return link
    raise dial.failure()


async def fetch_authority(dial: AuthorityDial) -> str:
    for address in dial.addresses:
        with dial.trying(address, *_OUTAGES) as (host, port):
            stream = await shake_hands(host, port, dial.context, dial.server_name)
            shown = stream.getpeercert(binary_form=True)
            await trio.aclose_forcefully(stream)
            return dial.checked(shown)
    raise dial.failure()


async def shake_hands(
    host: str, port: int, context: ssl.SSLContext, server_name: str
) -> trio.SSLStream[trio.SocketStream]:
    with trio.fail_after(limits.HANDSHAKE_SECONDS):
        transport = await trio.open_tcp_stream(host, port)  # It turns TCP_NODELAY on.
        try:
            stream = tls_stream(transport, context, server_name=server_name)
            await stream.do_handshake()
        except BaseException:
            transport.socket.close()
            raise
    return stream
