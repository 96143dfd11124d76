"""Rows that a commit deletes. There may be millions, so each commit takes `most` of them."""

from msgspec import Struct


class _Deletion(Struct, frozen=True, tag=True, kw_only=True):
    most: int = 1


class JobOutput(_Deletion, frozen=True):
    """What these jobs printed."""

    jobs: list[int]


class JobDetails(_Deletion, frozen=True):
    """Their attempts and tasks. Charges and tenancies outlive a job."""

    jobs: list[int]


class UnusedOrigins(_Deletion, frozen=True):
    """Environments that no task names."""


class OldReplies(_Deletion, frozen=True):
    """Those that are older than `before`, or not among the `newest`."""

    before: float
    newest: int


class OldAudit(_Deletion, frozen=True):
    """Audit entries that are older than `before`."""

    before: float


class SurplusAudit(_Deletion, frozen=True):
    """Audit entries of one kind that are not among its `newest`."""

    kind: int
    newest: int


Deletion = OldAudit | SurplusAudit | JobOutput | JobDetails | UnusedOrigins | OldReplies
