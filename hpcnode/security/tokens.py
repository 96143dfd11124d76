"""Tokens: one word that carries the head's addresses, its authority's fingerprint and a secret."""

import base64
import binascii
import re

import msgspec

from hpcnode.model.errors import BadInput

_PREFIX = "hpc1"  # the digit is the format's version
_USES = {
    "node": "hpcnode compute --join",
    "login": "hpcnode login",
    "site": "hpcnode site add",
    "standby": "hpcnode head --standby",
}


class Token(msgspec.Struct, frozen=True, array_like=True):
    purpose: str  # node, login, site or standby
    addresses: list[str]  # HOST:PORT, to be tried in order
    fingerprint: bytes
    secret: str

    def __str__(self) -> str:
        body = msgspec.msgpack.encode(self)
        body += binascii.crc32(body).to_bytes(4)
        return _PREFIX + base64.urlsafe_b64encode(body).decode().rstrip("=")


def looks_like_token(text: str) -> bool:
    return text.strip().startswith(_PREFIX) and len(text) > 70


def without_tokens(text: str) -> str:
    """Also without the start of one, since a message may have cut it short."""
    return re.sub(rf"{_PREFIX}[A-Za-z0-9_-]{{60,}}", "(a token)", text)


def parse_token(text: str, purpose: str) -> Token:
    word = "".join(text.split())
    try:
        body = base64.urlsafe_b64decode(word.removeprefix(_PREFIX) + "==")
        if not word.startswith(_PREFIX) or binascii.crc32(body[:-4]).to_bytes(4) != body[-4:]:
            raise ValueError
        token = msgspec.msgpack.decode(body[:-4], type=Token)
    except (ValueError, RecursionError):
        raise BadInput(
            "That is not a whole hpcnode token.",
            f"Copy it again; it is one word that starts with {_PREFIX}.",
        ) from None
    if token.purpose != purpose:
        use = _USES.get(token.purpose, "a later release")
        raise BadInput(f"That is not a {purpose} token.", f"It is meant for `{use}`.")
    return token
