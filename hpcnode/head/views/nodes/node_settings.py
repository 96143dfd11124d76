"""What each node is told to go by."""

from hpcnode.head.state.head_state import HeadState
from hpcnode.protocol import node as wire


def linger(state: HeadState) -> float:
    """The more nodes there are, the fewer reports a second each may send."""
    return min(2.0, 0.25 + len(state.nodes.by_name) // 50 * 0.1)


def current(state: HeadState) -> wire.Settings:
    params = state.params
    return wire.Settings(
        heartbeat_interval=params.heartbeat_interval,
        unreachable_after=params.unreachable_after,
        grace_period=params.grace_period,
        affinity=params.affinity_type,
        output_limit=params.output_limit,
        linger=linger(state),
        cluster_name=state.site_name,
        preempt_grace=params.preempt_grace,
    )
