"""A job's life: its phases, and the moves between them that are legal.

To add a phase, add its name, its row, and the moves that lead to it. Then write the page anew:

    python -m hpcnode.head.views.phases_page > docs/phases.md
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from hpcnode.model.states import State


class Phase(StrEnum):
    """The values are stored."""

    NEW = "new"
    QUEUED = "queued"
    FORWARDED = "forwarded"
    REJECTING = "rejecting"
    RUNNING = "running"
    RUNNING_REMOTELY = "running_remotely"
    EXPIRING = "expiring"
    REQUEUING = "requeuing"
    DISPLACING = "displacing"
    PREEMPTING = "preempting"
    ABORTING = "aborting"
    COMPLETING = "completing"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"


@dataclass(frozen=True, slots=True)
class PhaseRule:
    state: State  # what users are shown
    meaning: str
    moves: Mapping[Phase, str]  # where the job may go next, and on what occasion
    is_decided: bool = False  # the record's `ending` says how it ends; in other phases it has none
    queues_again: bool = False  # once its last process is gone


FINAL_PHASES = {
    State.FINISHED: Phase.FINISHED,
    State.FAILED: Phase.FAILED,
    State.CANCELLED: Phase.CANCELLED,
}


def _ends(occasion: str) -> dict[Phase, str]:
    return dict.fromkeys(FINAL_PHASES.values(), occasion)


_STOPS = {Phase.COMPLETING: "nothing is left to start", **_ends("halted")}
_REQUEUES = {Phase.REQUEUING: "checkpoint or requeue"}
_PREEMPTS = {Phase.PREEMPTING: "what it borrowed is needed"}
_REOPENS = {Phase.QUEUED: "requeue", Phase.REQUEUING: "requeue while processes remain"}

PHASES: Mapping[Phase, PhaseRule] = {
    Phase.NEW: PhaseRule(
        State.NOT_SUBMITTED,
        "It is being put together.",
        {Phase.QUEUED: "submit", **_ends("halted")},
    ),
    Phase.QUEUED: PhaseRule(
        State.QUEUED,
        "It waits for resources, other jobs, a hold or the activation filter.",
        {
            Phase.RUNNING: "start",
            Phase.FORWARDED: "sent to a site",
            Phase.REJECTING: "it can never start",
            **_ends("halted"),
        },
    ),
    Phase.FORWARDED: PhaseRule(
        State.QUEUED,
        "It waits at another site.",
        {
            Phase.RUNNING_REMOTELY: "starts there",
            Phase.QUEUED: "given back",
            Phase.REJECTING: "it can never start",
            **_ends("ends there, or halted"),
        },
    ),
    Phase.REJECTING: PhaseRule(
        State.QUEUED,
        "It can never start, and is halted before the batch ends.",
        _ends("halted"),
        is_decided=True,
    ),
    Phase.RUNNING: PhaseRule(
        State.RUNNING,
        "It holds an allocation. Tasks start in this phase alone.",
        {
            Phase.EXPIRING: "time limit",
            Phase.DISPLACING: "it cannot go on here",
            Phase.ABORTING: "no node is left",
            **_PREEMPTS,
            **_REQUEUES,
            **_STOPS,
        },
    ),
    Phase.RUNNING_REMOTELY: PhaseRule(
        State.RUNNING,
        "It runs at another site.",
        {
            Phase.FORWARDED: "queues there again",
            Phase.QUEUED: "given back",
            Phase.ABORTING: "no node is left",
            **_ends("ends there, or halted"),
        },
    ),
    Phase.EXPIRING: PhaseRule(
        State.RUNNING,
        "Its time is up, and the nodes are ending what runs.",
        {Phase.DISPLACING: "held by a restore", **_REQUEUES, **_STOPS},
    ),
    Phase.REQUEUING: PhaseRule(
        State.RUNNING,
        "Once its processes are gone, it goes to the back of the queue.",
        {Phase.QUEUED: "processes gone", **_STOPS},
        queues_again=True,
    ),
    Phase.DISPLACING: PhaseRule(
        State.RUNNING,
        "What runs goes on to its end, and the job then takes its old place in the queue.",
        {Phase.QUEUED: "processes gone", **_PREEMPTS, **_REQUEUES, **_STOPS},
        queues_again=True,
    ),
    Phase.PREEMPTING: PhaseRule(
        State.RUNNING,
        "What runs is warned and then killed, and the job takes its old place in the queue.",
        {Phase.QUEUED: "processes gone", **_STOPS},
        queues_again=True,
    ),
    Phase.ABORTING: PhaseRule(
        State.RUNNING,
        "It cannot go on anywhere, and is halted before the batch ends.",
        _STOPS,
        is_decided=True,
    ),
    Phase.COMPLETING: PhaseRule(
        State.RUNNING,
        "Its outcome is decided. It waits for its last processes, and for its nodes' release.",
        _ends("processes gone, or halted"),
        is_decided=True,
    ),
    Phase.FINISHED: PhaseRule(State.FINISHED, "It has ended well.", _REOPENS, is_decided=True),
    Phase.FAILED: PhaseRule(State.FAILED, "It has ended badly.", _REOPENS, is_decided=True),
    Phase.CANCELLED: PhaseRule(
        State.CANCELLED,
        "It was ended by a user, a dependency or its time limit.",
        _REOPENS,
        is_decided=True,
    ),
}
