"""The standby's side: it takes a copy if it must, and then stores each commit as it comes."""

import logging
import os
import time
from math import inf
from pathlib import Path

import trio
from msgspec import msgpack

from hpcnode.head.failover import effects as fx
from hpcnode.head.failover import events as ev
from hpcnode.head.files.disk import LargeFiles
from hpcnode.head.standby import trust, wire
from hpcnode.head.standby.calling import PeerAbsent
from hpcnode.head.standby.pair import Pair
from hpcnode.head.state.commit import Commit
from hpcnode.head.state.file_changes import ContentCompleted, ContentsDropped
from hpcnode.head.store import files, positions, writes
from hpcnode.head.store.database import StoreFailure
from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.protocol import framing
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.connections.rpc import NoAnswer, RpcConnection
from hpcnode.protocol.framing import Call, Reply
from hpcnode.version import VERSION

log = logging.getLogger(__name__)

_DECODER = msgpack.Decoder(wire.ToStandby)
_COMMITS = msgpack.Decoder(Commit)
_REDIAL_SECONDS = 0.1
_FIRST_RETRY, _LONGEST_RETRY = 2.0, 120.0  # after a failure, since each try may cost a copy
_COMMITS_AT_ONCE = 256
_SMALL_BYTES = 1 << 15
_QUICK_SECONDS = 0.05
_SHRINK_SECONDS = 60.0


class StandbyDuty:
    def __init__(self, pair: Pair) -> None:
        self._pair = pair
        self._session: _LeaderSession | None = None
        pair.duty, pair.standby_problem = self, ""

    def perform(self, effect: fx.SendPulse | fx.CloseLink | fx.AskNodes) -> None:
        if isinstance(effect, fx.CloseLink) and self._session:
            self._session.close()

    def tick(self) -> None:
        if self._session:
            self._session.tell_settings()

    async def follow_for_ever(self) -> None:
        pair, needs_copy, retry = self._pair, False, _FIRST_RETRY
        while True:
            await pair.wait_until(lambda: not pair.machine.memory.leads)
            pause = _REDIAL_SECONDS
            try:
                async with pair.call_peer(wire.Purpose.FOLLOW) as (link, answer):
                    if problem := self._problem_with(answer):
                        self._complain(problem)
                        pause = _FIRST_RETRY
                    elif answer.standing.is_active:
                        await self._follow(link, needs_copy=needs_copy)
                        needs_copy, retry = False, _FIRST_RETRY
            except (PeerAbsent, NoAnswer):
                pause *= 3
            except (HpcnodeError, OSError, StoreFailure) as error:
                is_misfit = isinstance(error, StoreFailure) and not (error.is_full or self._is_full)
                needs_copy |= is_misfit or isinstance(error, framing.ProtocolError)
                if not pair.standby_problem:  # It has been in step since the last failure.
                    retry = _FIRST_RETRY
                pause, retry = retry, min(2 * retry, _LONGEST_RETRY)
                self._complain(f"The standby cannot follow: {' '.join(str(error).split())}")
            await trio.sleep(pause)

    @property
    def _is_full(self) -> bool:
        database = self._pair.database
        return database.free_bytes() < database.reserve.size // 4

    def _problem_with(self, other: wire.Greeting) -> str:
        """Looked for first, since each vain try would hold up the active head's commits."""
        if other.store_format != wire.STORE_FORMAT:
            return (
                f"The standby's release, {VERSION}, stores format {wire.STORE_FORMAT}, and the "
                f"other head's, {other.release}, format {other.store_format}. Upgrade the older."
            )
        if self._is_full:
            return f"The standby's disk is full. Make room in {self._pair.folder} there."
        return ""

    def _complain(self, problem: str) -> None:
        if problem != self._pair.standby_problem:
            self._pair.standby_problem = problem
            log.error(problem)

    async def _follow(self, link: Link, *, needs_copy: bool) -> None:
        session = self._session = _LeaderSession(self._pair)
        try:
            await session.serve(link, needs_copy=needs_copy)
        finally:
            self._session = None
            self._pair.handle(ev.LinkClosed())


