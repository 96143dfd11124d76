"""One run of the real `serve_head`, which can be frozen or killed between any two of its steps."""

import os
from collections import deque
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from contextvars import ContextVar
from math import inf
from types import SimpleNamespace
from unittest import mock

import trio

from hpcnode.head import role
from hpcnode.head.runtime.dispatcher import Dispatcher
from hpcnode.head.standby import calling, joining, pair, record, serving, trust
from hpcnode.head.state.effects import Send
from hpcnode.head.store import writes
from hpcnode.head.store.positions import position_after
from hpcnode.model.errors import HpcnodeError
from hpcnode.protocol.connections.link import LINK_ERRORS, Link
from tests.simulation.disk import SimDatabase
from tests.simulation.invariants.history import position_on
from tests.simulation.pair.etcd import EtcdClient

_CURRENT = ContextVar("process", default=None)
_current = _CURRENT.get


class _RunQueue(deque):
    """Trio's own, but a task whose process does not run is set aside."""

    def append(self, task):
        process = task.context.get(_CURRENT)
        if process and not process.runs:
            process.held_tasks.append(task)
        else:
            super().append(task)


class _Database(SimDatabase):
    def __init__(self, machine):
        super().__init__(machine.world, machine.disk, machine.crash)
        self.path, self.copies = machine.folder / "head.db", machine.folder / "copies"

    async def write(self, statements, **options):
        """A change of role does not stop a transaction."""
        await trio.lowlevel.checkpoint_if_cancelled()
        with trio.CancelScope(shield=True):
            await super().write(statements, **options)

    write_blocking = write

    async def copy(self, target):
        target.write_bytes(self._disk.connection.serialize())
        await trio.sleep(0.05)

    async def replace_with(self, copy, *, former):
        async with self._writing:
            self._disk.load(copy.read_bytes())
            with trio.CancelScope(shield=True):
                await trio.sleep(0.05)


class ActiveServer:
    """In place of the one that speaks TLS. It tells the history what this head acts on."""

    def __init__(self, head, serve_peer):
        process = _current()
        self.head, self.dispatcher, self._serve_peer = head, Dispatcher(head), serve_peer
        self._machine, self._history = process.machine, process.machine.heads.history
        self.term, self._position = process.pair.machine.memory.term, position_on(process.disk)
        self._history.leads(self._machine, self.term)
        self._perform, head.engine.perform = head.engine.perform, self._perform_watched
        head.engine.on_commit.append(self._committed)

    def _committed(self, commit, _):
        self._position = position_after(commit)
        self.speak()

    def _perform_watched(self, effect):
        if isinstance(effect, Send):
            self.speak()
        self._perform(effect)

    def speak(self):
        if self._machine.is_believed:
            self._history.acts_on(self._machine, self.term, self._position)

    async def serve(self, stream, *, is_local):
        with closing(stream), suppress(HpcnodeError, *LINK_ERRORS):
            link = Link(stream)
            await link.greet("The caller")
            await self._serve_peer(link)


class Process:
    """It is also the head's sockets, whose callers wait while it changes its role."""

    port, path = 1, "/simulated/socket"

    def __init__(self, machine, token):
        self.machine, self.world, self.disk = machine, machine.world, machine.disk
        self.addresses = [machine.address]
        self.runs, self.held_tasks, self.streams = True, [], []
        self.pair = self.server = None
        self.scope = trio.CancelScope()
        self._visit, self._visits = trio.open_memory_channel(inf)
        machine.heads.processes.append(self)
        self.world.start_task(self._run, token)

    def __str__(self):
        return self.machine.name

    async def _run(self, token):
        _CURRENT.set(self)
        _keep_open, reloads = trio.open_memory_channel(0)
        with self.scope:
            try:
                await role.serve_head(self.machine.config, reloads, token)
            except* HpcnodeError as refusals:
                if self.machine.process is self:
                    cause = refusals.exceptions[0].cause
                    self.machine.was_removed |= "was removed" in cause
                    self.machine.crash(f"stops: {cause}")

    def resume(self):
        self.runs, held, self.held_tasks = True, self.held_tasks, []
        _runner().runq.extend(held)
        self.world.wake_trio()

    def visit(self, function):
        """It is called in a task of this process, with the server of the role that it then has."""
        self._visit.send_nowait(function)
        self.world.wake_trio()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    async def open(self, former_port):
        pass

    async def serve(self, nursery, handler):
        async def accept():
            try:
                async for function in self._visits:
                    nursery.start_soon(function, handler.__self__)
            finally:
                self.server = None

        self.server = handler.__self__
        nursery.start_soon(accept)


