"""The blocking form of `protocol.connections.finding`, with a thread for each address."""

import os
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from weakref import WeakSet

from hpcnode.client.channel import Channel
from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.protocol.connections import dialling
from hpcnode.protocol.connections.dialling import (
    Dial,
    NoConnection,
    ReplacedHead,
    StandingBy,
    Trust,
)
from hpcnode.protocol.heads import FindHeads


@dataclass(frozen=True)
class LoginSearch:
    """For a head in `term` or a later one."""

    term: int
    authority: str

    def connect(self, addresses: Sequence[str], seconds: float) -> Channel:
        """Waits out a take-over, for `seconds` at most."""
        context, deadline = dialling.pinned_context(self.authority), time.monotonic() + seconds
        found: list[Channel] = []
        failures: dict[str, HpcnodeError] = {}
        news, is_over = threading.Condition(), threading.Event()

        def keep_trying(address: str) -> None:
            for pause in dialling.pauses():
                try:
                    channel, _ = self.ask(address, context)
                except HpcnodeError as failure:
                    with news:
                        failures[address] = failure
                        news.notify()
                    if is_over.wait(pause):
                        return
                    continue
                with news:
                    if found or is_over.is_set():
                        channel.stream.close()
                    else:
                        found.append(channel)
                        news.notify()
                return

        def follow_referral(standby: str) -> None:
            for address in set(self._referral(standby)) - set(addresses):
                _start_thread(keep_trying, address)

        with news:
            try:
                for address in addresses:
                    _start_thread(keep_trying, address)
                    news.wait_for(
                        lambda tried=address: found or tried in failures,  # type: ignore[misc]
                        dialling.HEAD_START_SECONDS,
                    )
                    if found:
                        break
                if not news.wait_for(lambda: found, min(seconds / 2, dialling.REFERRAL_SECONDS)):
                    for address, failure in failures.items():
                        if isinstance(failure, StandingBy):
                            _start_thread(follow_referral, address)
                if news.wait_for(lambda: found, deadline - time.monotonic()):
                    return found[0]
                raise dialling.no_active_head(addresses, failures)
            finally:
                is_over.set()

    def _referral(self, standby: str) -> Sequence[str]:
        dial, request = dialling.referral_dial(standby, Trust.LOGIN, self.authority), FindHeads()
        try:
            with dialling.connect(dial) as stream:
                reply = Channel(stream, standby).exchange(request, "", limits.HANDSHAKE_SECONDS)
            return request.result_of(reply).others
        except (OSError, HpcnodeError):
            return ()

    def ask(self, address: str, context: ssl.SSLContext) -> tuple[Channel, int]:
        """A connection to the head there, and its term."""
        channel = Channel(dialling.connect(Dial([address], Trust.LOGIN, context)), address)
        try:
            request = FindHeads(self.term)
            try:
                heads = request.result_of(channel.exchange(request, "", limits.HANDSHAKE_SECONDS))
            except OSError:
                raise NoConnection(address, "it does not answer") from None
            if heads.term < self.term:
                raise ReplacedHead(address, heads.term, self.term)
        except BaseException:
            channel.stream.close()
            raise
        return channel, heads.term


class _Lookout:
    """Breaks the connections of one term when a later one begins. Their users then open others."""

    def __init__(self, search: LoginSearch) -> None:
        self._search = search
        self._lock = threading.Lock()
        self._streams: WeakSet[socket.socket] = WeakSet()
        self._watched: set[str] = set()
        self._standby = dialling.StandbyAddress()

    def add(self, stream: socket.socket, addresses: Sequence[str]) -> None:
        with self._lock:
            self._streams.add(stream)
            for address in set(addresses) - self._watched:
                self._watched.add(address)
                _start_thread(self._watch, address)

    def _watch(self, address: str) -> None:
        context = None
        while self._waits_on(address):
            if self._standby.is_elsewhere(address):
                continue
            context = context or dialling.pinned_context(self._search.authority)
            try:
                channel, term = self._search.ask(address, context)
            except HpcnodeError as failure:
                self._standby.note(address, failure)
                if not isinstance(failure, Unreachable):
                    time.sleep(dialling.STRANGER_SECONDS)
                continue
            self._standby.note(address, None)
            channel.stream.close()
            if term == self._search.term:
                return  # A term has one head, so this is only another of its addresses.
            self._break_all()

    def _waits_on(self, address: str) -> bool:
        time.sleep(dialling.WATCH_SECONDS)
        with self._lock:
            if any(stream.fileno() >= 0 for stream in self._streams):
                return True
            self._watched.remove(address)
            return False

    def _break_all(self) -> None:
        with self._lock:
            for stream in self._streams:
                # `SSLSocket.shutdown` would take TLS away from under the thread that uses it.
                with suppress(OSError):
                    socket.socket.shutdown(stream, socket.SHUT_RDWR)
            self._streams.clear()


_lookouts: dict[
    tuple[int, LoginSearch], _Lookout
] = {}  # by process, since no thread outlives a fork


def break_on_take_over(channel: Channel, search: LoginSearch, addresses: Sequence[str]) -> None:
    """A head that is frozen or cut off closes nothing, so a wait for it might never end."""
    assert isinstance(channel.stream, socket.socket)
    _lookouts.setdefault((os.getpid(), search), _Lookout(search)).add(channel.stream, addresses)


def _start_thread(work: Callable[[str], None], address: str) -> None:
    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They are the program's.
        work(address)

    threading.Thread(target=run, name=f"hpcnode {address}", daemon=True).start()
