"""Invariant 8 at the end of a run: every job has ended, and nothing of one is left."""

from collections.abc import Iterable
from weakref import WeakValueDictionary

from msgspec import Struct

from hpcnode.head.state import __name__ as _STATE_PACKAGE
from hpcnode.head.state.table import Table
from hpcnode.scheduler.queue import JobQueue
from tests.simulation.invariants import Violation, require

# What is not about any one job, or is a bounded history. All else must be empty when no job is.
_LASTING = {
    *("by_name", "approved", "replies", "events", "tables", "peers"),
    *("start_failures", "last_tenants", "unknown_users", "groups", "checking_accounts"),
    *("cards", "card_uses", "dialled_at"),
}
_OF_THE_BATCH_UNDER_WAY = {"changed", "effects"}
_ITEMS_OF_A_JOB = {"pool", "reservation", "sealed", "sent", "guests", "batches"}


def _filled_containers(holder, path):
    for name in getattr(holder, "__slots__", None) or vars(holder):
        value = getattr(holder, name, None)
        if name in _LASTING | _OF_THE_BATCH_UNDER_WAY or isinstance(value, Struct | Table):
            continue
        if isinstance(value, JobQueue):
            if len(value):
                yield f"{path}.{name}"
        elif isinstance(value, Iterable) and not isinstance(value, str | WeakValueDictionary):
            entries = value.values() if isinstance(value, dict) else value
            # An empty container that is kept for each site is nothing.
            if any(not isinstance(entry, dict | JobQueue) or len(entry) for entry in entries):
                yield f"{path}.{name} = {value}"
        elif type(value).__module__.startswith(_STATE_PACKAGE):
            yield from _filled_containers(value, f"{path}.{name}")


def check_all_ended(head, nodes):
    state, disk = head.state, head.disk
    require(state, 8, "the head does not come back")
    for job in state.jobs.by_id.values():
        raise Violation(8, f"job {job.id} never ends: {job.record} {job.run}", job.id)
    for record in disk.records():
        is_whole = record.finished + record.failed + record.cancelled == record.size
        require(record.state.has_ended and is_whole, 8, f"it is stored as {record}", record.id)
    left = list(_filled_containers(state, "state"))
    for node in nodes:
        known = state.nodes.by_name[node.name]
        is_free = known.info.free + known.withheld == known.info.capacity
        is_free &= not known.record.tenants
        require(is_free and not node.running and node.core.is_idle, 8, f"{node.name} is not idle")
        left += _filled_containers(known, node.name)
        left += _filled_containers(known.info, f"{node.name}.info")
    require(not left, 8, f"with no job, the head holds {left}")
    for kind, key in disk.query("SELECT kind, key FROM items"):
        require(kind not in _ITEMS_OF_A_JOB, 8, f"{kind} {key} is still stored")
    still_open = disk.query("SELECT node, account, job FROM tenancies WHERE ended IS NULL")
    require(not still_open, 8, f"the tenancies {still_open} never end")
