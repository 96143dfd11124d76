"""The daemon's part in steps: it joins connections, and places the remote shell's calls."""

import os
from collections.abc import Callable
from contextlib import AsyncExitStack

import trio
from msgspec.structs import astuple, replace

from hpcnode.compute.connection.members import OUTAGES
from hpcnode.compute.connection.uplink import Dialler
from hpcnode.compute.launch import mpi
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.step_bundle import relay_bundle
from hpcnode.compute.supervisor.shepherd_link import ShepherdLink
from hpcnode.compute.supervisor.supervisor import Supervisor
from hpcnode.launcher import protocol as p
from hpcnode.launcher import shells
from hpcnode.launcher import stepframes as frames
from hpcnode.model.errors import HpcnodeError, Refused, Unreachable
from hpcnode.model.execution import inheritance
from hpcnode.model.text import native_bytes, portable
from hpcnode.protocol.connections import rpc
from hpcnode.protocol.connections.link import Link, relay
from hpcnode.protocol.node import Attach, SpeakFor
from hpcnode.protocol.steps import OpenStep, StartStep, StepSpec

_KEPT_BYTES = 1 << 20  # of each stream of a remote shell
_COOKIE_BYTES = 16
_NO_SHELL = 255  # as ssh exits when it cannot run the command


class StepRelay:
    def __init__(
        self,
        nursery: trio.Nursery,
        core: NodeCore,
        supervisor: Supervisor,
        head: Dialler,
        address: Callable[[], str],
    ) -> None:
        self._nursery, self._core, self._supervisor = nursery, core, supervisor
        self._head, self._address = head, address

    async def start(self, request: StartStep) -> None:
        lease, position = request.lease, request.position
        with trio.move_on_after(20):
            while not self._supervisor.shepherd_of(lease, position):
                if not self._core.holds(lease, position):
                    raise Refused(f"The task has ended on {self._supervisor.context.node}.")
                await trio.sleep(0.02)
        shepherd = self._supervisor.shepherd_of(lease, position)
        if not shepherd:
            raise Unreachable(f"The task has not started on {self._supervisor.context.node} yet.")
        is_older = shepherd.spec.step_fields < len(p.StepLaunchRequest._fields)
        if is_older and (request.spec.tunnel or request.spec.x11_cookie):
            raise Refused("The task began before its node was upgraded.", "Requeue it.")
        request.spec, *request.others = (
            self._contained(spec, request) for spec in (request.spec, *request.others)
        )
        self._nursery.start_soon(self._relay, shepherd, request)

    def _contained(self, spec: StepSpec, request: StartStep) -> StepSpec:
        if not spec.container:
            return spec
        context, grant = self._supervisor.context, self._core.grant(request.lease, request.position)
        if not context.containers.program:
            raise Refused(f"Node {context.node} has neither Apptainer nor Podman.")
        words = context.containers.for_step(spec.container, bool(grant and grant.gpus))
        return replace(spec, argv=[*map(portable, words), *spec.argv])

    async def _relay(self, shepherd: ShepherdLink, request: StartStep) -> None:
        head = None
        try:
            head = await self._head.dial()
            await rpc.call(head, Attach(request.channel), 30)
            async with AsyncExitStack() as stack:
                streams = []
                for spec in (request.spec, *request.others):
                    connection = trio.socket.from_stdlib_socket(shepherd.journal.connect())
                    streams.append(await stack.enter_async_context(trio.SocketStream(connection)))
                    launch = _step_request(request, spec)[: shepherd.spec.step_fields]
                    await streams[-1].send_all(p.frame((p.STEP, *launch)))
                if request.others:
                    await relay_bundle(head, streams)
                else:
                    await relay(head, Link(streams[0]))
        except (HpcnodeError, *OUTAGES):
            pass  # The client opens the step again.
        finally:
            if head:
                await head.close()

    def on_remote_shell(self, shepherd: ShepherdLink, message: p.Message) -> None:
        if shepherd.key and (grant := self._core.grant(*shepherd.key)):
            call, node, command, changes = message[1:5]
            limits, umask = message[5:7] or ({}, None)  # A shepherd of 0.1.0 tells neither.
            env = {_text(k): None if v is None else _text(v) for k, v in changes.items()}
            here = (self._supervisor.context.node, os.uname().nodename)
            scratch = _text(shepherd.scratch_of(shepherd.key))
            names = shepherd.setup.names if shepherd.setup else []
            shell = shells.choose([*names, *changes])
            spec = StepSpec(
                argv=[*map(_text, shell), _text(mpi.remote_command(command, self._address()))],
                env=inheritance.for_step(env, here, scratch),
                limits=limits,
                umask=umask,
                name=f"rsh-{grant.lease}-{call.decode()}",
                patience=None,
                anywhere=True,
            )
            request = OpenStep(grant.job, grant.lease, grant.position, _text(node), spec)
            self._nursery.start_soon(self._serve_call, shepherd, call, request)

    async def _serve_call(self, shepherd: ShepherdLink, call: bytes, request: OpenStep) -> None:
        client, kept = frames.StepClient(), {frames.STDOUT: bytearray(), frames.STDERR: bytearray()}
        client.send(frames.INPUT, b"")
        exit_code, pause = None, 0.0
        while exit_code is None and shepherd.key == (request.lease, request.position):
            await trio.sleep(pause)
            pause = min(pause * 2 + 0.05, 2.0)
            try:
                exit_code = await self._run_call(shepherd.spec.account, request, client, kept)
            except OUTAGES:
                pass
            except HpcnodeError as refusal:
                exit_code = _NO_SHELL
                kept[frames.STDERR] += f"hpcnode: {refusal}\n".encode()
        if exit_code is not None:
            shepherd.send_message(p.REMOTE_SHELL_ENDED, call, exit_code, *map(bytes, kept.values()))

    async def _run_call(
        self, account: str, request: OpenStep, client: frames.StepClient, kept: dict[int, bytearray]
    ) -> int:
        """The ending is not confirmed, so a daemon that restarts can ask for it again."""
        link = await self._head.dial()
        try:
            await rpc.call(link, SpeakFor(account), 90)
            await rpc.call(link, request, 90)
            client.begin()
            while True:
                await link.stream.send_all(bytes(client.to_send))
                client.to_send.clear()
                if not (received := await link.receive_bytes()):
                    raise EOFError
                for kind, data in client.receive(received):
                    if kind == frames.EXIT:
                        return int(frames.PAIR.unpack(data)[0])
                    if kind == frames.FAILED:
                        raise Refused(data.decode(errors="replace"))
                    kept[kind] += data[: _KEPT_BYTES - len(kept[kind])]
        finally:
            await link.close()


def _text(data: bytes) -> str:
    return portable(data.decode(errors="surrogateescape"))


def _step_request(request: StartStep, spec: StepSpec) -> p.StepLaunchRequest:
    return p.StepLaunchRequest(
        lease=request.lease,
        position=request.position,
        argv=list(map(native_bytes, spec.argv)),
        env={native_bytes(k): None if v is None else native_bytes(v) for k, v in spec.env.items()},
        cwd=native_bytes(spec.cwd),
        stdin=native_bytes(spec.stdin),
        stdout=native_bytes(spec.stdout),
        stderr=native_bytes(spec.stderr),
        append=spec.append,
        terminal=spec.terminal,
        cores=spec.cores,
        name=spec.name or request.channel,
        patience=spec.patience,
        anywhere=spec.anywhere,
        limits=spec.limits,
        umask=spec.umask,
        folders=tuple(map(native_bytes, inheritance.FOLDERS)),
        is_copy=spec.is_copy,
        tunnel=astuple(spec.tunnel) if spec.tunnel else None,
        x11_cookie=(spec.x11_cookie or b"")[:_COOKIE_BYTES],
        gpus=spec.gpus,
        world=(spec.world.name, spec.world.nodes, spec.world.rank) if spec.world else None,
    )
