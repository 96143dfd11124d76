"""Joining a cluster, reaching its head, and keeping the node's certificate fresh."""

import hashlib
import logging
import random
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

import msgspec
import trio

from hpcnode.model import limits
from hpcnode.model.errors import HpcnodeError, NotPermitted, Refused, Unreachable
from hpcnode.model.resources import NodeFacts
from hpcnode.protocol import node as wire
from hpcnode.protocol.admin.authority import CatchUp
from hpcnode.protocol.connections import async_dialling, finding, rpc
from hpcnode.protocol.connections.dialling import (
    AuthorityDial,
    Dial,
    ReplacedHead,
    Trust,
    WrongHead,
    fingerprint_of,
    pinned_context,
)
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.requests import Request
from hpcnode.security import certificates
from hpcnode.security.files import write_private
from hpcnode.security.tokens import Token

log = logging.getLogger(__name__)

R = TypeVar("R")

_VERSION = 1
_SILENT_SECONDS = 3.0  # less than a take-over needs, and more than heartbeats are apart
_SHORT_PAUSE, _CALM_PAUSE = 0.3, 6.0
_OWN_FOLDER = "Give a new node a folder of its own with --state-dir."
_NEW_TOKEN = "Make a token with `hpcnode node token`, and pass it with --join."


class _StoredMembership(msgspec.Struct):
    version: int
    key: str
    name: str = ""
    certificate: str = ""  # empty until the head has answered the join
    authority: str = ""
    addresses: list[str] = []
    token_digest: str = ""  # of the token that it joined with
    heads: Heads = Heads()
    heads_token_digest: str = ""  # of the last token for which it forgot them


