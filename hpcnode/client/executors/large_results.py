"""A result that is too large for kept output goes through the head's store of files."""

import hashlib

from hpcnode.client import staging
from hpcnode.client.connection import Connection
from hpcnode.protocol.files import FileSpan, GetFiles, Piece, PutFiles

_PATIENCE = 600.0


def store(data: bytes) -> tuple[str, int]:
    """Called in the task. No job names these bytes, so the head keeps them for minutes only."""
    digest = hashlib.sha256(data).hexdigest()

    def read(spans: list[FileSpan]) -> list[bytes]:
        return [data[span.offset : span.offset + span.count] for span in spans]

    def put(pieces: list[Piece]) -> list[int]:
        return connection.call(PutFiles(pieces, digest), patience=_PATIENCE)

    with Connection() as connection:
        staging.copy(connection, "Sending", {digest: len(data)}, read, put)
    return digest, len(data)


def fetch(connection: Connection, digest: str, size: int) -> bytearray:
    data = bytearray()

    def get(spans: list[FileSpan]) -> list[bytes]:
        return connection.call(GetFiles(spans), patience=_PATIENCE)

    def keep(pieces: list[Piece]) -> list[int]:
        data.extend(pieces[0].data)
        return [len(data)]

    staging.copy(connection, "Fetching", {digest: size}, get, keep)
    return data
