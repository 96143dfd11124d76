"""The names of a batch job's files, from Slurm's patterns such as `slurm-%A_%a.out`."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping

NO_INDEX = 4294967294
# Scripts name scratch folders by SLURM_JOB_ID, so each element of an array needs its own number.
# It is the job's id times this, plus the index.
ELEMENT_FACTOR = 10**9
# A task with this free term is told why it was ended, in the file that the term's pattern names.
LOG = "slurm.log"
# These two say what that pattern is relative to, and what its %x stands for.
WORKDIR, JOB_NAME = "slurm.workdir", "slurm.job-name"


def job_number(job: int, index: int | None) -> int:
    """What SLURM_JOB_ID holds."""
    return job if index is None else job * ELEMENT_FACTOR + index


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
        **dict.fromkeys("jJ", str(job_number(job, index))),
        **dict.fromkeys("nt", "0"),
        "A": str(job),
        "a": str(NO_INDEX if index is None else index),
        "N": node or "%N",
        "s": "batch",
        "u": user,
        "x": terms.get(JOB_NAME, ""),
    }
    return os.path.join(terms.get(WORKDIR, "/"), fill_pattern(pattern, fields))
