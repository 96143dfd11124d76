"""Workload traces in the Standard Workload Format, plain or gzipped."""

import gzip
import io
import re
import zlib
from dataclasses import dataclass
from typing import NamedTuple

from hpcnode.formats.files import PathName, decode_text, label_of, read_bytes
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted

TRACE_BYTES = 256 * limits.MIB

_FIELDS_READ = (1, 2, 4, 5, 8, 9)  # job, submit time, run time, allocated, requested, limit
_LARGEST = 10**12  # sums of times then stay exact as floats
_NUMBER = re.compile(r"[+-]?[0-9]{1,13}(?:\.[0-9]*)?")
_MAX_PROCS = re.compile(r"^[ \t]*;\s*MaxProcs[ \t]*:[ \t]*([0-9]{1,10})\b", re.I | re.M)


class TraceJob(NamedTuple):
    """Times are whole seconds. Sorting gives the order of arrival."""

    submit: int
    number: int
    cores: int
    run: int  # never more than the limit
    limit: int


@dataclass(slots=True)
class Trace:
    cores: int
    jobs: list[TraceJob]  # in order of arrival
    dropped: int


def read_trace(path: PathName, cores: int | None = None) -> Trace:
    """The jobs that a machine of `cores`, by default the header's MaxProcs, can replay."""
    label = label_of(path)
    # Headers hold people's names in any old encoding, and only the numbers matter.
    text = decode_text(
        _unpacked(read_bytes(path, TRACE_BYTES, "trace"), label), label, keep_bytes=True
    )
    if cores is None:
        header = _MAX_PROCS.search(text)
        cores = int(header[1]) if header else 0
    rows = [
        _numbers(fields, f"{label}, line {number}")
        for number, line in enumerate(text.split("\n"), 1)
        if (fields := line.partition(";")[0].split())
    ]
    if not rows:
        raise BadInput(f"{label} holds no jobs.", "Give a trace in the Standard Workload Format.")
    if not cores:
        raise BadInput(f"{label} has no MaxProcs in its header.", "Give the size with --cores.")
    jobs = [
        TraceJob(submit, number, size, min(run, limit), limit)
        for number, submit, run, allocated, requested, limit in rows
        if (size := requested if requested > 0 else allocated) > 0
        and min(run, limit) > 0
        and submit >= 0
        and max(allocated, requested) <= cores
    ]
    if not jobs:
        raise BadInput(
            f"None of the {len(rows):,} jobs in {label} can be replayed on {cores:,} cores.",
            "A job needs a size that fits, a run time (field 4) and a limit (field 9).",
        )
    jobs.sort(key=lambda job: (job.submit, job.number))
    return Trace(cores, jobs, len(rows) - len(jobs))


def _unpacked(data: bytes, label: str) -> bytes:
    if not data.startswith(b"\x1f\x8b"):
        return data
    try:
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(TRACE_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise BadInput(f"{label} is a damaged or cut-off gzip file.", "Fetch it again.") from None
    if len(data) > TRACE_BYTES:
        raise BadInput(
            f"{label} unpacks to more than {TRACE_BYTES >> 20} MiB.", "Replay a part of it."
        )
    return data


def _numbers(fields: list[str], place: str) -> list[int]:
    if len(fields) < _FIELDS_READ[-1]:
        raise BadInput(
            f"{place}: a job has 18 fields, but {quoted(' '.join(fields), 40)} has {len(fields)}.",
            "Separate fields with spaces, and start comments with a semicolon.",
        )
    numbers = []
    for field in _FIELDS_READ:
        word = fields[field - 1]
        if not _NUMBER.fullmatch(word) or abs(number := int(word.partition(".")[0])) > _LARGEST:
            raise BadInput(
                f"{place}: field {field}, {quoted(word, 40)}, is not a number up to {_LARGEST:,}.",
                "Write -1 for a value that is not known.",
            )
        numbers.append(number)
    return numbers
