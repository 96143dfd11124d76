"""The names of a batch job's files, from Slurm's patterns such as `slurm-%A_%a.out`."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Mapping

NO_INDEX = 4294967294
# Scripts name scratch folders by SLURM_JOB_ID, so each element of an array needs its own number.
# It is the job's id times this, plus the job's offset, plus the index.
ELEMENT_FACTOR = 10**9
# Lightning takes its port from that number modulo 10,000, and JAX modulo 4,096. By both, this
# stride puts each job about 0.618 of the way round from the last, which spreads them best.
FIRST_OFFSET, OFFSET_STRIDE, OFFSET_PERIOD = 512_000_000, 606_181, 2_560_000
# A job without this free term came from release 0.1.0, whose script adds no offset.
HAS_OFFSET = "slurm.id-offset"
# A task with this free term is told why it was ended, in the file that the term's pattern names.
LOG = "slurm.log"
# These two say what that pattern is relative to, and what its %x stands for.
WORKDIR, JOB_NAME = "slurm.workdir", "slurm.job-name"


def element_offset(job: int) -> int:
    return FIRST_OFFSET + job * OFFSET_STRIDE % OFFSET_PERIOD


def job_number(job: int, index: int | None, terms: Container[str]) -> int:
    """What SLURM_JOB_ID holds. `terms` are the job's free ones."""
    if index is None:
        return job
    return job * ELEMENT_FACTOR + (element_offset(job) if HAS_OFFSET in terms else 0) + index


def element_of(number: int) -> tuple[int, int]:
    """The job and the index, from a number with an offset or without."""
    job, rest = divmod(number, ELEMENT_FACTOR)
    return job, rest - element_offset(job) if rest >= element_offset(job) else rest


def pattern_parts(pattern: str, letters: Iterable[str]) -> Iterator[tuple[str, str, int]]:
    """Plain text, then the letter of a `%4j` (or none) and the digits to pad it to."""
    if "\\" in pattern:
        yield pattern.replace("\\", ""), "", 0
        return
    at = 0
    for found in re.finditer(rf"%%|%([0-9]{{0,9}})([{''.join(letters)}])", pattern):
        text, at = pattern[at : found.start()], found.end()
        if found[2]:
            yield text, found[2], min(int(found[1] or 0), 10) * (found[2] in "AaJjnt")
        else:
            yield text + "%", "", 0
    yield pattern[at:], "", 0


def fill_pattern(pattern: str, fields: dict[str, str]) -> str:
    parts = pattern_parts(pattern, fields)
    return "".join(text + fields.get(letter, "").zfill(width) for text, letter, width in parts)


def batch_path(
    pattern: str, terms: Mapping[str, str], job: int, index: int | None, user: str, node: str | None
) -> str:
    """The file that the batch script opens. `%N` stays while there is no node."""
    if pattern.lower() == "none":
        return os.devnull
    fields = {
        **dict.fromkeys("jJ", str(job_number(job, index, terms))),
        **dict.fromkeys("nt", "0"),
        "A": str(job),
        "a": str(NO_INDEX if index is None else index),
        "N": node or "%N",
        "s": "batch",
        "u": user,
        "x": terms.get(JOB_NAME, ""),
    }
    return os.path.join(terms.get(WORKDIR, "/"), fill_pattern(pattern, fields))
