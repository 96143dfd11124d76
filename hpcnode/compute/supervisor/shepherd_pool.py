"""The node's shepherds: starting them, keeping idle ones a while, and cleaning up after them."""

import os
import secrets
from contextlib import suppress
from typing import Protocol

import trio

from hpcnode.compute.supervisor import containment
from hpcnode.compute.supervisor.instance_batches import Permits
from hpcnode.compute.supervisor.launcher_link import LauncherLink
from hpcnode.compute.supervisor.shepherd_link import ShepherdLink
from hpcnode.compute.supervisor.spool import Journal, Spool
from hpcnode.launcher import protocol as p
from hpcnode.launcher import spawning
from hpcnode.model.limits import MIB

_IDLE_SECONDS = 3.0
_REUSE_SECONDS = 5.0  # A shepherd keeps the groups that its user had when it was started.
_JOURNAL_BYTES = 16 * MIB  # after which a shepherd is replaced, so that its journal can go


class ShepherdOwner(Protocol):
    def on_message(self, shepherd: ShepherdLink, message: p.Message) -> None: ...

    async def on_exit(self, shepherd: ShepherdLink, cleared: trio.Event | None) -> None:
        """`cleared` is set once the launcher has killed what the shepherd left."""


class ShepherdPool:
    def __init__(self, nursery: trio.Nursery, spool: Spool, owner: ShepherdOwner) -> None:
        self.cgroups = containment.Cgroups(f"hpcnode-{spool.id}")
        self.live: set[ShepherdLink] = set()
        self._nursery, self._spool, self._owner = nursery, spool, owner
        self._launcher = LauncherLink(nursery)
        self._idle: dict[str, list[ShepherdLink]] = {}
        self._spare: p.ShepherdSpec | None = None
        self._is_closed = False

    def start_launcher(self) -> None:
        with suppress(OSError):  # The first task will try again.
            self._launcher.start()
        self.keep_a_spare()

    def keep_a_spare(self) -> None:
        """The next shepherd is forked ahead of its task. Until then it is no user's process."""
        if self.cgroups.root and not (self._spare or self._is_closed):
            name = secrets.token_hex(6)
            self._spare = p.ShepherdSpec(name, "", "", "", self.cgroups.path_for(name), b"")
            self._launcher.fork_spare(self._spare)

    async def close(self) -> None:
        self._is_closed = True
        await self._launcher.stop()
        self.cgroups.close()

    def take_idle(self, account: str, group: str) -> ShepherdLink | None:
        """One that has given up its rights cannot change its group."""
        idle = self._idle.get(account, [])
        for at in reversed(range(len(idle))):
            if idle[at].spec.group == group:
                return idle.pop(at)
        return None

    def start(self, node: str, account: str, group: str, scratch: str) -> ShepherdLink:
        """It can be given a request at once. Raises `OSError`."""
        name = self._spare.name if self._spare else secrets.token_hex(6)
        shepherd_dir, cgroup = f"{scratch}/{name}", self.cgroups.path_for(name)
        mark, step_fields = os.urandom(p.MARK_BYTES), len(p.StepLaunchRequest._fields)
        spec = p.ShepherdSpec(name, node, account, shepherd_dir, cgroup, mark, group, step_fields)
        journal = self._spool.open_journal(spec)
        try:
            listener = journal.listen()
            shepherd = ShepherdLink(spec, journal, journal.connect(), self._nursery)
            permits = shepherd.permits = Permits()
        except OSError:
            journal.release()
            raise

        self._spare = None

        async def launch() -> None:
            cleared = None
            # A failure now looks like a shepherd that died before it could start anything.
            with listener, suppress(OSError):
                descriptors = [listener.fileno(), journal.descriptor, permits.read_end]
                cleared = await self._launcher.fork(spec, descriptors)
            await self._supervise(shepherd, cleared)
            permits.close()

        self.live.add(shepherd)
        self._nursery.start_soon(launch)
        return shepherd

    def adopt(self, spec: p.ShepherdSpec, journal: Journal) -> ShepherdLink:
        """One that an earlier daemon started. Raises `OSError` if it is gone."""
        shepherd = ShepherdLink(spec, journal, journal.connect(), self._nursery)
        shepherd.is_reusable = False  # It may be of another release.
        shepherd.send_message(p.ADOPT)
        self.live.add(shepherd)
        self._nursery.start_soon(self._supervise, shepherd, None)
        return shepherd

    def reuse_or_stop(self, shepherd: ShepherdLink, since: float) -> None:
        is_recent = since < shepherd.created_at + _REUSE_SECONDS
        if shepherd.is_reusable and is_recent and shepherd.journal_bytes < _JOURNAL_BYTES:
            shepherd.idle_since = since
            self._idle.setdefault(shepherd.spec.account, []).append(shepherd)
        else:
            shepherd.stop()

    def stop_idle(self, account: str | None = None) -> None:
        """Those of one account, or all."""
        names = list(self._idle) if account is None else [account]
        for name in names:
            for shepherd in self._idle.pop(name, ()):
                shepherd.stop()

    def stop_long_idle(self, now: float) -> None:
        for idle in self._idle.values():
            while idle and idle[0].idle_since + _IDLE_SECONDS < now:
                idle.pop(0).stop()

    async def _supervise(self, shepherd: ShepherdLink, cleared: trio.Event | None) -> None:
        await shepherd.listen(self._owner.on_message)
        if shepherd in (idle := self._idle.get(shepherd.spec.account, [])):
            idle.remove(shepherd)
        await self._owner.on_exit(shepherd, cleared)
        self.live.discard(shepherd)


async def clean_up_after(spec: p.ShepherdSpec, pid: int, *, was_orderly: bool) -> None:
    """Kill what a shepherd left, and remove its cgroup and its folder."""
    await containment.kill_survivors(spec, pid, was_orderly=was_orderly)
    containment.remove_cgroup(spec.cgroup)
    with trio.move_on_after(5):
        shepherd_dir = os.fsencode(spec.shepherd_dir)
        await trio.to_thread.run_sync(spawning.remove_tree, shepherd_dir, abandon_on_cancel=True)
