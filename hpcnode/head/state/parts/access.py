"""What the head remembers of its callers, and the keys by which it knows them."""

from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.head.state.table import Table
from hpcnode.model.errors import Refused

REPLY_MEMORY_SECONDS = 3600.0
_REPEAT_SECONDS = 600.0  # after a start, for callers that waited while the head was down
MOST_REPLIES = 50_000

# The head's keys. The first two are PEM, each with its certificate.
AUTHORITY_KEY, SERVER_KEY, SEALING_KEY = "authority", "server", "sealing"
LOGIN_KEY = "login"  # made by a rotation; until the first, the sealing key seals logins too

# The purposes of the grants that serve the portal. A portal's own is its pass.
API_KEY, BROWSER, LINK, PORTAL = "apikey", "browser", "link", "portal"


class TokenGrant(Struct, omit_defaults=True):
    purpose: str
    expires_at: float
    approve: bool = False
    subject: str = ""  # whom it is for, where that is fixed
    removed: list[str] = []  # nodes or sites that were removed after it was made
    by: str = ""
    issued_at: float | None = None  # release 0.1.0 kept neither
    uid: int = -1  # the subject's, since a later account of the same name is someone else
    read_only: bool = False
    address: str = ""  # a browser's, or a portal's URL


class LoginRecord(Struct, omit_defaults=True):
    """A login counts without one. This lets it be listed, and revoked alone."""

    user: str
    issued_at: float
    address: str
    is_revoked: bool = False


class FormerAuthority(Struct):
    """One that was replaced and is not yet retired. Its key is gone."""

    number: int  # the oldest has 0
    certificate: bytes
    endorsement: bytes  # of the next
    login_key: bytes
    replaced_at: float


class Suspension(Struct):
    reason: str
    by: str
    at: float


@dataclass(slots=True)
class AccessState:
    keys: Table[bytes] = field(default_factory=lambda: Table("head_keys", bytes))
    # By the hash of the secret.
    tokens: Table[TokenGrant] = field(default_factory=lambda: Table("tokens", TokenGrant))
    logins: Table[LoginRecord] = field(default_factory=lambda: Table("logins", LoginRecord))
    # By fingerprint.
    former: Table[FormerAuthority] = field(
        default_factory=lambda: Table("former_authorities", FormerAuthority)
    )
    # Each "node NAME", "site NAME" and "session ID" that has yet to catch up with a rotation.
    behind: Table[bool] = field(default_factory=lambda: Table("behind", bool))
    # When each node's certificate runs out.
    certified_until: Table[float] = field(default_factory=lambda: Table("certified_until", float))
    # How often each user's logins have been revoked.
    revocations: Table[int] = field(default_factory=lambda: Table("revocations", int))
    suspensions: Table[Suspension] = field(default_factory=lambda: Table("suspensions", Suspension))
    # Each job's secrets, by its id.
    sealed: Table[bytes] = field(default_factory=lambda: Table("sealed", bytes))
    # When each request was answered, and how, for a caller who repeats it.
    replies: dict[str, tuple[float, bytes]] = field(default_factory=dict)
    loaded_at: float = 0.0


def replies_kept_since(access: AccessState, now: float) -> float:
    """Age counts for nothing at first, since the head's absence, or a wrong clock, adds to it."""
    return now - REPLY_MEMORY_SECONDS if now > access.loaded_at + _REPEAT_SECONDS else 0.0


def why_suspended(access: AccessState, user: str) -> str:
    """A sentence, or nothing if the user is not."""
    suspension = access.suspensions.get(user)
    if suspension is None:
        return ""
    reason = f": {suspension.reason.removesuffix('.')}" if suspension.reason else ""
    return f"User {user} is suspended{reason}."


def check_not_suspended(access: AccessState, user: str) -> None:
    if user in access.suspensions:
        raise Refused(why_suspended(access, user), "Ask an administrator.")
