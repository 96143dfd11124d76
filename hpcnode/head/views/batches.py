"""When the next batch is due."""

from hpcnode.head.state.head_state import HeadState


def tick_interval(state: HeadState) -> float:
    return min(2.0, state.params.heartbeat_interval / 2)


def next_wake(state: HeadState) -> float:
    """When a batch is due even if nothing happens."""
    if any(job not in state.quarantine.aside for job in state.jobs.to_fail):
        return state.now
    moment = min(state.nodes.ticked_at + tick_interval(state), state.sites.wake_at)
    if state.queue.replan and not state.usage.disk_is_full:
        moment = min(moment, max(state.queue.plan_from, state.now + 0.05))
    return min(moment, state.jobs.timers.earliest, max(state.queue.timeline_due, state.now))


def is_quiet(state: HeadState) -> bool:
    """Whether nothing has changed since the last batch."""
    return not (
        state.jobs.changed
        or state.jobs.changed_pools
        or state.nodes.changed
        or state.effects
        or state.changes
        or any(table.has_unsaved for table in state.tables.values())
    )
