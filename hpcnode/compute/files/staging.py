"""An attempt's private folder: its inputs before it starts, and its outputs before its result.

The daemon works in that folder with the account's rights, and follows no link there.
"""

import os
import pwd
import re
import secrets
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

import msgspec
import trio
from msgspec import Struct, structs

from hpcnode.compute.accounts.cleanup import remove_folder
from hpcnode.compute.connection.uplink import Dialler
from hpcnode.compute.files.input_cache import InputCache
from hpcnode.compute.files.private_folders import is_own, list_own, make_private
from hpcnode.compute.files.transfer_links import TransferLinks
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.state.effects import Start
from hpcnode.compute.supervisor.hooks import AttemptSetup, SetupFailed
from hpcnode.compute.supervisor.supervisor import Supervisor
from hpcnode.model.errors import HpcnodeError, NotFound, Refused
from hpcnode.model.execution import staging
from hpcnode.model.states import Cause
from hpcnode.model.text import quoted
from hpcnode.protocol.files import Entry, KeepOutputs
from hpcnode.protocol.node import Result
from hpcnode.staging import packing, transfer
from hpcnode.staging.folders import Folder, opened, rights_of

T = TypeVar("T")
Account = tuple[int, int]  # user and group

_PRUNE_SECONDS = 20.0


class _Note(Struct):
    """All that `after` needs, also in a daemon that was restarted meanwhile."""

    folder: str
    owner: str
    account: Account
    outputs: list[str]
    instance: staging.Instance
    version: int = 1


