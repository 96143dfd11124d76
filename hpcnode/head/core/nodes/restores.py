"""Jobs that a restore lost: made after the backup, and known only from what the nodes hold."""

from collections.abc import Iterable

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.jobs import LostJob
from hpcnode.head.views import lost_jobs
from hpcnode.protocol.node import Held

_SHOWN_SECONDS = 7 * 86400.0


def note_unknown_work(state: HeadState, node: str, orphans: Iterable[Held]) -> None:
    """`orphans` are what the node holds and the head does not want."""
    gap = state.cluster.restore_gap.get("")
    if gap is None:
        return
    for held in orphans:
        is_later_job = gap.jobs[0] <= held.job <= gap.jobs[1]
        is_later_lease = gap.leases[0] <= held.lease <= gap.leases[1]
        if is_later_job or (is_later_lease and not held.job):
            _note(state, node, held)


def _note(state: HeadState, node: str, held: Held) -> None:
    lost = state.jobs.lost_by_restore.get(str(held.job))
    lost = lost or LostJob(held.job, held.owner[:200], held.name[:200], [], state.now)
    if node not in lost.nodes:
        lost.nodes.append(node)
        state.jobs.lost_by_restore.put(str(held.job), lost)
        state.log(lost_jobs.sentence(lost, [node]))


def forget_old(state: HeadState) -> None:
    for key, lost in list(state.jobs.lost_by_restore.items()):
        if lost.found_at < state.now - _SHOWN_SECONDS:
            state.jobs.lost_by_restore.remove(key)