def _runner():
    return trio._core._run.GLOBAL_RUN_CONTEXT.runner


@asynccontextmanager
async def _open_database(path):
    yield _Database(_current().machine)


def _make_pair(*arguments):
    _current().pair = pair.Pair(*arguments)
    return _current().pair


def _clocks(inherited_offset=None):
    own = _current().machine.clocks
    return SimpleNamespace(
        inherited_offset=inherited_offset,
        boot_id=own.boot_id,
        since_boot=own.since_boot,
        wall=own.wall,
    )


async def _commit_noted(database, changes, *, commit=writes.commit, **options):
    process = _current()
    process.machine.heads.history.made(process.disk, changes)
    await commit(database, changes, **options)


async def _idle(*_, task_status=trio.TASK_STATUS_IGNORED):
    task_status.started()
    await trio.sleep_forever()


async def _no_authority(_):
    return ""


def _patches():
    def named():
        return _current().machine.name

    def new_id():
        return f"{named()}-{len(_current().machine.heads.processes)}"

    def as_given(value, *_):
        return value

    trusting = SimpleNamespace(cluster="home", calling=None, answering=None)
    return (
        mock.patch.multiple(
            role,
            claim_folder=lambda _: os.open(os.devnull, os.O_RDONLY),
            open_database=_open_database,
            listening=SimpleNamespace(HeadSockets=lambda _: _current()),
            Etcd=lambda _: EtcdClient(_current().machine),
            Pair=_make_pair,
            Server=ActiveServer,
            SystemClocks=_clocks,
            host_name=named,
            serving=SimpleNamespace(serve=_idle),
            expiry=SimpleNamespace(warn_for_ever=_idle),
            purge_for_ever=_idle,
            PortalProcess=lambda *_: mock.Mock(),
            gc=mock.Mock(),
            resource=mock.Mock(getrlimit=lambda _: (0, 0)),
        ),
        mock.patch.object(role.reloading, "follow", _idle),
        mock.patch.object(pair, "SystemClocks", _clocks),
        mock.patch.multiple(record, host_name=named, new_id=new_id),
        mock.patch.object(trust, "refuse_early", mock.AsyncMock(return_value=False)),
        mock.patch.object(trust, "PeerTrust", return_value=trusting),
        mock.patch.multiple(calling, _connect=lambda *_: _current().machine.call_other()),
        mock.patch.multiple(
            serving,
            tls_stream=as_given,
            certificates=SimpleNamespace(identity_of=lambda role: SimpleNamespace(role=role)),
        ),
        mock.patch.multiple(
            joining,
            pinned_context=as_given,
            certificates=SimpleNamespace(is_same_cluster=lambda *_: True),
            AuthorityDial=lambda addresses, *_: SimpleNamespace(address=addresses[0]),
            async_dialling=SimpleNamespace(
                fetch_authority=_no_authority,
                connect=lambda _: _current().machine.call_other_to_join(),
            ),
        ),
        mock.patch.object(writes, "commit", _commit_noted),
        mock.patch("os.fsync"),
    )


@contextmanager
def simulated_machines():
    """What `serve_head` asks of its machine comes from the simulated one on which it runs."""
    runner = _runner()
    runner.runq = _RunQueue(runner.runq)
    with ExitStack() as stack:
        for patch in _patches():
            stack.enter_context(patch)
        yield