class Membership:
    def __init__(self, state_dir: Path, name: str, token: Token | None, head: str = "") -> None:
        """`name` may be empty. `head` is an address to try before the stored ones."""
        self.head = head
        self.local_address = ""
        self._path = state_dir / "membership.json"
        self._token = token
        self._stored = self._read()
        self._context: ssl.SSLContext | None = None
        self._renew_at = 0.0  # The clock here cannot tell how old a stored certificate is.
        self._working_address = ""
        self._renewing = trio.Lock()  # so that an old answer cannot replace a newer one
        self._is_saved = True
        self._links: WeakKeyDictionary[Link, int] = WeakKeyDictionary()  # with their terms
        self._same_heads = trio.CancelScope()
        self.name = name or self._stored.name or socket.gethostname().partition(".")[0]
        if not self.has_joined and not token:
            raise Refused("This node has not joined a cluster.", _NEW_TOKEN)
        if self.has_joined and self.name != self._stored.name:
            raise Refused(f"{state_dir} belongs to the node {self._stored.name}.", _OWN_FOLDER)

    @property
    def has_joined(self) -> bool:
        return bool(self._stored.certificate)

    @property
    def has_fresh_token(self) -> bool:
        return self._token is not None and _digest(self._token) != self._stored.token_digest

    @property
    def term(self) -> int:
        return self._stored.heads.term

    def _read(self) -> _StoredMembership:
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_StoredMembership)
            if stored.version > _VERSION:
                raise Refused(f"{self._path} is from a newer release.", "Upgrade hpcnode here.")
            certificates.public_key_of(stored.key.encode())
            if stored.certificate:
                _member_context(stored)
        except FileNotFoundError:
            return _StoredMembership(_VERSION, certificates.new_key().decode())
        except (OSError, ValueError):
            raise Refused(
                f"{self._path} cannot be read.",
                "Delete it, run `hpcnode node remove` for this node, and join again.",
            ) from None
        return stored

    def _save(self) -> None:
        self._is_saved = False
        try:
            write_private(self._path, msgspec.json.encode(self._stored))
            self._is_saved = True
        except OSError as error:
            if not self.has_joined:
                raise Refused(f"{self._path} cannot be written: {error.strerror}.") from None
            # The key is on disk, and with it the node can always get another certificate.
            log.warning("%s cannot be written: %s.", self._path, error.strerror)

    async def follow_token(self) -> None:
        """A member that is given a new token takes its addresses, and its authority if that is a
        later one of the same cluster. Raises if it is another cluster's."""
        stored, token = self._stored, self._token
        if not (token and self.has_joined and self.has_fresh_token):
            return
        has_forgotten = self._forget_heads(token)
        if token.fingerprint == fingerprint_of(stored.authority):
            if has_forgotten or stored.addresses != token.addresses:
                stored.addresses = token.addresses
                self._save()
            return
        stored.addresses = token.addresses
        try:
            authority = await self._fetch_authority(token)
        except (Unreachable, WrongHead) as error:
            # It may be older than a rotation, and still stand in this node's command line.
            log.warning(
                "The token is not used, since its authority is not the stored one. %s", error
            )
            self._stored = self._read()
            return
        if not certificates.is_same_cluster(authority, stored.authority):
            raise Refused(
                f"The token is from another cluster than the one that {self.name} has joined.",
                f"To move the node, delete {self._path.parent}. {_OWN_FOLDER}",
            )
        stored.authority = authority
        try:
            await self.renew_lapsed()
        except NotPermitted:  # It was removed.
            stored.certificate = ""

    def _forget_heads(self, token: Token) -> bool:
        """Once for each token, since it may stay in the node's command line."""
        stored = self._stored
        if stored.heads_token_digest == _digest(token) or not stored.heads.active:
            return False
        stored.heads, stored.heads_token_digest = Heads(), _digest(token)
        return True

    async def join(self, facts: Callable[[], NodeFacts]) -> None:
        """Waits for a head that is not up yet. Raises if it turns the node away."""
        token = self._token
        assert token
        self._stored.addresses = token.addresses
        # The key is stored first: if the answer is lost, the same join can be repeated.
        self._save()
        has_complained = False
        while True:
            try:
                self._stored.authority = await self._fetch_authority(token)
                join = wire.Join(token.secret, self.name, self._public_key(), facts())
                certified = await self._call(join, as_member=False)
                break
            except Unreachable as error:
                if not has_complained:
                    log.warning("%s Trying again.", error)
                has_complained = True
                await trio.sleep(0.5)
        self._stored.name, self._stored.token_digest = self.name, _digest(token)
        self._take(certified)
        log.info("Joined as %s.", self.name)

    async def _fetch_authority(self, token: Token) -> str:
        dial = AuthorityDial(self._addresses(), Trust.NODE_TOKEN, token.fingerprint)
        authority = await async_dialling.fetch_authority(dial)
        self._note_reached(dial)
        return authority

    def _public_key(self) -> bytes:
        return certificates.public_key_of(self._stored.key.encode())

    def _take(self, certified: wire.Certified) -> None:
        self._stored.certificate, self._context = certified.certificate.decode(), None
        self._stored.authority = certified.authority.decode()
        expires_at = certificates.identity_of(certified.certificate).expires_at
        # Both times are the head's, so a wrong clock here does no harm.
        self._renew_at = trio.current_time() + max((expires_at - certified.now) / 2, 0.2)
        self._save()
        self._same_heads.cancel()  # The watch shows the new certificate from now on.

    async def renew_lapsed(self) -> None:
        lapsed = wire.RenewLapsed(self.name, self._public_key())
        async with self._renewing:
            self._take(await self._call(lapsed, as_member=False))

    async def _renew(self) -> None:
        async with self._renewing:
            self._take(await self._call(wire.Renew(), as_member=True))

    async def catch_up(self, request: CatchUp) -> bytes:
        await self._renew()
        if not self._is_saved:
            raise Refused(f"{self._path} cannot be written.")
        return fingerprint_of(self._stored.authority)

    async def keep_renewed(self) -> None:
        pause = 0.5
        while True:
            await trio.sleep_until(self._renew_at)
            if trio.current_time() >= self._renew_at:
                try:
                    await self._renew()
                    pause = 0.5
                except HpcnodeError:
                    await trio.sleep(pause)
                    pause = min(pause * 2, 600)

    async def _call(self, request: Request[R], *, as_member: bool) -> R:
        anonymous = None if as_member else pinned_context(self._stored.authority)
        link = await self.dial(anonymous)
        try:
            return await rpc.call(link, request, 3 * limits.HANDSHAKE_SECONDS)
        finally:
            await link.close()

    async def dial(self, context: ssl.SSLContext | None = None) -> Link:
        context = context or self._own_context()
        link, dial, heads = await self._search(context).connect(self._addresses())
        if 0 < heads.term < self.term:  # A later one was found meanwhile.
            await link.close()
            raise ReplacedHead(dial.address, heads.term, self.term)
        self._note_reached(dial)
        self._links[link] = heads.term
        return link

    def learn(self, heads: Heads, link: Link | None = None) -> None:
        """Raises unless the head that tells this, over `link`, may be obeyed from now on."""
        known = self._stored.heads
        if known.outranks(heads):
            raise ReplacedHead(self._working_address, heads.term, known.term)
        if link:
            self._links[link] = heads.term
        if not known.is_outdated_by(heads):
            return
        digest = _digest(self._token) if self._token else self._stored.heads_token_digest
        self._stored.heads, self._stored.heads_token_digest = heads, digest
        self._save()
        if known.active and heads.term != known.term:
            if not self._is_saved:
                self._stored.heads = known
                raise Refused(f"Term {heads.term} cannot be stored in {self._path}.", "Make room.")
            log.info("The head at %s leads in term %d.", heads.active[0], heads.term)
            if not link:
                self._working_address = ""
        self._same_heads.cancel()

    async def follow_take_overs(self) -> None:
        """Close all that is open to a replaced head, which may be too frozen or cut off to."""
        while True:
            with trio.CancelScope() as self._same_heads:
                heads = self._stored.heads
                # A link of term 0 was opened before there was a standby, to the head of that time.
                for link, term in list(self._links.items()):
                    if 0 < term < heads.term:
                        await link.close()
                    elif not term:
                        self._links[link] = heads.term
                if not heads.others:
                    await trio.sleep_forever()
                addresses = heads.to_watch(self._addresses(), self._working_address)
                later = await self._search(self._own_context()).successor(addresses, self._pause)
                with suppress(HpcnodeError):  # The uplink meets that too, and logs it.
                    self.learn(later)

    async def _pause(self) -> None:
        """Short only while the head is silent: a thousand nodes must not keep the standby busy."""
        latest = trio.current_time() + _CALM_PAUSE * random.uniform(0.5, 1)
        await trio.sleep(_SHORT_PAUSE)
        while True:
            heard_at = max((link.heard_at for link in self._links), default=0.0)
            due = min(heard_at + _SILENT_SECONDS, latest)
            if due <= trio.current_time():
                return
            await trio.sleep_until(due)

    def _own_context(self) -> ssl.SSLContext:
        self._context = self._context or _member_context(self._stored)
        return self._context

    def _search(self, context: ssl.SSLContext) -> finding.Search:
        return finding.Search(self._stored.heads, Trust.NODE, self._stored.authority, context)

    def _note_reached(self, dial: Dial) -> None:
        self._working_address, self.local_address = dial.address, dial.local_address

    def _addresses(self) -> list[str]:
        known = self._stored.heads.to_try([self.head], [] if self.head else self._stored.addresses)
        return sorted(known, key=lambda address: address != self._working_address)


def _digest(token: Token) -> str:
    return hashlib.sha256(token.secret.encode()).hexdigest()


def _member_context(stored: _StoredMembership) -> ssl.SSLContext:
    return pinned_context(stored.authority, (stored.key + stored.certificate).encode())
