"""A shell in a running job, over a WebSocket.

Binary messages are the terminal's input and output. The page's text messages are `_PageReport`s.
"""

import select
import signal
import socket
from contextlib import closing, suppress
from functools import partial
from typing import Annotated

import msgspec
import trio
from msgspec import Meta, Struct
from starlette.websockets import WebSocket

from hpcnode.client.inside.step_connection import StepConnection
from hpcnode.launcher import stepframes as frames
from hpcnode.model.errors import BadInput, Refused
from hpcnode.portal.endpoints import first_to_end
from hpcnode.portal.head_access import UserConnection, in_thread
from hpcnode.portal.job_channels import JobChannel, running_attempt
from hpcnode.portal.route import Id, Index, Name
from hpcnode.portal.sockets import messages_of, url_values
from hpcnode.portal.state import Portal
from hpcnode.protocol.steps import FindAttempt, StepSpec

_SHELL = ["/bin/sh", "-c", 'exec "${SHELL:-/bin/sh}"']
# Output that the page has yet to draw. With more, Ctrl-C would be slow to show its effect.
_UNDRAWN_BYTES = 256 << 10
_WAITING_INPUTS = 256

_Extent = Annotated[int, Meta(ge=1, le=2000)]


class _TerminalPlace(Struct):
    job: Id
    task: Id | None = None
    index: Index | None = None
    node: Name = ""
    rows: _Extent = 24
    columns: _Extent = 80


class _PageReport(Struct, forbid_unknown_fields=True):
    drawn: Annotated[int, Meta(ge=0)] = 0  # bytes since the last report
    size: tuple[_Extent, _Extent] | None = None  # rows and columns


async def serve_terminal(portal: Portal, browser: WebSocket, head: UserConnection) -> None:
    await browser.accept()
    place = url_values(browser, _TerminalPlace)
    wanted = FindAttempt(place.job, place.task, place.index)
    attempt = await in_thread(partial(running_attempt, head, wanted))
    spec = StepSpec(
        argv=_SHELL,
        env={"TERM": "xterm-256color"},
        terminal=(place.rows, place.columns),
        anywhere=True,
        owner_only=True,
    )
    step = StepConnection(head, attempt, place.node or attempt.nodes[0][0], spec)
    with closing(portal.channels.open(head, partial(_carry, step))) as shell:
        await _Terminal(browser, shell).run()


class _Terminal:
    def __init__(self, browser: WebSocket, shell: JobChannel) -> None:
        self._browser, self._shell = browser, shell
        self._undrawn, self._has_drawn = 0, trio.Event()
        # Input waits here, so that a report never waits behind what the shell does not read.
        self._put, self._inputs = trio.open_memory_channel[bytes](_WAITING_INPUTS)

    async def run(self) -> None:
        await first_to_end(self._show, self._listen, self._feed)

    async def _show(self) -> None:
        while data := await self._shell.receive():
            self._undrawn += len(data)
            await self._browser.send_bytes(data)
            while self._undrawn > _UNDRAWN_BYTES:
                self._has_drawn = trio.Event()
                await self._has_drawn.wait()

    async def _listen(self) -> None:
        try:
            async for message in messages_of(self._browser):
                if isinstance(message, str):
                    self._note(msgspec.json.decode(message, type=_PageReport))
                    continue
                for start in range(0, len(message), frames.CHUNK_BYTES):
                    chunk = message[start : start + frames.CHUNK_BYTES]
                    self._put.send_nowait(frames.pack(frames.INPUT, chunk))
        except msgspec.DecodeError as error:
            raise BadInput(f"That is no report of a terminal: {error}.") from None
        except trio.WouldBlock:
            raise Refused("More was typed or pasted than the shell reads.") from None

    def _note(self, report: _PageReport) -> None:
        self._undrawn -= report.drawn
        self._has_drawn.set()
        if report.size:
            self._put.send_nowait(frames.pack(frames.RESIZE, frames.PAIR.pack(*report.size)))

    async def _feed(self) -> None:
        async for frame in self._inputs:
            await self._shell.send(frame)


def _carry(step: StepConnection, local: socket.socket) -> None:
    """Frames come from `local`, and plain output goes there. Its end hangs the shell up."""
    with closing(step):
        with suppress(OSError):
            _relay(step, local)
        step.talk.send(frames.SIGNAL, bytes([signal.SIGHUP]))


def _relay(step: StepConnection, local: socket.socket) -> None:
    received = bytearray()
    step.connect()
    while step.stream:
        poll = select.poll()
        poll.register(step.stream, select.POLLIN)
        poll.register(local, select.POLLIN if step.talk.wants_input else 0)
        ready = dict(poll.poll())
        if ready.get(local.fileno(), 0) & select.POLLHUP:
            return
        if local.fileno() in ready:
            received += local.recv(frames.CHUNK_BYTES)
        for kind, data in step.advance() if step.stream.fileno() in ready else ():
            if kind == frames.FAILED:
                raise Refused(data.decode(errors="replace"))
            if kind == frames.EXIT:
                return
            local.sendall(data)
        while step.talk.wants_input and (frame := frames.unpack(received)):
            step.talk.send(*frame)
        step.flush()