class _LeaderSession(RpcConnection[wire.CommitPart | wire.Pulse]):
    def __init__(self, pair: Pair) -> None:
        super().__init__(_DECODER, wire.LIMITS)
        self._pair, self._database = pair, pair.database
        self._large = LargeFiles(pair.folder / files.FOLDER)
        self._arriving, self._arrived = trio.open_memory_channel[bytes](inf)
        self._parts: list[bytes] = []
        self._told: dict[str, str] | None = None
        self._shrinks_at = inf
        self._is_disk_quick = True  # A slow one must not keep this loop from answering.

    async def serve(self, link: Link, *, needs_copy: bool) -> None:
        failures: list[Exception] = []

        async def store() -> None:
            try:
                await self._catch_up(needs_copy=needs_copy)
                await self._store_for_ever()
            except (HpcnodeError, OSError, StoreFailure) as error:
                failures.append(error)
                self.close()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(store)
            await self.run(link, self._receive, self._answer)
            nursery.cancel_scope.cancel()
        for failure in failures:
            raise failure

    def tell_settings(self) -> None:
        if self._told is not self._pair.settings:
            self._told = self._pair.settings
            self.send(wire.SettingDigests(self._told))

    def _receive(self, message: wire.CommitPart | wire.Pulse) -> None:
        pair = self._pair
        if isinstance(message, wire.Pulse):
            # Every delay makes the other's clock seem earlier, so the latest reading is the best.
            offset = message.now - pair.clocks.since_boot()
            pair.steady_offset = max(offset, (pair.steady_offset or offset) - 0.001)
            pair.handle(ev.PulseHeard(message.term, message.in_step, message.has_etcd))
            self.send(wire.CommitStored(self._pair.stored))
            return
        self._parts.append(message.data)
        if message.is_last:
            self._arriving.send_nowait(b"".join(self._parts))
            self._parts.clear()

    async def _answer(self, call: Call) -> Reply:
        request: wire.StorePiece = framing.decode(call.body, wire.StorePiece)
        try:
            await self._large.write(request.owner, request.piece)
        except (OSError, HpcnodeError) as error:
            return Reply.of_error(Refused(str(error)))
        return Reply.of(None)

    # Catching up.

    async def _catch_up(self, *, needs_copy: bool) -> None:
        self.tell_settings()
        self._database.reserve.fill()
        answer = wire.StreamAnswer.NEEDS_COPY if needs_copy else await self._stream()
        if answer is not wire.StreamAnswer.STREAMING:
            await self._take_copy(is_ahead=answer is wire.StreamAnswer.IS_AHEAD)
            if await self._stream() is not wire.StreamAnswer.STREAMING:
                raise Refused("it changed faster than its files were copied.", "Trying again.")
        if self._pair.record.keys and await trust.stored_keys(self._database):
            self._pair.change_record(keys=None)

    async def _stream(self) -> wire.StreamAnswer:
        """Files come first, since a position says that all which it names is here."""
        for owner, digest in await positions.whole_large_contents(self._database):
            await self._fetch(owner, digest)
        position = await positions.position_of(self._database)
        self._pair.stored = position.sequence
        return await self.call(wire.StreamFrom(position))

    async def _take_copy(self, *, is_ahead: bool) -> None:
        pair, size = self._pair, await self.call(wire.MakeCopy())
        log.info("Copying the active head's database.")
        self._database.copies.mkdir(0o700, exist_ok=True)
        path = self._database.copies / "arriving.db"
        try:
            path.touch(0o600)
            async with await trio.open_file(path, "wb") as file:
                while (offset := await file.tell()) < size:
                    await file.write(await self.call(wire.ReadCopy(offset)))
                await file.flush()
                await trio.to_thread.run_sync(os.fsync, file.fileno())
            await self._database.replace_with(path, former=self._place_for_former(is_ahead))
        finally:
            path.unlink(missing_ok=True)
        pair.change_record(keys=None)
        await pair.load_keys()
        if self._large.folder.exists():
            await self._large.unlink_all_but(await files.large_contents(self._database))

    def _place_for_former(self, is_ahead: bool) -> Path | None:
        """Commits that were never acknowledged are dropped. Any others are an administrator's."""
        if not (is_ahead or self._pair.machine.memory.was_alone):
            return None
        path = self._pair.folder / time.strftime("replaced-%Y%m%d-%H%M%S.db")
        cause = "This head was replaced while it worked alone"
        if is_ahead:
            cause = "The other head has gone on from an old copy of its state folder"
        log.warning(
            f"{cause}. This one has work that is not in the cluster's history. Its database is "
            f"kept as {path}; delete that when you have looked."
        )
        return path

    async def _fetch(self, owner: str, digest: str) -> None:
        whole, held = files.place_of(self._large.folder, owner, digest) / files.WHOLE, 0
        while not whole.exists():
            piece = await self.call(wire.ReadContent(owner, digest, held))
            if piece is None:  # A later commit has deleted it.
                return
            held = await self._large.write(owner, piece)

    # Keeping up.

    async def _store_for_ever(self) -> None:
        async for data in self._arrived:
            commits: list[Commit] = [framing.decode_with(_COMMITS, data)]
            # A deleted file may come again, so it is unlinked before any later commit is stored.
            while len(commits) < _COMMITS_AT_ONCE and not commits[-1].files:
                try:
                    commits.append(framing.decode_with(_COMMITS, self._arrived.receive_nowait()))
                except trio.WouldBlock:
                    break
            for change in commits[-1].files:
                if isinstance(change, ContentCompleted):
                    await self._fetch(change.owner, change.digest)
            await self._store(commits, is_small=len(commits) == 1 and len(data) < _SMALL_BYTES)
            self._pair.stored = commits[-1].sequence
            self.send(wire.CommitStored(self._pair.stored))
            await self._tidy(commits)

    async def _store(self, commits: list[Commit], *, is_small: bool) -> None:
        """In one transaction. The active head waits for it, so a short one skips the threads."""
        statements = [each for commit in commits for each in writes.statements_of(commit)]
        frees_room, began = any(map(writes.frees_room, commits)), trio.current_time()
        if is_small and self._is_disk_quick and not frees_room:
            await self._database.write_blocking(statements)
        else:
            await self._database.write(statements, from_reserve=frees_room)
        self._is_disk_quick = trio.current_time() - began < _QUICK_SECONDS

    async def _tidy(self, commits: list[Commit]) -> None:
        for change in commits[-1].files:
            if isinstance(change, ContentsDropped):
                await self._large.unlink(change.owner, change.digests)
        if any(map(trust.changes_keys, commits)):
            await self._pair.load_keys()
        if any(commit.erases_secrets for commit in commits):
            await self._database.empty_log()
        if any(map(writes.frees_room, commits)):
            self._shrinks_at = min(self._shrinks_at, trio.current_time() + _SHRINK_SECONDS)
        if trio.current_time() >= self._shrinks_at:
            self._shrinks_at = inf
            await self._database.shrink()
