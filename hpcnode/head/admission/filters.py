"""Running an administrator's filter on a job's XML file, within bounds of time and output."""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import psutil
import trio
from msgspec import structs

from hpcnode.formats.files import read_bytes
from hpcnode.formats.job_xml import parse_job_xml, write_job_xml
from hpcnode.head.admission.offloading import is_large, run_check
from hpcnode.head.events import activation
from hpcnode.head.runtime.limiter import KeyedLimiter
from hpcnode.head.runtime.service import Head
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.settings import places
from hpcnode.model.settings.params import filter_programs
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import printable, quoted
from hpcnode.model.units import format_duration

log = logging.getLogger(__name__)
T = TypeVar("T")

REWRITTEN = 1
PARAMETERS = ("submission_filter", "activation_filter")

_KEPT_BYTES = 1000  # of the output's start, and of its end
_FILE_VARIABLE = "HPCNODE_JOB_FILE"
# Python exits with 1 when it crashes, which would otherwise mean "accepted with changes".
_PYTHON_CRASH = re.compile(r'^  File ".*", line \d+', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Question:
    program: str
    seconds: float
    action: str  # submit, modify, add, requeue or activate
    spec: JobSpec
    job_id: int  # 0 for a job that is being made
    owner: str
    arguments: Sequence[str] = ()  # after the file

    @property
    def is_activation(self) -> bool:
        return self.action == "activate"

    @property
    def parameter(self) -> str:
        return "activation_filter" if self.is_activation else "submission_filter"


@dataclass(frozen=True, slots=True)
class FilterAnswer:
    code: int | None  # `None` if it gave none; `said` then tells why
    said: str
    terms: JobSpec | None = None  # the job as a submission filter rewrote it
    failure: str = ""  # with no code: why, without what it printed, which may quote the job


def _no_answer(failure: str, printed: str = "") -> FilterAnswer:
    return FilterAnswer(None, f"{failure} {printed}".rstrip(), failure=failure)


class _FilterState:
    def __init__(self) -> None:
        # One user's flood, or a hanging filter of the other kind, leaves room for the rest.
        self.of_owner = KeyedLimiter(16)
        self.of_kind = KeyedLimiter(64)
        self.is_swept = False
        self.faults: dict[str, dict[str, str]] = {name: {} for name in PARAMETERS}  # by program


class _FilterOutput:
    def __init__(self) -> None:
        self._start = self._end = b""
        self._size = 0

    def add(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self._start)
        self._start += data[:room]
        self._end = (self._end + data[room:])[-_KEPT_BYTES:]
        self._size += len(data)

    def text(self) -> str:
        gap = b" ... " if self._size > 2 * _KEPT_BYTES else b""
        return (self._start + gap + self._end).decode(errors="replace")


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


async def ask(head: Head, question: Question) -> FilterAnswer:
    shared, folder = head.part(_FilterState), head.folder / "filters"
    if not shared.is_swept:
        shared.is_swept = True
        shutil.rmtree(folder, ignore_errors=True)  # what a head that was killed left
    kind = question.is_activation
    async with shared.of_owner.take((kind, question.owner)), shared.of_kind.take(kind):
        try:
            folder.mkdir(0o700, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as own:
                answer = await _ask_in(head, Path(own, "job.xml"), question)
        except OSError as error:
            reason = error.strerror or error
            answer = _no_answer(f"{quoted(question.program)} could not be run: {reason}.")
    if answer.code is None:
        log.warning(f"The filter {printable(question.program)} gave no answer. {answer.said}")
    _note_health(head, question, answer)
    return answer


def title(kind: str, program: str, programs: Sequence[str]) -> str:
    """One of several is told from the others by its name."""
    return f"{kind} {quoted(os.path.basename(program))}" if len(programs) > 1 else kind


def _note_health(head: Head, question: Question, answer: FilterAnswer) -> None:
    name = question.parameter
    programs = filter_programs(name, getattr(head.state.params, name))
    if question.program not in programs:
        return  # It was replaced while it ran.
    failure, fault = answer.failure, ""
    if question.is_activation and (answer.code or 0) > activation.FAIL:
        failure = f"It gave the unknown exit code {answer.code}."
    if failure:
        which = title(name, question.program, programs)
        fault = f"The {which} failed on the last job that it was given. {failure}"
    faults = head.part(_FilterState).faults[name]
    faults[question.program] = fault
    head.engine.set_fault(name, " ".join(filter(None, faults.values())))


def check_programs(head: Head, parameters: Iterable[str]) -> None:
    """Judge these filters anew, since their settings may have changed."""
    for name in parameters:
        faults = head.part(_FilterState).faults[name] = {
            program: f"The {name} {quoted(program, 200)} is not a program that can be run."
            for program in filter_programs(name, getattr(head.state.params, name))
            if not shutil.which(program)
        }
        head.engine.set_fault(name, " ".join(faults.values()))


async def _ask_in(head: Head, file: Path, question: Question) -> FilterAnswer:
    size = await _in_thread(head, question, partial(_write, file, question))
    environment = {
        **os.environ,
        "PATH": f"{os.environ.get('PATH', os.defpath)}:{os.path.dirname(sys.executable)}",
        "HPCNODE_SCHEDULER": os.path.abspath(head.state.config.socket or places.default_socket()),
        "HPCNODE_ACTION": question.action,
        _FILE_VARIABLE: str(file),
    }
    argv = [question.program, str(file), *question.arguments]
    code, text = await _run(argv, environment, question.seconds)
    said = _one_line(text)
    if code is None:
        return _no_answer(f"It timed out after {format_duration(question.seconds)}.", said)
    if code < 0:
        return _no_answer(f"It crashed with signal {-code}.", said)
    if code == REWRITTEN and _PYTHON_CRASH.search(text):
        last_line = _one_line(text.strip().splitlines()[-1])
        return FilterAnswer(None, f"It crashed: {last_line}", failure="It crashed.")
    if code != REWRITTEN or question.is_activation:
        return FilterAnswer(code, said)
    try:
        return FilterAnswer(
            code, said, await _in_thread(head, question, partial(_read, file, size))
        )
    except BadInput as error:
        return _no_answer("It left a job that cannot be read.", error.cause)


async def _in_thread(head: Head, question: Question, work: Callable[[], T]) -> T:
    if is_large(question.spec.tasks):
        return await run_check(head, question.spec.tasks, work)
    return await trio.to_thread.run_sync(work)


def _write(file: Path, question: Question) -> int:
    spec = structs.replace(question.spec, secret=None)
    text = write_job_xml(spec, job_id=question.job_id, owner=question.owner)
    return file.write_bytes(text.encode())


def _read(file: Path, size_before: int) -> JobSpec:
    if not file.is_file():
        raise BadInput("The file is gone.")
    spec, warnings = parse_job_xml(read_bytes(file, size_before + limits.JOB_FILE_BYTES), "job.xml")
    for warning in warnings:
        log.warning(f"In the job that the submission filter rewrote: {warning}")
    return spec


async def _run(argv: list[str], env: dict[str, str], seconds: float) -> tuple[int | None, str]:
    """The exit code, or `None` at the time-out, and the output."""
    output = _FilterOutput()
    process = await trio.lowlevel.open_process(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=env,
        start_new_session=True,
    )
    pipe = process.stdout
    assert isinstance(pipe, trio.lowlevel.FdStream)

    async def listen() -> None:
        async for data in pipe:
            output.add(bytes(data))

    code = None
    try:
        with trio.move_on_after(seconds):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(listen)
                code = await process.wait()
                nursery.cancel_scope.cancel()  # A child may hold the pipe open for ever.
    finally:
        with trio.move_on_after(5, shield=True):
            if code is None:
                await trio.to_thread.run_sync(
                    _kill_family, process.pid, env[_FILE_VARIABLE], abandon_on_cancel=True
                )
                await process.wait()
        _kill_group(process.pid)
        try:
            output.add(os.read(pipe.fileno(), 1 << 20))
        except BlockingIOError:
            pass
        pipe.close()
    return code, output.text()


def _kill_group(leader: int) -> None:
    try:
        os.killpg(leader, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def _kill_family(leader: int, file: str) -> None:
    """Children may have left its group, and orphans are known only by what they inherited."""
    try:
        family = psutil.Process(leader).children(recursive=True)
    except psutil.Error:
        family = []
    _kill_group(leader)
    for pid in psutil.pids():
        try:
            process = psutil.Process(pid)
            if process in family or process.environ().get(_FILE_VARIABLE) == file:
                process.kill()
        except (psutil.Error, OSError):
            continue
