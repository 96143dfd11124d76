"""Cluster parameters: the `[params]` table, and what `cluscfg setparams` changes."""

import re
from typing import Annotated as A

from msgspec import Struct

from hpcnode.model import kinds as k
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.states import Affinity
from hpcnode.model.terms import Term, find_term
from hpcnode.model.text import quoted
from hpcnode.model.units import format_duration

DAY = 86400.0
PRESETS = ("classic", "lab")


def programs_in(setting: str) -> list[str]:
    """A comma parts them only before a full path, since one path may hold commas."""
    return re.split(r"\s*,\s*(?=/)", setting) if setting else []


def _programs(value: object) -> str:
    paths: list[str] = k.PATHS.read(value)
    for path in paths[1:]:
        if not path.startswith("/"):
            raise BadInput(f"{quoted(path)} is not a full path.", "Give one for each filter.")
    return ",".join(paths)


# fmt: off


class Params(Struct, frozen=True, kw_only=True):
    TAKES_CCS_NAMES = True

    preset: A[str, Term(k.choice(PRESETS),
        "Defaults for whole nodes in order of arrival (classic), or for a shared cluster (lab).",
        )] = "classic"
    heartbeat_interval: A[float, Term(k.DURATION, "Time between a node's heartbeats.",
        ccs="HeartbeatInterval", ccs_unit="s")] = 5.0
    inactivity_count: A[int, Term(k.count(1), "Missed heartbeats before a node is Unreachable.",
        ccs="InactivityCount")] = 3
    node_lost_after: A[float, Term(k.DURATION,
        "Silence after which an unreachable node's work is given up.")] = 120.0
    reboot_timeout: A[float, Term(k.DURATION,
        "How long a node may take to reboot, before a rolling reboot stops.")] = 900.0
    affinity_type: A[Affinity, Term(k.choice(Affinity), "Which tasks are pinned to their cores.",
        ccs="AffinityType")] = Affinity.NON_EXCLUSIVE_JOBS
    grace_period: A[float, Term(k.DURATION, "Time between TERM and KILL.",
        ccs="TaskCancelGracePeriod", ccs_unit="s")] = 5.0
    preempt_grace: A[float, Term(k.DURATION,
        "Time between the warning of a pre-empted task and KILL.")] = 60.0
    task_retry_count: A[int, Term(k.count(0, 1000), "Reruns of a task after system failures.",
        ccs="TaskRetryCount")] = 3
    node_release_timeout: A[float, Term(k.DURATION, "The limit of a node release task without one.",
        ccs="NodeReleaseTaskTimeout", ccs_unit="s")] = 15.0
    keep_ended_jobs: A[float, Term(k.DURATION, "How long ended jobs and their output are kept.",
        ccs="TTLCompletedJobs", ccs_unit="d")] = 30 * DAY
    keep_audit: A[float, Term(k.DURATION, "How long the audit trail is kept.")] = 730 * DAY
    output_limit: A[int, Term(k.SIZE,
        "Output kept of each stream of each attempt: its start and its end.")] = limits.MIB
    backfill_lookahead: A[int, Term(k.count(-1),
        "Waiting jobs examined for backfill; 0 is none and -1 is all.",
        ccs="BackfillLookahead")] = 1000
    fair_share: A[bool, Term(k.FLAG,
        "Within a priority, put first the users who have lately used less.",
        default="false; true under lab")] = False
    fair_share_half_life: A[float, Term(k.DURATION, "How fast past usage is forgiven.")] = 7 * DAY
    sweeps_give_way: A[bool, Term(k.FLAG,
        "As its instances end, a sweep gives way to users who hold less.",
        default="false; true under lab")] = False
    reorder_window: A[float, Term(k.DURATION, "How long smaller jobs may pass a waiting one.",
        default="0s; 1d under lab")] = 0.0
    short_job: A[float, Term(k.DURATION,
        "Jobs with at most this limit backfill even when the head job's start is unknown.",
        default="0s; 30m under lab")] = 0.0
    share_nodes: A[bool, Term(k.FLAG, "A job shares its nodes unless it asks to be exclusive.",
        default="false; true under lab")] = False
    reserve_memory: A[bool, Term(k.FLAG,
        "A task that asks for no memory reserves a share by its cores.",
        default="false; true under lab")] = False
    smallest_node_first: A[bool, Term(k.FLAG,
        "Try the smallest nodes first, and those with GPUs last.",
        default="false; true under lab")] = False
    cores_per_free_gpu: A[int, Term(k.count(0, 65536),
        "Cores, with their share of memory, that each free GPU keeps from jobs without one.",
        default="0; 4 under lab")] = 0
    gpu_idle_notice: A[float, Term(k.DURATION,
        "Tell a job's owner once it has left a GPU idle for this long; 0 is never.")] = 1800.0
    gpu_idle_limit: A[float, Term(k.DURATION,
        "End a job that has left a GPU idle for this long; 0 is never.")] = 0.0
    submission_filter: A[str, Term(k.Kind("PATH,...", _programs),
        "Programs that judge each submitted job, one after another.",
        ccs="SubmissionFilterProgram")] = ""
    submission_filter_timeout: A[float, Term(k.DURATION, "How long each may take.",
        ccs="SubmissionFilterTimeout", ccs_unit="s")] = 15.0
    activation_filter: A[str, Term(k.PATH, "A program asked just before each job starts.",
        ccs="ActivationFilterProgram")] = ""
    activation_filter_timeout: A[float, Term(k.DURATION, "How long it may take.",
        ccs="ActivationFilterTimeout", ccs_unit="s")] = 15.0
    activation_retry: A[float, Term(k.DURATION, "Time before that filter is asked again.")] = 2.0
    default_hold_duration: A[float, Term(k.DURATION, "How long that filter's exit 3 holds a job.",
        ccs="DefaultHoldDuration", ccs_unit="s")] = 900.0
    max_jobs_per_user: A[int, Term(k.count(1), "Jobs that one user may have unended.")] = 200_000
    max_connections: A[int, Term(k.count(16), "Connections that the head keeps open.")] = 8192
    certificate_lifetime: A[float, Term(k.DURATION,
        "How long certificates last. They renew at half of it.")] = 365 * DAY
    login_lifetime: A[float, Term(k.DURATION, "How long a cached login lasts.")] = 90 * DAY
    file_quota: A[int, Term(k.SIZE, "Staged files that the head stores for one user.")] = 100 << 30
    output_quota: A[int, Term(k.SIZE,
        "Output that the head keeps for one user, if its disk allows.")] = 20 << 30
    record_quota: A[int, Term(k.SIZE,
        "One user's jobs, scripts, environments and attempts, likewise.")] = 20 << 30

    def __post_init__(self) -> None:
        for name, least in _LEAST_SECONDS.items():
            if getattr(self, name) < least:
                raise BadInput(f"{name} is too short.", f"Use at least {format_duration(least)}.")
        if self.output_limit > limits.OUTPUT_BYTES:
            raise BadInput(
                f"output_limit is above {limits.OUTPUT_BYTES >> 20} MiB.",
                "Send larger output to a file with --stdout.",
            )

    @property
    def unreachable_after(self) -> float:
        """The half interval lets the last heartbeat be a little late."""
        return self.heartbeat_interval * (self.inactivity_count + 0.5)


# fmt: on

_LEAST_SECONDS = {
    "heartbeat_interval": 0.05,
    "submission_filter_timeout": 0.05,
    "activation_filter_timeout": 0.05,
    "activation_retry": 0.05,
    "node_release_timeout": 0.05,
    "reboot_timeout": 1.0,
    "fair_share_half_life": 1.0,
    "certificate_lifetime": 2.0,
    "login_lifetime": 1.0,
}


def filter_programs(parameter: str, setting: str) -> list[str]:
    """What a filter's parameter names. There is one activation filter at most."""
    return programs_in(setting) if parameter == "submission_filter" or not setting else [setting]


def read_param(key: str, value: object) -> tuple[str, object]:
    """A parameter's own name and its value. Under a CCS name, a bare number has its CCS unit."""
    term = find_term(Params, key)
    is_ccs_name = key.lower() in (name.lower() for name in term.ccs)
    if is_ccs_name and str(value).strip().replace(".", "", 1).isdigit():
        value = f"{value}{term.ccs_unit}"
    return term.name, term.read(value)
