"""Who makes a request, as a plain value. `runtime.callers` finds that out."""

from dataclasses import dataclass, field
from enum import Enum

from msgspec import Struct

from hpcnode.head.state.records import JobRecord
from hpcnode.model.errors import NotPermitted
from hpcnode.security.certificates import Identity


class Role(Enum):
    STRANGER = "stranger"
    USER = "user"
    NODE = "node"
    SITE = "site"


class Credential(Struct, frozen=True):
    """What a sealed login holds. The password is not needed again, so it is not among it."""

    user: str
    uid: int  # a later account of the same name is someone else
    revocations: int  # how often the user's logins had been revoked when it was made
    issued_at: float


@dataclass(frozen=True, slots=True)
class Caller:
    role: Role
    name: str = ""
    admin: bool = False
    groups: frozenset[str] = frozenset()
    certificate: Identity | None = None  # the connection's, even when a node speaks for a user
    credential: Credential | None = None  # a remote user's
    uid: int = -1  # on the head's machine
    address: str = ""  # empty on the local socket
    since: float = field(default=0.0, compare=False)  # orders the connections of a node or site
    is_guest: bool = False  # another site's user, whatever account of this site has that name

    def owns(self, record: JobRecord) -> bool:
        return self.name == record.owner and self.is_guest == record.is_guest

    def __str__(self) -> str:
        return f"{self.role.value} {self.name or self.address}"


def check_owner(caller: Caller, record: JobRecord) -> None:
    if not (caller.admin or caller.owns(record)):
        raise NotPermitted(
            f"Job {record.id} belongs to {record.owner}.",
            "Only its owner or an administrator may do that.",
        )