class Staging:
    name = "staging"

    def __init__(
        self, core: NodeCore, supervisor: Supervisor, head: Dialler, spool_id: str
    ) -> None:
        self._core, self._supervisor, self._spool_id = core, supervisor, spool_id
        self._node = supervisor.context.node
        self._head = TransferLinks(head)
        self._cache = InputCache(self._head)
        self._claims: dict[str, dict[str, str]] = {}  # on the cache, by private folder

    @property
    def _area(self) -> str:
        return f"{self._supervisor.scratch}/staged-{self._spool_id}"

    def concerns(self, start: Start) -> bool:
        return staging.stages(start.lease.spec) or start.job.account != start.job.owner

    async def before(self, setup: AttemptSetup) -> str:
        start, spec = setup.start, setup.start.lease.spec
        outputs = [] if start.lease.companion else staging.outputs_of(spec)
        if spec.checkpointable and not self._supervisor.context.checkpoint_dir:
            self._refuse_to_lose_checkpoints(setup)
        # A guest's home is emptied, so files that it names by relative paths have to go back.
        is_needed = setup.lacks_submit_folder and (outputs or not setup.workdir)
        if not (staging.stages(spec) or is_needed):
            return ""
        area, grant = self._area, start.grant
        folder = f"{area}/{grant.lease}.{grant.position}.{secrets.token_hex(4)}"
        try:
            account = await self._stage_in(area, folder, setup)
        except BaseException as error:
            await self._clear(folder)
            if isinstance(error, OSError):
                what = "The private folder" if error.filename in (None, folder) else "The input"
                name = quoted(error.filename or folder, 200)
                message = f"{what} {name} cannot be made on {self._node}: {error.strerror}."
                raise SetupFailed(Cause.NODE_FAULT, message) from None
            if isinstance(error, HpcnodeError):
                message = f"Its inputs could not be brought to {self._node}. {error}"
                raise SetupFailed(Cause.TRANSFER, message) from None
            raise
        setup.workdir = setup.env[b"HPCNODE_SCRATCH"] = os.fsencode(folder)
        note = _Note(folder, start.job.owner, account, outputs, (start.index, start.item))
        return msgspec.json.encode(note).decode()

    def _refuse_to_lose_checkpoints(self, setup: AttemptSetup) -> None:
        if setup.lacks_submit_folder or staging.stages(setup.start.lease.spec):
            raise SetupFailed(
                Cause.START_FAILED,
                f"Its checkpoints would be lost with its private folder on {self._node}. "
                "Ask an administrator to set checkpoint_dir there.",
            )

    async def _stage_in(self, area: str, folder: str, setup: AttemptSetup) -> Account:
        start, spec = setup.start, setup.start.lease.spec
        owner, files = start.job.owner, start.origin.files
        entries, shared = [], {}
        if staging.stages(spec) and staging.inputs_of(spec):
            manifest = await self._cache.manifest(owner, files) if files else None
            entries = transfer.inputs_for(manifest, spec, (start.index, start.item))
            names = start.item if isinstance(start.item, dict) else ()
            fixed = [text for text in staging.inputs_of(spec) if not staging.varies(text, names)]
            for_all = structs.replace(spec, stage_in=fixed, stdin=None)
            shared = transfer.stored_sizes(transfer.inputs_for(manifest, for_all, (None, None)))
        with closing(packing.Unpacker(Folder(folder), entries, durable=False)) as unpacker:

            def begin() -> Account:
                account = self._find_account(setup.account)
                make_private(area, folder, account)
                with rights_of(account):
                    unpacker.write_carried()
                return account

            account = await trio.to_thread.run_sync(begin)
            if shared := {d: size for d, size in unpacker.sizes.items() if d in shared}:
                cache = f"{area}/cache"
                paths = self._claims[folder] = self._cache.claim(cache, owner, shared)
                await self._cache.fill(cache, owner, files, paths, shared)
                try:
                    await trio.to_thread.run_sync(_copy_cached, paths, unpacker, account)
                except (Refused, FileNotFoundError):
                    self._cache.invalidate(paths)
                    raise OSError(0, "its cached inputs were damaged or removed") from None
            sink = partial(_as, account, unpacker.put)
            await transfer.copy(unpacker.sizes, transfer.source_at(self._head, owner), sink)
        return account

    def _find_account(self, name: str) -> Account:
        if os.geteuid() != 0:
            return os.geteuid(), os.getegid()  # The shepherd refuses any other.
        try:
            entry = pwd.getpwnam(name)
        except (KeyError, ValueError):
            message = f"There is no account {quoted(name)} on {self._node}."
            raise SetupFailed(Cause.START_FAILED, f"{message} Ask an administrator.") from None
        return entry.pw_uid, entry.pw_gid

    async def after(self, note: str, result: Result) -> Result:
        if not note:
            return result
        terms, problem = msgspec.json.decode(note, type=_Note), ""
        if terms.outputs and result.exit_code is not None:
            problem = await self._send_outputs(terms, result)
        await self._clear(terms.folder)
        if problem and result.cause is Cause.SUCCESS:
            return structs.replace(result, cause=Cause.TRANSFER, message=problem)
        return result

    async def _send_outputs(self, note: _Note, result: Result) -> str:
        """After a restart the folder may be gone, and then the head repeats its first answer."""
        folder, selection = Folder(note.folder), staging.Selection(note.outputs, note.instance)
        upload = f"{result.lease}.{result.position}"
        try:
            entries, problem = await _as(
                note.account, packing.collect, folder, selection, note.account[0], _check_cancelled
            )
        except (OSError, HpcnodeError) as error:
            entries, problem = [], f"Its outputs could not be read. {error}"
        paths = {entry.digest: entry.path for entry in entries}
        source = partial(_as, note.account, packing.read_spans, folder, paths)
        small: list[Entry] = [entry for entry in entries if entry.data is not None]

        async def offer(offered: list[Entry]) -> str:
            sink = transfer.sink_at(self._head, note.owner, upload)
            await transfer.copy(transfer.stored_sizes(offered), source, sink)
            keep = KeepOutputs(result.lease, result.position, offered, problem)
            return await self._head.call(keep)

        for offered in (entries, small, []):  # Past the quota, a short log still helps.
            try:
                with suppress(NotFound):  # A head short of room may drop what came first.
                    return await offer(offered)
                return await offer(offered)
            except HpcnodeError as refusal:
                if offered is entries:
                    problem = f"Its outputs could not be stored. {refusal}"
        return problem

    async def _clear(self, folder: str) -> None:
        self._cache.release(self._claims.pop(folder, {}))
        with trio.move_on_after(5, shield=True):
            await trio.to_thread.run_sync(_remove, folder, abandon_on_cancel=True)

    async def prune_forever(self) -> None:
        """A crash can leave a folder that no attempt's note names."""
        try:
            while True:
                area = self._area
                if (names := await trio.to_thread.run_sync(list_own, area)) is not None:
                    for name in names:
                        key = re.fullmatch(r"(\d+)\.(\d+)\.\w+", name)
                        if key and not self._core.holds(int(key[1]), int(key[2])):
                            await self._clear(f"{area}/{name}")
                    await self._cache.prune(f"{area}/cache")
                await self._head.close_if_unused()
                await trio.sleep(_PRUNE_SECONDS)
        finally:
            await self._head.close_idle()

    async def close(self) -> None:
        """Leave nothing but the folders of tasks that go on, and transfers to be resumed."""
        area = self._area
        if list_own(area) is not None:
            await self._cache.prune(f"{area}/cache", idle_seconds=0)
            for folder in (f"{area}/cache", area):
                with suppress(OSError):
                    os.rmdir(folder)


async def _as(account: Account, work: Callable[..., T], *values: object) -> T:
    def run() -> T:
        with rights_of(account):
            return work(*values)

    return await trio.to_thread.run_sync(run)


def _check_cancelled(_: int) -> None:
    trio.from_thread.check_cancelled()


def _copy_cached(paths: dict[str, str], unpacker: packing.Unpacker, account: Account) -> None:
    for digest, path in paths.items():
        with opened(path, os.O_RDONLY) as source, rights_of(account):
            unpacker.copy_in(digest, source, _check_cancelled)


def _remove(folder: str) -> None:
    try:
        if is_own(os.path.dirname(folder)):
            remove_folder(folder)
    except OSError:
        pass  # `prune_forever` tries again.
