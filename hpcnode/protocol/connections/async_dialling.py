"""The socket calls of a `Dial` on trio. What is trusted, and each failure, `dialling` decides."""

import trio

from hpcnode.model import limits
from hpcnode.protocol.connections.dialling import AuthorityDial, Dial
from hpcnode.protocol.connections.link import LINK_ERRORS, Link, tls_stream

_OUTAGES = (trio.TooSlowError, *LINK_ERRORS)


async def connect(dial: Dial) -> Link:
    """A greeted link, which the caller closes."""
    for address in dial.addresses:
        with dial.trying(address, *_OUTAGES) as (host, port):
            link = Link(await _shake_hands(dial, host, port))
            try:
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
            stream = await _shake_hands(dial, host, port)
            shown = stream.getpeercert(binary_form=True)
            await trio.aclose_forcefully(stream)
            return dial.checked(shown)
    raise dial.failure()


async def _shake_hands(dial: Dial, host: str, port: int) -> trio.SSLStream[trio.SocketStream]:
    with trio.fail_after(limits.HANDSHAKE_SECONDS):
        transport = await trio.open_tcp_stream(host, port)  # It turns TCP_NODELAY on.
        try:
            dial.local_address = transport.socket.getsockname()[0]
            stream = tls_stream(transport, dial.context, server_name=dial.server_name)
            await stream.do_handshake()
        except BaseException:
            transport.socket.close()
            raise
    return stream
