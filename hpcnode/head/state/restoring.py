"""The commit that follows a backup's last, so that nothing done since is taken for new work."""

from typing import NamedTuple

from msgspec import msgpack, structs

from hpcnode.head.state.commit import Commit, ItemRow, job_row
from hpcnode.head.state.parts.cluster import HEADS, RESTORE_GAP, HeadRecord, RestoreGap
from hpcnode.head.state.phases import PHASES, Phase
from hpcnode.head.state.records import Counters, JobRecord, NodeRecord, Stored
from hpcnode.model.states import State
from hpcnode.protocol.framing import encode

# Counters move by the backup's age, at rates that no head keeps up. So they also pass whatever
# was given out after an earlier restore of the same backup.
_JOBS_A_SECOND = 1_000
_LEASES_A_SECOND = 1_000_000
_MARGIN_SECONDS = 1_000
_HELD = "Held by a restore: tasks that must not run twice may have run since the backup."


class RestorePlan(NamedTuple):
    commit: Commit
    held: list[int]
    nodes: list[str]
    next_job: int
    former_heads: list[str]


def plan_restore(stored: Stored, age: float, *, alone: bool = False) -> RestorePlan:
    """A head that is to lead `alone` forgets the other, and passes every term since the backup."""
    counters, gap = _counters_past(stored, age)
    nodes = _forgetful_nodes(stored)
    held = [_held(job) for job in stored.jobs if _may_run_twice(job, stored)]
    commit = Commit(jobs=[job_row(job, is_live=True) for job in held])
    commit.items += [ItemRow("node", node.name, encode(node)) for node in nodes]
    commit.items.append(ItemRow(RESTORE_GAP, "", encode(gap)))
    counters.term += 1  # The old head gave these numbers to other commits.
    heads = [(key, value) for kind, key, value in stored.items if kind == HEADS and alone]
    commit.items += [ItemRow(HEADS, key, None) for key, _ in heads]
    if alone:
        counters.term += int(max(age, 0.0)) + _MARGIN_SECONDS
    commit.number(counters)
    return RestorePlan(
        commit,
        [job.id for job in held],
        [node.name for node in nodes],
        counters.job + 1,
        [msgpack.decode(value, type=HeadRecord).name for _, value in heads],
    )


def _counters_past(stored: Stored, age: float) -> tuple[Counters, RestoreGap]:
    found = [msgpack.decode(v, type=Counters) for kind, _, v in stored.items if kind == "counters"]
    counters = found[0] if found else Counters()
    seconds = max(age, 0.0) + _MARGIN_SECONDS
    next_job, next_lease = counters.job + 1, counters.lease + 1
    counters.job += int(seconds * _JOBS_A_SECOND)
    counters.lease += int(seconds * _LEASES_A_SECOND)
    return counters, RestoreGap((next_job, counters.job), (next_lease, counters.lease))


def _forgetful_nodes(stored: Stored) -> list[NodeRecord]:
    """A node drops what the old head acknowledged. That must count as lost, not as never sent."""
    return [
        structs.replace(msgpack.decode(value, type=NodeRecord), boot_id="")
        for kind, _, value in stored.items
        if kind == "node"
    ]


def _may_run_twice(job: JobRecord, stored: Stored) -> bool:
    """Leased instances are safe: their node reports them, or else they fail as lost."""
    if job.state not in (State.QUEUED, State.RUNNING) or job.ending or job.away:
        return False
    tasks = stored.tasks.get(job.id, ())
    return any(task.spec.rerunnable is False and task.progress.pending for task in tasks)


def _held(job: JobRecord) -> JobRecord:
    """A running job lets what runs end, starts nothing more, and goes back to its place."""
    job.spec, job.note = structs.replace(job.spec, hold=True), _HELD
    if Phase.DISPLACING in PHASES[job.phase].moves:
        job.move_to(Phase.DISPLACING)
    return job
