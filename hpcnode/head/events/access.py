"""Tokens and logins. Secrets are made in the shell, since the core has no randomness."""

from dataclasses import dataclass

from hpcnode.head.events import Event
from hpcnode.head.state.callers import Credential
from hpcnode.head.state.parts.access import TokenGrant
from hpcnode.protocol.admission import Revocation


@dataclass(frozen=True, slots=True)
class TokenIssued(Event[None]):
    by: str
    secret: str
    purpose: str
    seconds: float
    approve: bool
    subject: str


@dataclass(frozen=True, slots=True)
class KeyIssued(Event[None]):
    secret: str
    grant: TokenGrant
    spent_link: str


@dataclass(frozen=True, slots=True)
class LoginTokenRedeemed(Event[None]):
    secret: str


@dataclass(frozen=True, slots=True)
class LoginSeen(Event[None]):
    credential: Credential
    address: str
    is_behind: bool


@dataclass(frozen=True, slots=True)
class TokenRevoked(Event[None]):
    by: str
    id: str


@dataclass(frozen=True, slots=True)
class AuthorityRotated(Event[None]):
    by: str
    keys: dict[str, bytes]
    old_fingerprint: str
    old_certificate: bytes
    endorsement: bytes


@dataclass(frozen=True, slots=True)
class MemberCaughtUp(Event[None]):
    role: str
    name: str


@dataclass(frozen=True, slots=True)
class NodeCertified(Event[None]):
    name: str


@dataclass(frozen=True, slots=True)
class LoginsRevoked(Event[Revocation]):
    by: str
    user: str
    jobs: list[int]  # unended, and made or changed through those logins


@dataclass(frozen=True, slots=True)
class SecretsUnreadable(Event[None]):
    job: int


@dataclass(frozen=True, slots=True)
class UserSuspended(Event[None]):
    user: str  # as jobs name their owner
    reason: str
    by: str


@dataclass(frozen=True, slots=True)
class UserResumed(Event[None]):
    user: str
