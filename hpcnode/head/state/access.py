"""What the head remembers of its callers, and the keys by which it knows them."""

from dataclasses import dataclass, field

from msgspec import Struct

from hpcnode.head.state.table import Table
from hpcnode.model.errors import Refused

REPLY_MEMORY_SECONDS = 3600.0
MOST_REPLIES = 50_000

# The head's keys. The first two are PEM, each with its certificate.
AUTHORITY_KEY, SERVER_KEY, SEALING_KEY = "authority", "server", "sealing"


class TokenGrant(Struct, omit_defaults=True):
    purpose: str
    expires_at: float
    approve: bool = False
    subject: str = ""  # whom it is for, where that is fixed
    removed: list[str] = []  # nodes or sites that were removed after it was made


class Suspension(Struct):
    reason: str
    by: str
    at: float


@dataclass(slots=True)
class AccessState:
    keys: Table[bytes] = field(default_factory=lambda: Table("head_keys", bytes))
    # By the hash of the secret.
    tokens: Table[TokenGrant] = field(default_factory=lambda: Table("tokens", TokenGrant))
    # How often each user's logins have been revoked.
    revocations: Table[int] = field(default_factory=lambda: Table("revocations", int))
    suspensions: Table[Suspension] = field(default_factory=lambda: Table("suspensions", Suspension))
    # Each job's secrets, by its id.
    sealed: Table[bytes] = field(default_factory=lambda: Table("sealed", bytes))
    # When each request was answered, and how, for a caller who repeats it.
    replies: dict[str, tuple[float, bytes]] = field(default_factory=dict)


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
