"""Keeps the links with other sites open, gives the core their news, and does what it asks."""

import logging
import time
from contextlib import suppress
from functools import partial
from typing import TypeVar

import trio
from msgspec import structs

from hpcnode.head.events.sites import (
    SiteCertificateRenewed,
    SiteConnected,
    SiteDisconnected,
    SiteMessageReceived,
)
from hpcnode.head.federation import dialling, envelopes
from hpcnode.head.federation.links import SiteLink
from hpcnode.head.federation.queues import live_output
from hpcnode.head.runtime.dispatcher import Dispatcher
from hpcnode.head.runtime.known_heads import HeadChanges
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.state.parts.sites import (
    DialledSite,
    HangUpOnSite,
    SendToSite,
)
from hpcnode.head.state.records import JobRecord
from hpcnode.head.views.federation import sites
from hpcnode.model.errors import HpcnodeError, LoginNeeded, Refused, Unreachable
from hpcnode.model.settings.sites import ANY
from hpcnode.model.text import printable
from hpcnode.model.units import rough_duration
from hpcnode.model.views import Output, Why
from hpcnode.protocol import grid as m
from hpcnode.protocol.connections.dialling import ReplacedHead
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.framing import Call, ProtocolError, Reply
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.requests import PeekOutput, Request
from hpcnode.protocol.sites import OpenSiteLink

log = logging.getLogger(__name__)
R = TypeVar("R")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_QUESTION_SECONDS = 3.0
_BARRED_SECONDS = 600.0


