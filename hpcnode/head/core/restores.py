"""Jobs that a restore lost: made after the backup, and known only from what the nodes hold."""

from collections.abc import Iterable

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.jobs import LostJob
from hpcnode.model.text import printable, quoted
from hpcnode.protocol.node import Held

_SHOWN_SECONDS = 7 * 86400.0
_SHOWN_IN_FULL = 50
_NODES_NAMED = 5


def note_unknown_work(state: HeadState, node: str, strays: Iterable[Held]) -> None:
    """`strays` are what the node holds and the head does not want."""
    gap = state.cluster.restore_gap.get("")
    if gap is None:
        return
    for held in strays:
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
        state.log(_sentence(lost, [node]))


def _sentence(lost: LostJob, nodes: list[str]) -> str:
    where = ", ".join(nodes[:_NODES_NAMED])
    if len(nodes) > _NODES_NAMED:
        where += f" and {len(nodes) - _NODES_NAMED:,} more"
    if not lost.job:
        return (
            f"The restore lost tasks on {where} that started after the backup. "
            "They were ended; the release there does not tell whose they were."
        )
    name = f" {quoted(lost.name)}" if lost.name else ""
    owner = f" of {printable(lost.owner)}" if lost.owner else ""
    return (
        f"The restore lost job {lost.job}{name}{owner}, which was made after the backup. "
        f"Its tasks on {where} were ended, and their results dropped. Submit it again."
    )


def notices(state: HeadState) -> list[str]:
    lost = sorted(state.jobs.lost_by_restore.values(), key=lambda each: each.job)
    sentences = [_sentence(each, each.nodes) for each in lost[:_SHOWN_IN_FULL]]
    if rest := ", ".join(str(each.job) for each in lost[_SHOWN_IN_FULL:]):
        sentences.append(f"The restore also lost these jobs, as the head's log tells: {rest}.")
    return sentences


def forget_old(state: HeadState) -> None:
    for key, lost in list(state.jobs.lost_by_restore.items()):
        if lost.found_at < state.now - _SHOWN_SECONDS:
            state.jobs.lost_by_restore.remove(key)
