"""AES-256-GCM under a key that only the head holds."""

import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hpcnode.model.errors import Refused
from hpcnode.security.files import write_private

_VERSION = b"\x01"
_NONCE_BYTES = 12


class Sealer:
    def __init__(self, key_file: Path) -> None:
        if not key_file.exists():
            write_private(key_file, _VERSION + os.urandom(32))
        stored = key_file.read_bytes()
        if stored[:1] != _VERSION or len(stored) != 33:
            raise Refused(f"{key_file} is damaged.", "Restore the head from a backup.")
        self._cipher = AESGCM(stored[1:])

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