class SiteLinks:
    def __init__(self, head: Head) -> None:
        self.troubles: dict[str, str] = {}  # why a site is not connected
        self.kinds: dict[str, str] = {}  # of queuing systems
        self._head = head
        self._dispatcher = Dispatcher(head)
        self._links: dict[tuple[str, bool], SiteLink] = {}  # by site, and whether it is for files
        self._dialling: set[tuple[str, bool]] = set()
        self._barred_until: dict[str, float] = {}
        self._sessions = 0
        self._link_opened = trio.Event()
        head.engine.on_reset.append(self._drop_all)
        head.part(HeadChanges).listeners.append(self._drop_all)  # A site is told as it dials.

    def new_session(self) -> int:
        self._sessions += 1
        return self._sessions

    def perform(self, effect: SendToSite | HangUpOnSite) -> None:
        match effect:
            case SendToSite(site, session, message):
                link = self._links.get((site, False))
                if link and link.session == session:
                    link.transmit(message)
            case HangUpOnSite(site):
                self._hang_up(site)

    def dial_all(self) -> None:
        for site in self._head.state.sites.dialled:
            for key in ((site, False), (site, True)):
                if key not in self._dialling:
                    self._dialling.add(key)
                    self._head.spawn(self._keep_dialling, *key)

    def _hang_up(self, site: str) -> None:
        for is_for_files in (False, True):
            if link := self._links.pop((site, is_for_files), None):
                if not is_for_files:
                    link.transmit(m.Farewell())
                link.close_when_sent()
        self.troubles.pop(site, None)

    def redial(self, site: str) -> None:
        for is_for_files in (False, True):
            if link := self._links.get((site, is_for_files)):
                link.close()

    def _drop_all(self) -> None:
        for link in self._links.values():
            link.close()

    async def _keep_dialling(self, site: str, is_for_files: bool) -> None:
        head, pause, is_certificate_refused = self._head, _FIRST_PAUSE, False
        try:
            while dialled := head.state.sites.dialled.get(site):
                began = trio.current_time()
                try:
                    key = dialling.own_key(head)
                    if is_certificate_refused or time.time() >= dialled.renew_at:
                        before, dialled = dialled, await dialling.renew(dialled, key)
                        head.engine.apply(SiteCertificateRenewed(site, before, dialled))
                        is_certificate_refused = False
                    await self._dial(site, dialled, key, is_for_files)
                except HpcnodeError as error:
                    is_certificate_refused |= isinstance(error, LoginNeeded)
                    self.complain(site, str(error))
                has_stood = trio.current_time() - began > _LONGEST_PAUSE
                pause = _FIRST_PAUSE if has_stood else min(pause * 1.5, _LONGEST_PAUSE)
                await trio.sleep(pause)
        finally:
            self._dialling.discard((site, is_for_files))

    async def _dial(self, site: str, dialled: DialledSite, key: bytes, is_for_files: bool) -> None:
        async with dialling.connect(dialled, key) as link:
            opening = OpenSiteLink(is_for_files, self._head.state.counters.term)
            if heads := await dialling.call(link, opening):
                dialled = self._learn(site, dialled, heads)
            async with trio.open_nursery() as nursery:
                if dialled.heads.others and not is_for_files:
                    nursery.start_soon(self._redial_on_take_over, site, dialled)
                await self.run_link(site, is_for_files, link)
                nursery.cancel_scope.cancel()

    def _learn(self, site: str, dialled: DialledSite, heads: Heads) -> DialledSite:
        before = self._head.state.sites.dialled.get(site, dialled)
        if before.heads.outranks(heads):
            raise ReplacedHead(site, heads.term, before.heads.term)
        if not before.heads.is_outdated_by(heads):
            return before
        after = structs.replace(before, heads=heads)
        self._head.engine.apply(SiteCertificateRenewed(site, dialled, after))
        return after

    async def _redial_on_take_over(self, site: str, dialled: DialledSite) -> None:
        await dialling.wait_for_take_over(dialled)
        self.redial(site)

    def check_term(self, site: str, term: int) -> None:
        """A replaced head that wakes up must not take the link from its successor."""
        link = self._links.get((site, False))
        if link and 0 < term < link.term:
            raise Refused(
                f"Another head of {site} is connected here, in the later term {link.term}."
            )

    def complain(self, site: str, trouble: str) -> None:
        trouble = printable(trouble[:500])
        if self.troubles.get(site) != trouble:
            log.warning(f"Site {site}: {trouble}")
        self.troubles[site] = trouble

    def faults(self) -> list[str]:
        state = self._head.state
        return [
            f"Site {site} is Unreachable: {self.troubles[site]}"
            for site in sites.site_names(state)
            if site in self.troubles and site not in state.sites.peers
        ]

    async def run_link(
        self, site: str, is_for_files: bool, connection: Link, *, term: int = 0
    ) -> None:
        head, session, key = self._head, self.new_session(), (site, is_for_files)
        is_barred = trio.current_time() < self._barred_until.get(site, 0.0)
        if head.engine.fault or is_barred or site not in head.state.sites.links:
            return
        link = SiteLink(session, partial(envelopes.complete, head), term)
        if old := self._links.get(key):
            old.close()
        self._links[key] = link
        if not is_for_files:
            head.engine.apply(SiteConnected(site, session))
        self._link_opened.set()
        self._link_opened = trio.Event()
        try:
            trouble = await link.serve(
                connection, partial(self._receive, site, session), partial(self._answer, site)
            )
        finally:
            if self._links.get(key) is link:
                del self._links[key]
                if not is_for_files:
                    head.engine.apply(SiteDisconnected(site))
        if not is_for_files and key not in self._links and site in head.state.sites.links:
            self.complain(site, trouble)

    def _receive(self, site: str, session: int, message: m.LinkMessage) -> None:
        head = self._head
        engine = head.engine
        if engine.fault:
            raise Unreachable("This head cannot store what it is told.")
        if isinstance(message, m.Envelope) and message.is_partial:
            message = envelopes.seal(head, site, message)
        was_ready = sites.is_ready(head.state, site)
        try:
            engine.apply(SiteMessageReceived(site, session, message))
        except ProtocolError:
            raise
        except Exception as error:
            # Going back to the last commit costs local users a moment, so it must be rare.
            engine.distrust(error)
            self._barred_until[site] = trio.current_time() + _BARRED_SECONDS
            raise ProtocolError("What it sent met a fault here; see the log.") from None
        if not was_ready and sites.is_ready(head.state, site):
            log.info(f"Site {site} is connected.")
            self.troubles.pop(site, None)
        engine.poke()

    async def _answer(self, site: str, call: Call) -> Reply:
        if site not in self._head.state.sites.links:
            return Reply.of_error(Unreachable("The link was removed."))
        reply, _ = await self._dispatcher.answer(Caller(Role.SITE, site), call)
        return reply

    async def file_link(self, site: str) -> SiteLink:
        """Raises `Unreachable` if there is none in a moment."""
        with trio.move_on_after(_QUESTION_SECONDS):
            while (site, True) not in self._links:
                await self._link_opened.wait()
            return self._links[site, True]
        raise Unreachable(f"Site {site} is not connected.")

    async def ask(self, site: str, request: Request[R]) -> R | None:
        if link := self._links.get((site, False)):
            with suppress(HpcnodeError):
                return await link.call(request, _QUESTION_SECONDS)
        return None

    async def peek(self, record: JobRecord, request: PeekOutput) -> list[Output]:
        """What running attempts of a job that is away have written."""
        state = self._head.state
        if sites.is_queue(state, record.away):
            with trio.move_on_after(_QUESTION_SECONDS):
                return await live_output.peek(state, state.jobs.by_id[record.id], request)
        return await self.ask(record.away, m.PeekGuest(request)) or []

    async def why(self, record: JobRecord, known: Why) -> Why:
        """`known`, with what only the other site or the link can tell."""
        head = self._head
        site = record.away or head.state.sites.queue_of.get(record.id, "")
        if site in ("", ANY) or record.state.has_ended:
            return known
        if site not in head.state.sites.peers:
            said = f"Site {site} cannot be reached now. {self.troubles.get(site, '')}".rstrip()
            return structs.replace(known, message=f"{known.message} {said}")
        answer = await self.ask(site, m.WhyGuest(record.id)) if record.away else None
        if not answer or not answer[0]:
            return known
        reason, seconds = answer
        message = f"{known.message} There it waits: {reason}."
        if seconds is None:
            return Why(message=message)
        message += f" It is expected to start in {rough_duration(seconds)}."
        return Why(
            message=message, expected_start=head.state.wall(head.state.now + min(seconds, 1e9))
        )
