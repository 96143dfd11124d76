"""The checks that every job passes, at submission and at each later change."""

from typing import TYPE_CHECKING

from hpcnode.head.callers import Caller
from hpcnode.head.core.records import JobRecord
from hpcnode.model.errors import NotPermitted
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Priority
from hpcnode.model.validation import check_job

if TYPE_CHECKING:
    from hpcnode.head.service import Head


async def admit(
    head: "Head", caller: Caller, spec: JobSpec, existing: JobRecord | None = None
) -> JobSpec:
    """The job as it may be queued. `spec` holds all its tasks, old and new."""
    check_job(spec)
    before = existing.spec if existing else JobSpec()
    is_urgent = (spec.priority or Priority.NORMAL).rank > Priority.NORMAL.rank
    was_granted = (
        existing and existing.submitted_at is not None and spec.priority == before.priority
    )
    if is_urgent and not (caller.admin or was_granted):
        raise NotPermitted(
            f"Priority {spec.priority} is for administrators.", "Use Normal or lower."
        )
    if spec.immediate and not caller.admin:
        raise NotPermitted("Only administrators may run a command at once on the nodes.")
    return spec
