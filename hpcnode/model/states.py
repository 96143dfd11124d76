"""The names of states, priorities and causes. Their values are stored and printed."""

from enum import StrEnum


class State(StrEnum):
    """The state of a job, a task or one instance of a sweep."""

    NOT_SUBMITTED = "Not_Submitted"
    QUEUED = "Queued"
    RUNNING = "Running"
    FINISHED = "Finished"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def has_ended(self) -> bool:
        return self in _ENDED


_ENDED = frozenset({State.FINISHED, State.FAILED, State.CANCELLED})


class PauseCause(StrEnum):
    """Why a node is Paused. Only the first needs `node resume` in every case."""

    REQUEST = "request"  # `node pause`, or the head after tasks failed to start there
    FAULT = "fault"  # a hook failed, or a disk is full
    REBOOT = "reboot"
    SLEEP = "sleep"


class NodeState(StrEnum):
    PENDING = "Pending"
    READY = "Ready"
    PAUSED = "Paused"
    UNREACHABLE = "Unreachable"


class Priority(StrEnum):
    LOWEST = "Lowest"
    BELOW_NORMAL = "BelowNormal"
    NORMAL = "Normal"
    ABOVE_NORMAL = "AboveNormal"
    HIGHEST = "Highest"

    @property
    def rank(self) -> int:
        """0 for Lowest up to 4 for Highest."""
        return _RANKS[self]


_RANKS = {priority: rank for rank, priority in enumerate(Priority)}


class Cause(StrEnum):
    """Why an attempt, a task or a job ended."""

    SUCCESS = "success"
    EXIT_CODE = "exit_code"
    SIGNAL = "signal"
    TIME_LIMIT = "time_limit"
    JOB_TIME_LIMIT = "job_time_limit"
    OUT_OF_MEMORY = "out_of_memory"
    START_FAILED = "start_failed"  # the user's program, folder or account was not usable there
    CHECKPOINT = "checkpoint"
    CANCELLED = "cancelled"
    REQUEUED = "requeued"
    PREEMPTED = "preempted"
    DEPENDENCY = "dependency"
    NODE_LOST = "node_lost"
    NODE_FAULT = "node_fault"  # the node could not set the task up, so it never started
    SYSTEM = "system"  # it may have started, but its supervisor died
    TRANSFER = "transfer"
    REJECTED = "rejected"


class Wait(StrEnum):
    """What a queued job waits for."""

    HOLD = "hold"
    START_TIME = "start_time"
    DEPENDENCY = "dependency"
    PRIORITY = "priority"  # a job that is ahead of it
    RESOURCES = "resources"
    LICENSES = "licenses"
    LIMIT = "limit"
    RESERVATION = "reservation"  # its own to begin, or another to end
    NODES_NOT_READY = "nodes_not_ready"
    TOO_LARGE = "too_large"  # for the cluster as it is, even when idle
    ACTIVATION = "activation"
    OTHER_SITE = "other_site"
    SET_ASIDE = "set_aside"
    STORAGE = "storage"  # room on the head, or in its owner's quota


class TaskKind(StrEnum):
    BASIC = "basic"
    NODE_PREP = "node_prep"
    NODE_RELEASE = "node_release"


class Affinity(StrEnum):
    ALL_JOBS = "AllJobs"
    NON_EXCLUSIVE_JOBS = "NonExclusiveJobs"
    NO_JOBS = "NoJobs"
