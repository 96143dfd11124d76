"""The value of --dependency, as the terms of a job."""

import re

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.model.errors import BadInput
from hpcnode.model.instance_waits import InstanceWait
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.text import quoted
from hpcnode.protocol.requests import ListJobs

_TERM_OF = {
    "afterok": "after",
    "afterany": "after_end",
    "afternotok": "after_failure",
    "after": "after_start",
    "aftercorr": "after_each",
}
TERMS = (*_TERM_OF.values(), "after_instances")

_ID = r"[0-9]{1,18}(?:_(?:[0-9]{1,9}|\*))?"


def add(job: JobSpec, text: str, name: str | None, head: HeadConnection, besides: int = 0) -> None:
    """`singleton` waits for the user's jobs of this `name`, `besides` the job itself."""
    found: dict[str, list[int | str]] = {term: [] for term in TERMS}
    for part in filter(None, text.split(",")):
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
