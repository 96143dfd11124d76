"""Guests in virtual accounts. The head says who gets which; the node cleans it in between.

Before a guest's first process starts, the node has on disk that the account is that guest's.
The record goes only after a whole clean-up, so no crash leaves one guest's files to the next.
"""

import logging
import os
import pwd
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
import trio

from hpcnode.compute.accounts.cleanup import clean_account
from hpcnode.compute.accounts.unix_accounts import check_pool
from hpcnode.compute.hardware import machine
from hpcnode.compute.state.effects import Start
from hpcnode.compute.supervisor.hooks import AttemptSetup, SetupFailed
from hpcnode.compute.supervisor.supervisor import Supervisor
from hpcnode.model.errors import Refused
from hpcnode.model.execution import staging
from hpcnode.model.states import Cause
from hpcnode.model.text import native_bytes, printable
from hpcnode.protocol.admin.accounts import CleanIdleAccounts
from hpcnode.protocol.node import FindUnknownUsers, Result
from hpcnode.security.files import write_private
from hpcnode.staging.folders import rights_of

log = logging.getLogger(__name__)

_VERSION = 1


class _LedgerFile(msgspec.Struct):
    version: int = _VERSION
    known: dict[str, int] = {}  # accounts that have served, with their user ids
    guests: dict[str, str] = {}  # by account, until it has been cleaned


class AccountLedger:
    """The pool, and whose leftover files each account may hold."""

    def __init__(self, state_dir: Path, pool: Sequence[str]) -> None:
        self._path = state_dir / "accounts.json"
        try:
            self.stored = msgspec.json.decode(self._path.read_bytes(), type=_LedgerFile)
        except (OSError, ValueError):
            self.stored = _LedgerFile()  # An account with no guest on record is cleaned before use.
        if self.stored.version > _VERSION:
            raise Refused(f"{self._path} is from a newer release.", "Upgrade hpcnode here.")
        self.pool: frozenset[str] = frozenset()
        self.set_pool(pool)
        self._lock = trio.Lock()

    def set_pool(self, pool: Sequence[str]) -> None:
        check_pool(pool, self.stored.known)
        self.stored.known = {name: pwd.getpwnam(name).pw_uid for name in pool} | {
            name: uid for name, uid in self.stored.known.items() if name in self.stored.guests
        }
        self.pool = frozenset(pool)

    async def record(self, account: str, guest: str | None) -> None:
        async with self._lock:
            guests = {name: who for name, who in self.stored.guests.items() if name != account}
            if guest:
                guests[account] = guest
            data = msgspec.json.encode(_LedgerFile(_VERSION, self.stored.known, guests))
            await trio.to_thread.run_sync(write_private, self._path, data)
            self.stored.guests = guests


class Guests:
    name = "guests"

    def __init__(
        self,
        nursery: trio.Nursery,
        supervisor: Supervisor,
        ledger: AccountLedger,
        set_fault: Callable[[str, str], None],
    ) -> None:
        self._set_fault = set_fault
        self._nursery, self._supervisor, self._ledger = nursery, supervisor, ledger
        self._locks: defaultdict[str, trio.Lock] = defaultdict(trio.Lock)
        self._clean: set[str] = set()
        self._last_lease: dict[str, int] = {}
        self._entries: dict[str, pwd.struct_passwd] = {}
        self._homes: dict[str, bytes] = {}  # empty for an account that has none

    async def find_unknown_users(self, request: FindUnknownUsers) -> list[str]:
        """A pool account counts as unknown, or it could leave a job for its next guest."""

        def look_up() -> list[str]:
            pool = self._ledger.pool
            return [user for user in request.users if user in pool or not machine.has_account(user)]

        return await trio.to_thread.run_sync(look_up, abandon_on_cancel=True)

    def concerns(self, start: Start) -> bool:
        job = start.job
        if job.account == job.owner and job.account not in self._ledger.pool:
            return False
        self._last_lease[job.account] = max(start.grant.lease, self._last_lease.get(job.account, 0))
        return True

    async def before(self, setup: AttemptSetup) -> str:
        start, name = setup.start, setup.account
        try:
            async with self._locks[name]:
                if self._ledger.stored.guests.get(name) != start.job.owner:
                    await self._assign(name, start.job.owner)
                elif name not in self._entries:
                    await trio.to_thread.run_sync(self._look_up, name)
        except OSError as error:
            message = (
                f"The virtual account {name} on {self._supervisor.context.node} cannot be used"
            )
            log.error("%s: %s.", message, error)
            raise SetupFailed(Cause.NODE_FAULT, f"{message}: {error.strerror}.") from None
        spec = start.lease.spec
        if "SHELL" not in (spec.env or ()) and "SHELL" not in start.job.env:
            setup.env[b"SHELL"] = b"/bin/sh"  # The account's own refuses logins.
        if not (spec.workdir or staging.stages(spec) or await self._can_enter(name, start)):
            setup.lacks_submit_folder, setup.workdir = True, self._homes[name]
        return ""

    async def after(self, note: str, result: Result) -> Result:
        return result

    async def _assign(self, name: str, guest: str) -> None:
        if name not in self._ledger.pool:
            raise OSError(0, "it is no longer in the pool")
        if name not in self._clean:
            await self._clean_account(name)
        self._clean.discard(name)
        await self._ledger.record(name, guest)
        log.info("The virtual account %s now serves %s.", name, printable(guest))

    async def _can_enter(self, name: str, start: Start) -> bool:
        """Another site's folder means nothing here, even if one has the same name."""
        account = self._entries[name]

        def can_enter() -> bool:
            with rights_of((account.pw_uid, account.pw_gid)):
                return os.path.isdir(native_bytes(start.origin.cwd) + b"/.")

        is_local = start.job.is_local_name or "@" not in start.job.owner
        return is_local and await trio.to_thread.run_sync(can_enter, abandon_on_cancel=True)

    def _look_up(self, name: str) -> pwd.struct_passwd:
        try:
            account = pwd.getpwnam(name)
        except KeyError:
            raise OSError(0, "it has been removed") from None
        if account.pw_uid != self._ledger.stored.known.get(name):
            raise OSError(0, "its user id has changed")
        home = account.pw_dir
        has_home = os.path.isdir(home) and os.lstat(home).st_uid == account.pw_uid
        self._entries[name], self._homes[name] = account, os.fsencode(home) if has_home else b""
        return account

    async def _clean_account(self, name: str) -> None:
        self._supervisor.shepherds.stop_idle(name)
        folders = [self._supervisor.scratch]
        await trio.to_thread.run_sync(lambda: clean_account(self._look_up(name), folders))
        self._clean.add(name)
        self._set_fault(f"clean {name}", "")

    async def clean_idle_accounts(self, request: CleanIdleAccounts) -> None:
        for name in self._ledger.stored.guests.keys() - request.held:
            self._nursery.start_soon(self._clean_if_idle, name, request.lease)

    async def _clean_if_idle(self, name: str, as_of_lease: int) -> None:
        async with self._locks[name]:
            if name in self._ledger.stored.guests and self._last_lease.get(name, 0) <= as_of_lease:
                try:
                    await self._clean_account(name)
                    await self._ledger.record(name, None)
                except OSError as error:
                    self._clean.discard(name)
                    fault = f"The virtual account {name} cannot be cleaned: {error}."
                    self._set_fault(f"clean {name}", fault)
