"""How much each user may make the head's database hold, and how much a job takes."""

from hpcnode.head.state.entities import JobEntry, PreparedTasks
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord, StoredBytes
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State, Wait
from hpcnode.model.units import rough_size
from hpcnode.protocol.framing import encode
from hpcnode.scheduler.types import Reason

# What rows and their indexes take, beside the text that users give.
_JOB_BYTES, _TASK_BYTES, ROW_BYTES = 600, 150, 100

# Past a quota, this part of it more serves the ends of streams, or jobs already accepted.
GRACE = 0.25

_FREE_RECORDS = "Forget ended jobs with `hpcnode job delete --record`, or ask an administrator."


def stored_for(state: HeadState, owner: str) -> StoredBytes:
    return state.usage.stored.get(owner) or StoredBytes()


def allowance_of(state: HeadState, quota: int, used: int) -> int:
    """A third of what the others leave: however many users take theirs, there is room for more."""
    return min(quota, (state.usage.free_bytes + used) // 3)


def name_limit(name: str, quota: int, allowance: int) -> str:
    if allowance == quota:
        return f"{name}, {rough_size(quota)}"
    return f"one user's share of the head's free disk space, {rough_size(allowance)}"


def size_of_job(state: HeadState, terms: JobSpec, tasks: PreparedTasks) -> int:
    return _JOB_BYTES + len(encode(terms)) + size_of_tasks(state, tasks)


def size_of_tasks(state: HeadState, tasks: PreparedTasks) -> int:
    rows = _TASK_BYTES * len(tasks.index.tasks)
    return rows + tasks.spec_bytes + state.origins.size_if_new(tasks.origin)


def growth(record: JobRecord, terms: JobSpec) -> int:
    return len(encode(terms)) - len(encode(record.spec))


def _records_limit(state: HeadState, owner: str) -> str:
    quota = state.params.record_quota
    allowance = allowance_of(state, quota, stored_for(state, owner).records)
    return name_limit("record_quota", quota, allowance)


def check_room(state: HeadState, owner: str, size: int) -> None:
    used = stored_for(state, owner).records
    if size > 0 and used + size > allowance_of(state, state.params.record_quota, used):
        raise Refused(
            f"The records of {owner}'s jobs take {rough_size(used)} on the head, and "
            f"{rough_size(size)} more would pass {_records_limit(state, owner)}.",
            _FREE_RECORDS,
        )


def is_exhausted(state: HeadState, owner: str) -> bool:
    """Whether the owner's jobs may start nothing more, since each attempt leaves a record."""
    used = stored_for(state, owner).records
    return used > allowance_of(state, state.params.record_quota, used) * (1 + GRACE)


def why_exhausted(state: HeadState, owner: str) -> str:
    used = rough_size(stored_for(state, owner).records)
    return f"The records of {owner}'s jobs take {used}, past {_records_limit(state, owner)}."


def reason_to_wait(state: HeadState, job: JobEntry) -> Reason | None:
    owner = job.record.owner
    if state.usage.disk_is_full:
        return Reason(
            Wait.STORAGE, "the head's disk is full", "Nothing starts while the head's disk is full."
        )
    if job.id in state.usage.over_quota.get(owner, ()):
        return Reason(Wait.STORAGE, "record quota", why_exhausted(state, owner), _FREE_RECORDS)
    return None


def explain_cut(limit: str) -> str:
    return (
        f"The owner's kept output had reached {limit[:200]}. `hpcnode job delete` frees that of "
        "ended jobs, and --stdout FILE keeps everything."
    )


def check_deletable(job: JobEntry, *, with_record: bool) -> None:
    if not job.record.state.has_ended:
        state = "not submitted" if job.record.state is State.NOT_SUBMITTED else job.record.state
        raise Refused(
            f"Job {job.id} is {state}, and only an ended job can be deleted.",
            f"End it first with `hpcnode job cancel {job.id}`.",
        )
    if with_record and not job.is_done:
        raise Refused(f"Job {job.id} is ending.", f"Delete it after `hpcnode job wait {job.id}`.")
