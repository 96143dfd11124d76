"""The node's shepherds: hiring them, keeping idle ones a while, and clearing up after them."""

import os
import secrets
from contextlib import suppress
from typing import Protocol

import trio

from hpcnode.compute.supervisor import containment
from hpcnode.compute.supervisor.batches import Tickets
from hpcnode.compute.supervisor.launcher_link import Launcher
from hpcnode.compute.supervisor.shepherds import Shepherd
from hpcnode.compute.supervisor.spool import Journal, Spool
from hpcnode.launcher import protocol as p
from hpcnode.launcher import spawning
from hpcnode.model.limits import MIB

_IDLE_SECONDS = 3.0
_REUSE_SECONDS = 5.0  # A shepherd keeps the groups that its user had when it was hired.
_JOURNAL_BYTES = 16 * MIB  # after which a shepherd is replaced, so that its journal can go


class Employer(Protocol):
    def on_message(self, shepherd: Shepherd, message: p.Message) -> None: ...

    async def on_exit(self, shepherd: Shepherd, cleared: trio.Event | None) -> None:
        """`cleared` is set once the launcher has killed what the shepherd left."""


class Crew:
    def __init__(self, nursery: trio.Nursery, spool: Spool, employer: Employer) -> None:
        self.cgroups = containment.Cgroups(f"hpcnode-{spool.id}")
        self.members: set[Shepherd] = set()
        self._nursery, self._spool, self._employer = nursery, spool, employer
        self._launcher = Launcher(nursery)
        self._idle: dict[str, list[Shepherd]] = {}

    def warm_up(self) -> None:
        with suppress(OSError):  # The first task will try again.
            self._launcher.start()

    def take_idle(self, account: str, group: str) -> Shepherd | None:
        """One that has given up its rights cannot change its group."""
        idle = self._idle.get(account, [])
        for at in reversed(range(len(idle))):
            if idle[at].post.group == group:
                return idle.pop(at)
        return None

    def hire(self, node: str, account: str, group: str, scratch: str) -> Shepherd:
        """It can be given an order at once. Raises `OSError`."""
        name = secrets.token_hex(6)
        home, cgroup = f"{scratch}/{name}", self.cgroups.path_for(name)
        mark, step_fields = os.urandom(p.MARK_BYTES), len(p.StepOrder._fields)
        post = p.Post(name, node, account, home, cgroup, mark, group, step_fields)
        journal = self._spool.open_journal(post)
        try:
            listener = journal.listen()
            shepherd = Shepherd(post, journal, journal.connect(), self._nursery)
            tickets = shepherd.tickets = Tickets()
        except OSError:
            journal.release()
            raise

        async def launch() -> None:
            cleared = None
            # A failure now looks like a shepherd that died before it could start anything.
            with listener, suppress(OSError):
                descriptors = [listener.fileno(), journal.descriptor, tickets.outlet]
                cleared = await self._launcher.fork(post, descriptors)
            await self._attend_to(shepherd, cleared)
            tickets.close()

        self.members.add(shepherd)
        self._nursery.start_soon(launch)
        return shepherd

    def adopt(self, post: p.Post, journal: Journal) -> Shepherd:
        """One that an earlier daemon hired. Raises `OSError` if it is gone."""
        shepherd = Shepherd(post, journal, journal.connect(), self._nursery)
        shepherd.is_reusable = False  # It may be of another release.
        shepherd.tell(p.ADOPT)
        self.members.add(shepherd)
        self._nursery.start_soon(self._attend_to, shepherd, None)
        return shepherd

    def rest(self, shepherd: Shepherd, since: float) -> None:
        is_recent = since < shepherd.hired_at + _REUSE_SECONDS
        if shepherd.is_reusable and is_recent and shepherd.journal_bytes < _JOURNAL_BYTES:
            shepherd.idle_since = since
            self._idle.setdefault(shepherd.post.account, []).append(shepherd)
        else:
            shepherd.dismiss()

    def dismiss_idle(self, account: str | None = None) -> None:
        """Those of one account, or all."""
        for name in list(self._idle) if account is None else [account]:
            for shepherd in self._idle.pop(name, ()):
                shepherd.dismiss()

    def dismiss_long_idle(self, now: float) -> None:
        for idle in self._idle.values():
            while idle and idle[0].idle_since + _IDLE_SECONDS < now:
                idle.pop(0).dismiss()

    async def _attend_to(self, shepherd: Shepherd, cleared: trio.Event | None) -> None:
        await shepherd.listen(self._employer.on_message)
        if shepherd in (idle := self._idle.get(shepherd.post.account, [])):
            idle.remove(shepherd)
        await self._employer.on_exit(shepherd, cleared)
        self.members.discard(shepherd)


async def clear_away(post: p.Post, pid: int, *, was_orderly: bool) -> None:
    """Kill what a shepherd left, and remove its cgroup and its folder."""
    await containment.kill_survivors(post, pid, was_orderly=was_orderly)
    containment.remove_cgroup(post.cgroup)
    with trio.move_on_after(5):
        home = os.fsencode(post.home)
        await trio.to_thread.run_sync(spawning.remove_tree, home, abandon_on_cancel=True)
