"""Terms that an operator or administrator has set, and who may still change them.

A hold or priority binds the owner, and an administrator's binds operators too. A time limit binds
nobody: it is only free of the template's limit, for as long as it stays as it was set.
"""

from collections.abc import Set

from hpcnode.head.state.callers import Caller, may_pass_time_limit
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Imposer, JobRecord
from hpcnode.model.errors import NotPermitted
from hpcnode.model.specs import ORDERING_TERMS, JobSpec


def _binds(imposer: Imposer, caller: Caller) -> bool:
    return not (caller.admin or (caller.operator and not imposer.is_admin))


def check(state: HeadState, caller: Caller, record: JobRecord, terms: JobSpec) -> None:
    """Refuse if the caller may not give the job these terms."""
    if not record.imposed:
        return
    for name, imposer in record.imposed.items():
        value = getattr(record.spec, name)
        if name not in ORDERING_TERMS or getattr(terms, name) == value:
            continue
        has_lapsed = name == "hold_until" and value.timestamp() <= state.now + state.skew
        if _binds(imposer, caller) and not has_lapsed:
            what = "priority" if name == "priority" else "hold"
            who = "an administrator" if imposer.is_admin else "an operator or administrator"
            raise NotPermitted(
                f"The {what} of job {record.id} was set by {imposer}.", f"Ask {who} to change it."
            )


def note(
    caller: Caller, record: JobRecord, before: JobSpec, named: Set[str], *, binds: bool = True
) -> None:
    """After the change. A term that is `named` counts even if it already had that value."""
    if not (record.imposed or caller.is_staff):
        return
    imposed = {
        name: imposer
        for name, imposer in (record.imposed or {}).items()
        if getattr(record.spec, name) == getattr(before, name)
        and (name not in named & ORDERING_TERMS or _binds(imposer, caller))
    }
    imposer = Imposer(caller.name, caller.admin)
    if binds and caller.is_staff and not caller.owns(record):
        for name in sorted(named & ORDERING_TERMS):
            if getattr(record.spec, name):
                imposed.setdefault(name, imposer)
    if record.spec.runtime != before.runtime and may_pass_time_limit(caller, record):
        imposed["runtime"] = imposer
    record.imposed = imposed or None
