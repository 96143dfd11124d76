"""The active head's side: each commit goes to the standby while it is written here."""

import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

import trio
from msgspec import msgpack

from hpcnode.head.failover import events as ev
from hpcnode.head.standby import trust, wire
from hpcnode.head.standby.backlog import Backlog
from hpcnode.head.standby.pair import Pair
from hpcnode.head.state.commit import Commit
from hpcnode.head.store import files
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.store.positions import Position, position_after
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.limits import MIB
from hpcnode.protocol import framing
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.connections.rpc import RpcConnection
from hpcnode.protocol.files import CHUNK_BYTES, Piece
from hpcnode.protocol.framing import Call, Reply

_DECODER = msgpack.Decoder(wire.ToActive)
_REQUESTS: dict[str, Any] = {
    request.wire_name(): request
    for request in (wire.StreamFrom, wire.MakeCopy, wire.ReadCopy, wire.ReadContent)
}
_BACKLOG_BYTES, _BACKLOG_BYTES_DURING_COPY = 16 * MIB, 512 * MIB
_PIECE_SECONDS = 8.0


class _StandbySession(RpcConnection[wire.CommitStored | wire.SettingDigests]):
    def __init__(self) -> None:
        super().__init__(_DECODER, wire.LIMITS)
        self.is_streaming = False
        self.copy: BinaryIO | None = None  # of the database; it has no name any more

    def send_commit(self, data: bytes) -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            end = start + CHUNK_BYTES
            self.send(wire.CommitPart(data[start:end], end >= len(data)))

    def drop_copy(self) -> None:
        if self.copy:
            self.copy.close()
            self.copy = None


class Sender:
    def __init__(self, pair: Pair, start: Position | None) -> None:
        self.committing = trio.Lock()
        self.session: _StandbySession | None = None
        self.standby_settings: dict[str, str] | None = None
        self._pair, self._backlog = pair, Backlog(start)
        self._loaded = start.sequence if start else 0
        self._start = start  # until the standby has had anything from this process

    async def confirm_loaded(self) -> None:
        await self._pair.wait_until(lambda: self._pair.machine.may_acknowledge(self._loaded))

    async def commit(self, changes: Commit, write: Callable[[], Awaitable[None]]) -> None:
        pair = self._pair
        async with self.committing:
            data, session = framing.encode(changes), self.session
            is_copying = session and not session.is_streaming
            most = _BACKLOG_BYTES_DURING_COPY if is_copying else _BACKLOG_BYTES
            self._backlog.add(position_after(changes), data, most)
            if session and session.is_streaming:
                session.send_commit(data)
            pair.handle(ev.CommitSent(changes.sequence))
            try:
                await write()
            except Exception:  # The standby may now hold a commit that never was.
                self._backlog.drop_last()
                pair.handle(ev.CommitFailed())
                self.close()
                raise
            await pair.wait_until(lambda: pair.machine.may_acknowledge(changes.sequence))
            pair.stored = changes.sequence
        if trust.changes_keys(changes):
            await pair.load_keys()

    async def share(self, owner: str, piece: Piece) -> None:
        if self.session and self.session.is_streaming:
            with suppress(HpcnodeError):  # It fetches what it lacks before it stores the commit.
                await self.session.call(wire.StorePiece(owner, piece), _PIECE_SECONDS)

    def close(self) -> None:
        if session := self.session:
            self.session = None
            session.close()
            self._pair.handle(ev.LinkClosed())

    async def serve(self, link: Link) -> None:
        self.close()
        session = self.session = _StandbySession()
        try:
            await session.run(link, partial(self._receive, session), partial(self._answer, session))
        finally:
            session.drop_copy()
            if self.session is session:
                self.close()

    def _receive(
        self, session: _StandbySession, message: wire.CommitStored | wire.SettingDigests
    ) -> None:
        if isinstance(message, wire.SettingDigests):
            self.standby_settings = message.digests
        elif session.is_streaming:
            self._pair.handle(ev.StandbyStored(message.sequence))

    async def _answer(self, session: _StandbySession, call: Call) -> Reply:
        try:
            match framing.decode(call.body, _REQUESTS[call.name]):
                case wire.StreamFrom(position):
                    return Reply.of(self._stream_from(session, position))
                case wire.MakeCopy():
                    return Reply.of(await self._make_copy(session))
                case wire.ReadCopy(offset) if session.copy:
                    read = partial(os.pread, session.copy.fileno(), CHUNK_BYTES, offset)
                    return Reply.of(await trio.to_thread.run_sync(read))
                case wire.ReadContent() as request:
                    return Reply.of(await trio.to_thread.run_sync(self._read_content, request))
            raise Refused("The active head has no copy ready.")
        except (OSError, StoreFailure) as error:
            reason = getattr(error, "strerror", None) or error
            remedy = "It needs as much free room as its database takes."
            return Reply.of_error(Refused(f"The active head cannot copy: {reason}.", remedy))
        except HpcnodeError as error:
            return Reply.of_error(error)

    def _stream_from(self, session: _StandbySession, position: Position) -> wire.StreamAnswer:
        if self._is_ahead(position):
            self._pair.handle(ev.StandbyAhead())
            return wire.StreamAnswer.IS_AHEAD
        missed = self._backlog.after(position)
        if missed is None or session is not self.session:
            return wire.StreamAnswer.NEEDS_COPY
        self._start = None
        session.drop_copy()
        session.is_streaming = True
        for data in missed:
            session.send_commit(data)
        self._pair.handle(ev.StandbyStored(position.sequence))
        return wire.StreamAnswer.STREAMING

    def _is_ahead(self, position: Position) -> bool:
        """A crash leaves it at most one commit ahead, which was never acknowledged."""
        return (
            self._start is not None
            and position.decoded().term == self._pair.machine.memory.term
            and position.sequence > self._start.sequence + 1
        )

    async def _make_copy(self, session: _StandbySession) -> int:
        pair = self._pair
        pair.handle(ev.StandbyDiverged())
        await pair.wait_until(lambda: pair.machine.is_alone)
        self._start = None
        pair.database.copies.mkdir(0o700, exist_ok=True)
        path = pair.database.copies / f"standby-{id(session)}.db"
        try:
            await pair.database.copy(path)
            session.drop_copy()
            session.copy = path.open("rb")
        finally:
            path.unlink(missing_ok=True)
        return os.fstat(session.copy.fileno()).st_size

    def _read_content(self, request: wire.ReadContent) -> Piece | None:
        place = files.place_of(self._pair.folder / files.FOLDER, request.owner, request.digest)
        with suppress(FileNotFoundError), open(place / files.WHOLE, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), CHUNK_BYTES, request.offset)
            return Piece(request.digest, os.fstat(file.fileno()).st_size, request.offset, data)
        return None
