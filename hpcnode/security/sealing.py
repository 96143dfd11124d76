"""AES-256-GCM under a key that only the head holds."""

import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_VERSION = b"\x01"
_NONCE_BYTES = 12


def new_sealing_key() -> bytes:
    return _VERSION + os.urandom(32)


class Sealer:
    def __init__(self, key: bytes) -> None:
        if key[:1] != _VERSION or len(key) != 33:
            raise ValueError("not a sealing key")
        self._cipher = AESGCM(key[1:])

    def seal(self, purpose: str, data: bytes) -> bytes:
        """What is sealed for one purpose does not open for another."""
        nonce = os.urandom(_NONCE_BYTES)
        return _VERSION + nonce + self._cipher.encrypt(nonce, data, purpose.encode())

    def open(self, purpose: str, sealed: bytes) -> bytes | None:
        """The data, or `None` if this head did not seal it for this purpose."""
        nonce, body = sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :]
        if sealed[:1] != _VERSION or len(nonce) != _NONCE_BYTES:
            return None
        try:
            return self._cipher.decrypt(nonce, body, purpose.encode())
        except InvalidTag:
            return None
