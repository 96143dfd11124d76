from itertools import product
from pathlib import Path

import pytest
from msgspec import msgpack

from hpcnode.head.state.phases import FINAL_PHASES, PHASES, Phase
from hpcnode.head.state.records import Ending, JobRecord, StoredBytes
from hpcnode.head.store import job_records_v1
from hpcnode.head.views import phases_page
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, State

ENDING = Ending(State.FAILED, Cause.EXIT_CODE, "It exited with code 3 on ash.")


def record_in(phase, ending=None):
    return JobRecord(id=7, owner="ada", spec=JobSpec(), phase=phase, ending=ending)


def reachable_from(start):
    found, todo = set(), [start]
    while todo:
        new = PHASES[todo.pop()].moves.keys() - found
        found |= new
        todo += new
    return found


def test_the_page_of_phases_is_current():
    written = (Path(__file__).parents[2] / "docs/phases.md").read_text()
    remedy = "run: python -m hpcnode.head.views.phases_page > docs/phases.md"
    assert written == phases_page.page(), remedy


def test_every_phase_can_be_reached():
    assert reachable_from(Phase.NEW) | {Phase.NEW} == set(Phase)


@pytest.mark.parametrize("phase", [each for each in Phase if each not in FINAL_PHASES.values()])
def test_a_job_can_be_halted_in_any_phase(phase):
    record = record_in(phase, ENDING)
    record.move_to(Phase.FAILED)
    assert record.state is State.FAILED


def test_a_move_that_is_not_in_the_table_is_a_bug():
    record = record_in(Phase.EXPIRING)
    with pytest.raises(AssertionError, match="job 7 cannot go from expiring to running"):
        record.move_to(Phase.RUNNING)
    assert record.phase is Phase.EXPIRING


@pytest.mark.parametrize(
    ("start", "ending", "goal"),
    [(Phase.RUNNING, None, Phase.COMPLETING), (Phase.FAILED, ENDING, Phase.QUEUED)],
)
def test_a_job_has_an_ending_exactly_where_its_phase_says_so(start, ending, goal):
    with pytest.raises(AssertionError, match=f"job 7 is {goal}"):
        record_in(start, ending).move_to(goal)


# Records of release 0.1.0, which left out each field that had its default.

OLD_FIELDS = {
    "ending": {"ending": ENDING},
    "away": {"away": "north", "generation": 4},
    "expired": {"expired": True, "deadline": 100.0},
    "timed_out": {"expired": True, "timed_out": True},
    "checkpointed": {"checkpointed": True},
    "displaced": {"displaced": True},
}
# It set the last four whenever their cause arose, whatever else was set, and left them at the end.
WHILE_RUNNING = [
    " ".join(flags).split()
    for flags in product(("", "expired", "timed_out"), ("", "checkpointed"), ("", "displaced"))
]


def upgraded(state, flags):
    old = {"id": 7, "owner": "ada", "spec": {"name": "fit"}, "size": 3, "note": "kept"}
    if state is not State.NOT_SUBMITTED:
        old["state"] = state
    for flag in flags:
        old |= OLD_FIELDS[flag]
    record = msgpack.decode(job_records_v1.upgrade(msgpack.encode(old)), type=JobRecord)
    assert (record.state, record.spec.name, record.size, record.note) == (state, "fit", 3, "kept")
    assert record.ending == old.get("ending")
    assert (record.ending is not None) == PHASES[record.phase].is_decided
    assert record.is_out_of_time(100.0) == old.get("expired", False)
    return record


@pytest.mark.parametrize(
    ("state", "flags", "phase"),
    [
        (State.NOT_SUBMITTED, "", Phase.NEW),
        (State.QUEUED, "", Phase.QUEUED),
        (State.QUEUED, "away", Phase.FORWARDED),
        (State.QUEUED, "ending", Phase.REJECTING),
        (State.QUEUED, "away ending", Phase.REJECTING),
        (State.RUNNING, "away", Phase.RUNNING_REMOTELY),
        (State.RUNNING, "away ending", Phase.ABORTING),
        (State.RUNNING, "", Phase.RUNNING),
        (State.RUNNING, "expired", Phase.EXPIRING),
        (State.RUNNING, "timed_out", Phase.EXPIRING),
        (State.RUNNING, "displaced", Phase.DISPLACING),
        (State.RUNNING, "displaced expired", Phase.DISPLACING),
        (State.RUNNING, "displaced timed_out", Phase.DISPLACING),
    ],
)
def test_an_old_record_gets_the_phase_that_its_flags_meant(state, flags, phase):
    assert upgraded(state, flags.split()).phase is phase


@pytest.mark.parametrize("others", WHILE_RUNNING, ids=" ".join)
def test_an_old_checkpoint_outranks_all_flags_but_an_ending(others):
    assert upgraded(State.RUNNING, [*others, "checkpointed"]).phase is Phase.REQUEUING
    assert upgraded(State.RUNNING, [*others, "ending"]).phase is Phase.COMPLETING


@pytest.mark.parametrize("state", FINAL_PHASES)
def test_an_old_ended_job_stays_ended_whatever_flags_it_kept(state):
    for others in [*WHILE_RUNNING, ["away"]]:
        assert upgraded(state, [*others, "ending"]).phase is FINAL_PHASES[state]


def test_an_old_record_keeps_the_bytes_that_it_was_charged():
    old = {
        "id": 7,
        "owner": "ada",
        "spec": {},
        "record_bytes": 1,
        "output_bytes": 2,
        "end_bytes": 3,
    }
    record = msgpack.decode(job_records_v1.upgrade(msgpack.encode(old)), type=JobRecord)
    assert record.stored == StoredBytes(records=1, output=2, ends=3)


@pytest.mark.parametrize("damaged", [b"", b"\xc1", msgpack.encode({"state": "Sleeping"})])
def test_a_damaged_old_record_does_not_stop_the_migration(damaged):
    assert job_records_v1.upgrade(damaged) == damaged
