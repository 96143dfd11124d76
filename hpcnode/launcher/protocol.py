"""What the daemon and a shepherd say to each other, and what both write in the journal.

A message or record is a tuple that starts with its kind, in `marshal`'s format 4. A shepherd can
outlive its daemon's release, so fields are only ever added at the end, with defaults.
"""

import errno
import marshal
import os
import time
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

Message = tuple[Any, ...]

# To a shepherd. A new connection opens with ADOPT or STEP.
TEMPLATE, RUN, END, SIGNAL, DEADLINE, PEEK, ADOPT, RELEASE = range(8)
STEP, REMOTE_SHELL_ENDED, IS_HEALTHY, BATCH, PREEMPT = range(8, 13)
# From a shepherd.
HELLO, OUTCOME, ANSWER, STUCK, REMOTE_SHELL, NOT_REUSABLE, DISK_FULL = range(20, 27)
# In a journal, beside HELLO and OUTCOME.
OPENED, DISPATCHED, STARTED, FORGOTTEN = range(40, 44)

COPY_FAILURE = b".failed-copy"  # in the scratch folder: which copy ended the task, and how
MARK_BYTES = 8
BATCH_SECONDS = 0.15  # after which no more instances of a batch start


def boot_clock() -> float:
    """Seconds since boot: the same in every process, and never stepped."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class ShepherdSpec(NamedTuple):
    """What a new shepherd is to be."""

    name: str
    node: str
    account: str
    shepherd_dir: str  # its own folder, in which the scratch folders are made
    cgroup: str  # empty where there is none
    mark: bytes  # of its journal
    group: str = ""  # in place of the primary one, if the account belongs to it
    step_fields: int = 14  # of a `StepLaunchRequest`; a shepherd of 0.1.0 would die of more


class LaunchTemplate(NamedTuple):
    """What the instances of a lease, or of like tasks, have in common."""

    env: dict[bytes, bytes]
    unset: tuple[bytes, ...]  # not even the account's own values are given for these
    umask: int
    append: bool
    script: bytes | None
    files: dict[bytes, bytes]  # to be written into the shepherd's folder
    valid_exit_codes: tuple[int, ...]
    runtime: float  # 0 is no limit
    memory: int  # likewise
    grace_period: float
    output_limit: int
    warn_signal: int  # 0 is none
    warn_before: float | None
    warn_target: str
    is_companion: bool
    hosts: dict[str, str]  # the node for each name in the host files
    is_attached: bool  # its command waits for a step to claim it
    limits: dict[str, int] | None = None
    folders: tuple[bytes, ...] = ()  # variables that give way to the scratch folder if need be
    starter: list[bytes] | None = None  # runs in place of the command, and starts copies of it


class LaunchRequest(NamedTuple):
    """One instance."""

    lease: int
    position: int
    argv: list[bytes]
    env: dict[bytes, bytes]  # over the template's
    scratch: bytes
    workdir: bytes
    stdin: bytes
    stdout: bytes
    stderr: bytes
    checkpoints: bytes
    cpus: tuple[int, ...]
    job_deadline: float | None
    is_pinned: bool
    container: Message | None = None  # the fields of a `ContainerRequest`


class StepLaunchRequest(NamedTuple):
    """See `protocol.steps.StepSpec`."""

    lease: int
    position: int
    argv: list[bytes]
    env: dict[bytes, bytes | None]
    cwd: bytes
    stdin: bytes
    stdout: bytes
    stderr: bytes
    append: bool
    terminal: tuple[int, int] | None
    cores: tuple[int, int] | None
    name: str
    patience: float | None
    anywhere: bool
    limits: dict[str, int] | None = None
    umask: int | None = None
    folders: tuple[bytes, ...] = ()  # as in a template
    world: tuple[str, list[tuple[str, int]], int | None] | None = None
    is_copy: bool = False
    gpus: tuple[str, int] | None = None
    tunnel: tuple[str, int, str, int] | None = None
    x11_cookie: bytes = b""


KeptOutput = tuple[bytes, bytes, int] | None  # start, end and the size of all


class Outcome(NamedTuple):
    lease: int
    position: int
    cause: str  # a value of `model.states.Cause`
    exit_code: int | None
    started: float
    ended: float
    cpu_seconds: float
    peak_memory: int
    signal: int | None
    message: str
    stdout: KeptOutput
    stderr: KeptOutput
    wall_clock: float  # at the end; it places the outcome in time after a reboot
    result_file: tuple[bytes, str] | None = None  # see `result_file.Contents`


def encode(message: Message) -> bytes:
    return marshal.dumps(message, 4)


def frame(message: Message) -> bytes:
    body = marshal.dumps(message, 4)
    return len(body).to_bytes(4) + body


class FrameReader:
    def __init__(self) -> None:
        self.buffer = bytearray()

    def next(self) -> Message | None:
        buffer = self.buffer
        end = 4 + int.from_bytes(buffer[:4])
        if len(buffer) < end:
            return None
        message: Message = marshal.loads(buffer[4:end])
        del buffer[:end]
        return message


def append_record(journal: int, mark: bytes, record: Message) -> int:
    """Add a record in one write, and return its size. Raises `OSError` if it is not whole."""
    body = marshal.dumps(record, 4)
    data = b"".join((mark, len(body).to_bytes(4), zlib.crc32(body).to_bytes(4), body))
    if os.write(journal, data) != len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return len(data)


def read_records(data: bytes, mark: bytes) -> Iterator[Message]:
    """The whole records in part of a journal. `mark` precedes each, and so starts the file.

    A full disk can tear a record in the middle of the file. The mark finds the next one, and it
    is random so that a task's output, which records hold, cannot pose as one.
    """
    at = 0
    while len(mark) == MARK_BYTES and (at := data.find(mark, at)) >= 0:
        start = at + MARK_BYTES + 8
        size = int.from_bytes(data[start - 8 : start - 4])
        body = data[start : start + size]
        if 0 < size == len(body) and zlib.crc32(body).to_bytes(4) == data[start - 4 : start]:
            yield marshal.loads(body)
            at = start + size
        else:
            at += 1
