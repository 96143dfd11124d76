"""The one entry to the head's core. Nothing else changes its state."""

from typing import TypeVar

from hpcnode.head.core import accounts, charging, notifications, quarantine, replies
from hpcnode.head.core.admin import (
    audit,
    authority,
    grants,
    heads,
    job_templates,
    logins,
    membership,
    reservations,
    settings,
    users,
)
from hpcnode.head.core.demands import memory_share
from hpcnode.head.core.handlers import HANDLERS, REQUEST_HANDLERS, on
from hpcnode.head.core.jobs import instances, retention, step_records
from hpcnode.head.core.jobs import requests as job_requests
from hpcnode.head.core.new_tasks import prepare
from hpcnode.head.core.nodes import power, reboots, sessions
from hpcnode.head.core.recovery import job_from, recover
from hpcnode.head.core.scheduling import activation, cycle
from hpcnode.head.core.sharing import groups
from hpcnode.head.events import Event
from hpcnode.head.events.batches import BatchEnded, BatchOutcome
from hpcnode.head.forwarding import batch as forwarding
from hpcnode.head.forwarding import hosting, inbox, linking, mirroring, queue_jobs
from hpcnode.head.state.head_state import HeadState

# `recover`, `job_from` and `prepare` only build, and `memory_share` only reads.
__all__ = ["REQUEST_HANDLERS", "apply", "job_from", "memory_share", "prepare", "recover"]

R = TypeVar("R")

# Every module that takes events. A new feature adds its own here.
FEATURES = (
    accounts,
    activation,
    audit,
    authority,
    charging,
    cycle,
    grants,
    groups,
    heads,
    hosting,
    inbox,
    instances,
    job_requests,
    job_templates,
    linking,
    logins,
    membership,
    mirroring,
    notifications,
    power,
    quarantine,
    queue_jobs,
    reboots,
    replies,
    reservations,
    retention,
    sessions,
    settings,
    step_records,
    users,
)


def apply(state: HeadState, event: Event[R]) -> R:
    result: R = HANDLERS[type(event)](state, event)
    return result


@on(BatchEnded)
def _end_batch(state: HeadState, event: BatchEnded) -> BatchOutcome:
    cycle.schedule(state)
    forwarding.route_jobs(state)
    cycle.advance_touched(state)
    forwarding.send_messages(state)
    effects, state.effects = state.effects, []
    return BatchOutcome(cycle.take_changes(state), effects)
