"""One request: check the caller, run its handler once, and answer when the disk agrees."""

import logging
from contextlib import suppress

import trio
from msgspec import Raw

from hpcnode.head.events.requests import RequestAnswered
from hpcnode.head.runtime import auditing, callers, registry
from hpcnode.head.runtime.engine import RolledBack, own_fault
from hpcnode.head.runtime.registry import Handler, Then, TryAgain
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Caller, Role, check_access
from hpcnode.head.store.database import StoreFailure
from hpcnode.model.errors import HpcnodeError, NotPermitted, Refused
from hpcnode.model.since import readable_in
from hpcnode.model.text import quoted
from hpcnode.protocol import files, framing
from hpcnode.protocol.framing import Call, Reply
from hpcnode.version import PROTOCOL

log = logging.getLogger(__name__)

_TRIES = 20
_COMPLAINTS_A_MINUTE = 30
_STORING = (files.PutFiles, files.MarkDelivered)  # They make their own commits.


class Dispatcher:
    def __init__(self, head: Head) -> None:
        self._head = head
        self._complaints = (0.0, 0)
        self._refusals = auditing.RefusalRecorder(head)
        self._in_progress: dict[str, trio.Event] = {}

    def complain(self, text: str) -> None:
        """Log a refusal, but not so many that an anonymous caller could fill the disk."""
        since, count = self._complaints
        if trio.current_time() > since + 60:
            since, count = trio.current_time(), 0
        self._complaints = since, count + 1
        if count < _COMPLAINTS_A_MINUTE:
            log.warning(text)

    async def answer(self, caller: Caller, call: Call) -> tuple[Reply, Then | None]:
        handler = None
        try:
            handler = registry.HANDLERS.get(call.request_name("the head"))
            if handler is None:
                raise Refused(
                    f"This head does not know the request {quoted(call.name)}.", "Upgrade the head."
                )
            callers.check_certificate(self._head.state, caller)
            check_access(caller, handler.access)
            key = f"{caller.name} {call.key[:64]}" if call.key and handler.remembered else ""
            while key in self._in_progress:
                await self._in_progress[key].wait()
            if key:
                self._in_progress[key] = trio.Event()
            try:
                return await self._run(handler, caller, call, key)
            finally:
                if key:
                    self._in_progress.pop(key).set()
        except HpcnodeError as error:
            if caller.role is not Role.USER:
                self.complain(f"Turned away {caller}: {error.cause}")
            if handler and isinstance(error, NotPermitted):
                with suppress(HpcnodeError):  # What cannot be read was no attempt at anything.
                    request = framing.decode(call.body, handler.request)
                    await self._refusals.record(caller, request, error)
            return Reply.of_error(error), None
        except StoreFailure as error:
            remedy = "An administrator should check its disk, and may need `hpcnode restore`."
            refusal = Refused(f"The head cannot read its database: {error}.", remedy)
            return Reply.of_error(refusal), None

    async def _run(
        self, handler: Handler, caller: Caller, call: Call, key: str
    ) -> tuple[Reply, Then | None]:
        head, engine = self._head, self._head.engine
        request = framing.decode(call.body, handler.request)
        if caller.read_only and (handler.writes or request.act() or type(request) in _STORING):
            raise NotPermitted(
                "This key or session may only read.",
                "Use a key made without --read-only. From a page, send X-CSRF-Token.",
            )
        for _ in range(_TRIES):
            then = None
            try:
                if key in head.state.access.replies:
                    data = head.state.access.replies[key][1]
                else:
                    act = await auditing.act_of(head, caller, request)
                    if handler.frees and engine.fault:
                        await engine.settled()  # It may be about to turn to its reserve.
                    if handler.writes:
                        engine.check_writable(frees=handler.frees)
                    value = await self._guarded(handler, caller, request)
                    if isinstance(value, Then):
                        then, value = value, value.value
                    if handler.writes:
                        engine.check_still_writable(frees=handler.frees)
                    if act:
                        auditing.record(head, caller, act, value, writes=handler.writes)
                    if call.speaks < PROTOCOL:
                        value = readable_in(call.speaks, value)
                    data = framing.encode(value)
                    if key:
                        engine.apply(RequestAnswered(key, data))
                await engine.settled(hurry=caller.role is Role.USER)
                return Reply(Raw(data)), then
            except (RolledBack, TryAgain):
                if then and then.otherwise:
                    then.otherwise()
        raise Refused("The job keeps changing under this request.", "Try again.")

    async def _guarded(self, handler: Handler, caller: Caller, request: object) -> object:
        try:
            return await handler.run(self._head, caller, request)
        except (HpcnodeError, RolledBack, TryAgain, StoreFailure):
            raise
        except Exception as error:
            if handler.writes:
                self._head.engine.distrust(error)
            else:
                log.exception(f"{handler.request.__name__} from {caller} failed.")
            raise own_fault(error) from None
