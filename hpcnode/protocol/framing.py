"""Bytes on a connection: a preamble from each side, then frames of MessagePack.

The preamble gives the version of the framing alone. What the frames may hold is settled for each
request by `Call`, and for each node by its `NodeFacts`.
"""

from typing import Any

from msgspec import Raw, Struct, msgpack

from hpcnode.model import limits
from hpcnode.model.errors import BadInput, HpcnodeError, Refused, code_of, error_from
from hpcnode.model.text import quoted
from hpcnode.version import PROTOCOL, VERSION

FRAMING_VERSION = 1
_MAGIC = b"HPCN"
PREAMBLE = _MAGIC + FRAMING_VERSION.to_bytes(4)
HEADER_BYTES = 4

encode = msgpack.Encoder().encode


class ProtocolError(Refused):
    """The peer sent something that this release cannot read. The connection is of no more use."""


class Call(Struct, array_like=True):
    """One request. `key` is the same when a caller repeats a request whose reply was lost.

    A request that needs protocol N > 1 is named `Name/N`. Release 0.1.0 knows no such name, so it
    too refuses the request and does not drop the fields that it lacks.
    """

    name: str
    body: Raw
    key: str = ""
    speaks: int = 1  # the caller's protocol, which the reply must not exceed

    def request_name(self, peer: str) -> str:
        """The name alone, if this release, which is `peer` to the caller, can serve the request."""
        name, _, needed = self.name.partition("/")
        if needed and needed not in map(str, range(1, PROTOCOL + 1)):
            raise Refused(
                f"The request needs protocol {quoted(needed)}, "
                f"but {peer} has release {VERSION}, which speaks 1 to {PROTOCOL}.",
                f"Upgrade {peer}, or leave out the options that are newer than it.",
            )
        return name


class Reply(Struct, array_like=True):
    value: Raw
    error: tuple[str, str, str] | None = None

    @classmethod
    def of(cls, value: object) -> "Reply":
        return cls(Raw(encode(value)))

    @classmethod
    def of_error(cls, error: HpcnodeError) -> "Reply":
        return cls(Raw(encode(None)), (code_of(error), error.cause, error.remedy))

    def result(self, value_type: Any) -> Any:
        """The value, or the peer's error raised here."""
        if self.error:
            raise error_from(*self.error)
        return decode(self.value, value_type)


def check_preamble(data: bytes, peer: str) -> None:
    if data[:4] != _MAGIC:
        raise ProtocolError(f"{peer} does not speak hpcnode's protocol.", "Check the address.")
    if data != PREAMBLE:
        raise ProtocolError(
            f"{peer} speaks protocol version {int.from_bytes(data[4:])}, "
            f"and this release speaks version {FRAMING_VERSION}.",
            "Upgrade the older of the two.",
        )


def frame(message: object) -> bytes:
    body = encode(message)
    if len(body) > limits.FRAME_BYTES:
        raise BadInput(
            f"The message is {len(body) >> 20} MiB; the limit is {limits.FRAME_BYTES >> 20} MiB.",
            "Send less at a time.",
        )
    return len(body).to_bytes(HEADER_BYTES) + body


def body_size(header: bytes | bytearray, most: int = limits.FRAME_BYTES) -> int:
    """The size that a frame's header announces, checked before any of it is read."""
    size = int.from_bytes(header)
    if size > most:
        raise ProtocolError(f"A frame of {size:,} bytes is past the limit of {most:,}.")
    return size


def decode(body: bytes | bytearray | Raw, value_type: Any) -> Any:
    try:
        return msgpack.decode(body, type=value_type)
    except (ValueError, RecursionError, OverflowError) as error:
        raise _unreadable(error) from None


def decode_with(decoder: "msgpack.Decoder[Any]", body: bytes | bytearray) -> Any:
    """As `decode`, and quicker for a union that is read again and again."""
    try:
        return decoder.decode(body)
    except (ValueError, RecursionError, OverflowError) as error:
        raise _unreadable(error) from None


def _unreadable(error: Exception) -> ProtocolError:
    return ProtocolError(f"A message could not be read: {str(error)[:200]}.")
