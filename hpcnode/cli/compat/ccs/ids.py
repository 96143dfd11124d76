"""Ids of jobs and tasks, and names of nodes, as CCS scripts write them."""

import os
import re
from collections.abc import Iterable

from hpcnode.cli.compat.ccs.line import CcsLine
from hpcnode.cli.jobs import targets
from hpcnode.client.connection import Connection
from hpcnode.model.errors import BadInput, NotFound
from hpcnode.model.settings import places
from hpcnode.model.sweep import Sweep, parse_sweep
from hpcnode.model.text import plural
from hpcnode.protocol import requests
from hpcnode.protocol.requests import Instances


def _expanded(word: str, connection: Connection) -> str:
    """`!!` and `%CCP_JOBID%`, which a Unix shell leaves as they are."""
    word = re.sub(r"%(\w+)%", lambda match: os.environ.get(match[1], match[0]), word)
    return _previous_job(connection) + word[2:] if word.startswith("!!") else word


def job_id(word: str, connection: Connection) -> int:
    return targets.job_id(_expanded(word, connection))


def task_target(line: CcsLine, word: str, connection: Connection) -> Instances:
    """Under the CCS names, the third number is a position in the sweep, counted from 1."""
    target = targets.instances(_expanded(word, connection), needs_task=True)
    position = targets.one_index(target)
    if position is None or not line.shim:
        return target
    whole = connection.call(requests.ViewTask(target.job, target.task or 0))
    if whole.sweep is None and position <= 1:
        return Instances(target.job, target.task)
    sweep = parse_sweep(whole.sweep or "1")
    if not 1 <= position <= len(sweep):
        raise NotFound(
            f"Task {target.job}.{target.task} has {plural(len(sweep), 'instance')}.",
            "The third number counts them from 1; it is not the sweep's value.",
        )
    index = sweep.index_at(position - 1)
    return Instances(target.job, target.task, Sweep.of([range(index, index + 1)]))


def targets_of(line: CcsLine, connection: Connection) -> list[Instances]:
    """The operands as tasks for the `task` tool, and otherwise as jobs."""
    if line.verb.name.startswith("task "):
        return [task_target(line, word, connection) for word in line.operands]
    words = [word for operand in line.operands for word in operand.strip(",").split(",")]
    return [Instances(job_id(word, connection)) for word in words]


def _memory_folder() -> str:
    return os.path.join(places.user_state_dir(), "previous-job", os.uname().nodename)


def _is_switched_off() -> bool:
    return os.environ.get("CCP_NO_JOB_ID", "").lower() == "true"


def remember_job(job: int, connection: Connection) -> None:
    """Keep the id for `!!`, in a file for each session: we cannot set the shell's variables."""
    if _is_switched_off():
        return
    folder = _memory_folder()
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        for session in os.listdir(folder):
            if not os.path.exists(f"/proc/{session}"):
                os.unlink(os.path.join(folder, session))
        with open(os.path.join(folder, str(os.getsid(0))), "wb") as file:
            file.write(os.fsencode(f"{job} {connection.address}"))
    except OSError:
        pass  # The job exists, so its id must be printed. Only `!!` is lost, and says so.


def _previous_job(connection: Connection) -> str:
    if _is_switched_off():
        raise BadInput("!! is switched off by CCP_NO_JOB_ID.", "Give the job's id.")
    if named := os.environ.get("CCP_PREVIOUS_JOB_ID"):
        return named
    try:
        with open(os.path.join(_memory_folder(), str(os.getsid(0))), "rb") as file:
            job, _, address = os.fsdecode(file.read(4096)).partition(" ")
    except OSError:
        job = address = ""
    if address != connection.address:
        raise BadInput("No earlier job of this session is known for !!.", "Give the job's id.")
    return job


def as_known(names: Iterable[str], known: Iterable[str]) -> list[str]:
    """Windows names ignore case. A name that matches nothing stays, for the head to refuse."""
    exact = set(known)
    by_folded = {name.casefold(): name for name in sorted(exact)}
    return [name if name in exact else by_folded.get(name.casefold(), name) for name in names]


def node_names(names: Iterable[str], connection: Connection) -> list[str]:
    return as_known(names, (node.name for node in connection.call(requests.ListNodes())))
