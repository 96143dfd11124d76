"""What is said of the jobs that a restore lost."""

from collections.abc import Sequence

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.jobs import LostJob
from hpcnode.model.text import first_few, printable, quoted

_SHOWN_IN_FULL = 50

_NODES_NAMED = 5


def sentence(lost: LostJob, nodes: Sequence[str]) -> str:
    where = first_few(nodes, _NODES_NAMED)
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
    sentences = [sentence(each, each.nodes) for each in lost[:_SHOWN_IN_FULL]]
    if rest := ", ".join(str(each.job) for each in lost[_SHOWN_IN_FULL:]):
        sentences.append(f"The restore also lost these jobs, as the head's log tells: {rest}.")
    return sentences
