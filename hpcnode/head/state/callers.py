"""Who makes a request, as a plain value. `runtime.callers` finds that out."""

import hashlib
from collections.abc import Set
from dataclasses import dataclass, field
from enum import Enum

from msgspec import Struct

from hpcnode.head.state.records import JobRecord
from hpcnode.model.errors import LoginNeeded, NotPermitted
from hpcnode.model.specs import ORDERING_TERMS
from hpcnode.model.states import State
from hpcnode.security.certificates import Identity


class Role(Enum):
    ANONYMOUS = "anonymous"
    USER = "user"
    NODE = "node"
    SITE = "site"


class Access(Enum):
    ANYONE = "anyone"
    USER = "users"  # where a request names a job, its handler checks the owner
    ADMIN = "administrators"
    STAFF = "operators and administrators"
    NODE = "nodes"
    SITE = "other sites"
    MEMBER = "nodes and other sites"


_ROLES = {
    Access.ANYONE: tuple(Role),
    Access.USER: (Role.USER,),
    Access.ADMIN: (Role.USER,),
    Access.STAFF: (Role.USER,),
    Access.NODE: (Role.NODE,),
    Access.SITE: (Role.SITE,),
    Access.MEMBER: (Role.NODE, Role.SITE),
}


class Credential(Struct, frozen=True):
    """What a sealed login holds. The password is not needed again, so it is not among it."""

    user: str
    uid: int  # a later account of the same name is someone else
    revocations: int  # how often the user's logins had been revoked when it was made
    issued_at: float
    nonce: str = ""  # tells apart those of one moment

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.user} {self.issued_at} {self.nonce}".encode()).hexdigest()[
            :12
        ]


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
    operator: bool = False
    key: str = ""  # the hash of the API key or the browser's session that they came with
    read_only: bool = False

    @property
    def is_staff(self) -> bool:
        """An administrator or an operator."""
        return self.admin or self.operator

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


def check_may_change(caller: Caller, record: JobRecord, terms: Set[str]) -> None:
    if not caller.operator:
        check_owner(caller, record)
    elif not (caller.admin or caller.owns(record) or terms <= ORDERING_TERMS):
        raise NotPermitted(
            f"Job {record.id} belongs to {record.owner}, so an operator may change only its "
            "hold and priority.",
            "Ask its owner or an administrator.",
        )


def may_pass_time_limit(caller: Caller, record: JobRecord) -> bool:
    """The template still holds for an administrator's own job, until that runs."""
    return caller.admin and (record.state is State.RUNNING or not caller.owns(record))


def check_access(caller: Caller, access: Access) -> None:
    if caller.role is Role.ANONYMOUS and access in (Access.USER, Access.ADMIN, Access.STAFF):
        raise LoginNeeded("The head does not know who you are.", "Run `hpcnode login`.")
    is_undersized = (access is Access.ADMIN and not caller.admin) or (
        access is Access.STAFF and not caller.is_staff
    )
    if caller.role not in _ROLES[access] or is_undersized:
        raise NotPermitted(
            f"That request is for {access.value} only.",
            "Ask an administrator." if is_undersized else "",
        )
