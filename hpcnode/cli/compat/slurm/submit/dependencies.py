"""The value of --dependency, as the terms of a job."""

import re
from datetime import datetime, timedelta

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.model.errors import BadInput
from hpcnode.model.instance_waits import InstanceWait
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.text import quoted
from hpcnode.protocol.requests import ListJobs, ViewJob

_TERM_OF = {
    "afterok": "after",
    "afterany": "after_end",
    "afternotok": "after_failure",
    "after": "after_start",
    "aftercorr": "after_each",
}
_LISTS = (*_TERM_OF.values(), "after_instances")
TERMS = (*_LISTS, "any_dependency")

_ID = r"[0-9]{1,18}(?:_(?:[0-9]{1,9}|\*))?"


def add(job: JobSpec, text: str, name: str | None, head: HeadConnection, besides: int = 0) -> None:
    """`singleton` waits for the user's jobs of this `name`, `besides` the job itself."""
    found: dict[str, list[int | str]] = {term: [] for term in _LISTS}
    job.any_dependency = "?" in text or None
    for part in _parts(text.lower()):
        if delayed := re.fullmatch(r"after:([0-9]{1,18})\+([0-9]{1,7})", part):
            begin = _start_of(int(delayed[1]), head) + timedelta(minutes=int(delayed[2]))
            job.hold_until = max(begin, job.hold_until or begin)
            continue
        if part == "singleton":
            query = ListJobs(states=[State.QUEUED, State.RUNNING], owner=head.user, name=name)
            query.before_id = besides or None
            found["after_end"] += [other.id for other in head.call(query)]
            continue
        parsed = re.fullmatch(rf"(?:(\w+):)??({_ID}(?::{_ID})*)", part)
        if not (parsed and (term := _TERM_OF.get(parsed[1] or "afterany"))):
            raise BadInput(
                f"{quoted(part)} is not supported by hpcnode.",
                f"Use singleton, or one of {', '.join(_TERM_OF)} with ids such as 7 or 7_3.",
            )
        for word in parsed[2].split(":"):
            named = values.JobId.parse(word.removesuffix("_*"))
            # An element asks for aftercorr by its own number, and means its array.
            if not named.indices or term == "after_each":
                found[term].append(named.job)
            else:
                until = term.partition("_")[2]
                wait = InstanceWait(named.job, 1, named.indices.index_at(0), until)
                found["after_instances"].append(str(wait))
    for term, entries in found.items():
        setattr(job, term, entries or None)


def _parts(text: str) -> list[str]:
    if "?" in text and (found := re.search(r",|\+|singleton|aftercorr", text)):
        raise BadInput(f"{quoted(found[0])} cannot go with '?'.", "Keep one of them.")
    return [part for part in re.split("[,?]", text) if part not in ("", "0")]


def _start_of(job: int, head: HeadConnection) -> datetime:
    if started_at := head.call(ViewJob(job)).started_at:
        return started_at
    raise BadInput(
        f"A delay counts from a start that is known, and job {job} has not started.",
        "Submit it from that job, or use --begin.",
    )
