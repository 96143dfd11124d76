"""--mail-type and --mail-user, as a job's notifications."""

from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import quoted

_EVENTS = {
    "NONE": [],
    "BEGIN": ["start"],
    "END": ["end"],
    **{name: ["fail"] for name in ("FAIL", "TIME_LIMIT", "INVALID_DEPEND")},
    "ALL": ["start", "end", "fail"],
}
_UNSENT = ("REQUEUE", "STAGE_OUT", "ARRAY_TASKS", "TIME_LIMIT_50", "TIME_LIMIT_80", "TIME_LIMIT_90")


def ask_for(job: JobSpec, given: Given, head: HeadConnection) -> list[str]:
    """Gives the warnings. A cluster that sends nothing still runs the job."""
    types = given.read("mail-type", _types) or []
    warnings = [f"No mail is sent for {quoted(name)}." for name in types if name not in _EVENTS]
    events = list(dict.fromkeys(event for name in types for event in _EVENTS.get(name, ())))
    if not events:
        return warnings
    cluster = head.cluster
    if not cluster.notifies:
        return ["This cluster sends no mail, so --mail-type is only recorded."]
    job.notify = events
    if given.get("mail-user", cluster.user).partition("@")[0] != cluster.user:
        warnings.append(f"--mail-user changes nothing here. Mail goes to {cluster.user}.")
    return warnings


def _types(text: str) -> list[str]:
    types = [name.strip().upper() for name in text.split(",") if name.strip()]
    known = [*_EVENTS, *_UNSENT]
    if types and set(types).isdisjoint(known):  # Slurm, too, is content with one that it knows.
        raise BadInput(f"{quoted(types[0])} is not a type of mail.", suggest(types[0], known))
    return list(dict.fromkeys(types))
