"""The last line of a batch job's log, which says why the job was ended.

The daemon writes it once no process of the job is left. So nothing follows it, and it is there
even if the shepherd died or the machine was restarted.
"""

import os
import pwd
import stat
import time
from contextlib import suppress

import trio
from msgspec import Struct, json

from hpcnode.compute.state.effects import Start
from hpcnode.compute.supervisor.hooks import AttemptSetup
from hpcnode.launcher.protocol import boot_clock
from hpcnode.model.execution import batch_logs
from hpcnode.model.states import Cause
from hpcnode.model.text import native_bytes
from hpcnode.model.units import rough_size
from hpcnode.protocol.node import Result
from hpcnode.staging.folders import rights_of

_DUE_TO = {
    Cause.CANCELLED: "",
    Cause.TIME_LIMIT: " DUE TO TIME LIMIT",
    Cause.JOB_TIME_LIMIT: " DUE TO TIME LIMIT",
    Cause.REQUEUED: " DUE TO JOB REQUEUE",
    Cause.CHECKPOINT: " DUE TO JOB REQUEUE",
    Cause.PREEMPTED: " DUE TO PREEMPTION",
    Cause.NODE_LOST: " DUE TO NODE FAILURE",
    Cause.SYSTEM: " DUE TO NODE FAILURE",
}
_WRITE_SECONDS = 10.0  # A file server that hangs must not hold back the result.


class _BatchLog(Struct):
    path: str
    account: str
    umask: int
    job_number: int


class BatchLogHook:
    name = "batch_log"

    def __init__(self, node: str) -> None:
        self._node = node

    def concerns(self, start: Start) -> bool:
        if batch_logs.LOG not in (start.lease.spec.extended or ()):
            return False
        # A guest's account is cleaned after the attempt, and must stay empty.
        return not start.lease.companion and start.job.account == start.job.owner

    async def before(self, setup: AttemptSetup) -> str:
        start, account = setup.start, setup.account
        terms, job, index = start.lease.spec.extended or {}, start.job.id, start.index
        path = batch_logs.batch_path(terms[batch_logs.LOG], terms, job, index, account, self._node)
        log = _BatchLog(path, account, start.origin.umask, batch_logs.job_number(job, index, terms))
        return json.encode(log).decode()

    async def after(self, note: str, result: Result) -> Result:
        if not _ended_by_itself(result):
            log = json.decode(note, type=_BatchLog)
            line = last_line(log.job_number, self._node, result)
            # `job view` still tells why, where the log or its owner cannot be found.
            with trio.move_on_after(_WRITE_SECONDS), suppress(OSError, KeyError, ValueError):
                await trio.to_thread.run_sync(_append, log, line, abandon_on_cancel=True)
        return result


def _ended_by_itself(result: Result) -> bool:
    if result.cause is Cause.SIGNAL:
        return not result.message  # The shepherd explains a signal that it sent.
    return result.cause in (Cause.SUCCESS, Cause.EXIT_CODE)


def last_line(job_number: int, node: str, result: Result) -> str:
    """In the words of Slurm's step daemon, which users and their tools search logs for."""
    ended = time.localtime(time.time() - (boot_clock() - result.ended))
    job, at = f"JOB {job_number} ON {node}", time.strftime("%Y-%m-%dT%H:%M:%S", ended)
    if result.cause is Cause.OUT_OF_MEMORY:
        said = (
            f"Detected 1 oom-kill event(s) in StepId={job_number}.batch. The job ran out of memory "
            f"at {rough_size(result.peak_memory)}. Ask for more with --mem."
        )
    elif result.cause in _DUE_TO:
        said = f"*** {job} CANCELLED AT {at}{_DUE_TO[result.cause]} ***"
    else:
        said = f"*** {job} FAILED AT {at} *** {result.message}".rstrip()
    return f"slurmstepd: error: {said}\n"


def _append(log: _BatchLog, line: str) -> None:
    account = pwd.getpwnam(log.account)
    if os.geteuid() not in (0, account.pw_uid):
        return
    flags = os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_NOCTTY | os.O_NONBLOCK
    with rights_of((account.pw_uid, account.pw_gid)):
        descriptor = os.open(native_bytes(log.path), flags, 0o666 & ~log.umask)
        try:
            found = os.fstat(descriptor)
            if stat.S_ISREG(found.st_mode):
                last = os.pread(descriptor, 1, max(found.st_size - 1, 0))
                os.write(descriptor, native_bytes(line if last in (b"", b"\n") else f"\n{line}"))
        finally:
            os.close(descriptor)
