"""What scontrol changes in a job, in a whole array, or in some of its elements."""

from collections.abc import Callable

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection, outlive
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.submit import dependencies, terms
from hpcnode.client import submission
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.text import portable, quoted
from hpcnode.model.units import parse_count
from hpcnode.protocol import requests
from hpcnode.protocol.instances import ModifyInstances

VERBS = ("requeue", "requeuehold", "hold", "uhold", "release")

# Each key of `update`, with its term and how its value is read.
_TERMS: dict[str, tuple[str, Callable[[str], object]]] = {
    **dict.fromkeys(("jobname", "name"), ("name", portable)),
    "comment": ("comment", portable),
    "account": ("project", portable),
    "timelimit": ("runtime", values.parse_time),
    "starttime": ("hold_until", lambda text: values.parse_moment(text, ahead=True)),
    "nice": ("priority", terms.priority_of),
    "excnodelist": ("excluded_nodes", values.parse_hosts),
    "reservationname": ("reservation", portable),
}


def act(head: HeadConnection, verb: str, named: values.JobId) -> None:
    _refuse_step(named)
    if verb == "release":
        _release(head, named)
    elif verb != "requeue":
        _hold(head, named, owner_may_undo=verb == "uhold")
    if verb.startswith("requeue"):
        outlive(named.job)
        submission.requeue(head, named.target)


def _refuse_step(named: values.JobId) -> None:
    if named.step:
        raise BadInput("A single step cannot be changed.", f"Name its job, {named.job}.")


def _hold(head: HeadConnection, named: values.JobId, *, owner_may_undo: bool) -> None:
    if named.indices or head.call(requests.ViewJob(named.job)).state is State.RUNNING:
        head.call(ModifyInstances(named.target, hold=True))
    else:
        head.call(requests.ModifyJob(named.job, JobSpec(hold=True), owner_may_undo=owner_may_undo))


def _release(head: HeadConnection, named: values.JobId) -> None:
    whole = requests.Instances(named.job)
    is_running = head.call(requests.ViewJob(named.job)).state is State.RUNNING
    if named.indices:
        is_held = not is_running and head.call(requests.ExportJob(named.job, False)).hold
        head.call(ModifyInstances(named.target, hold=False))  # An unknown index is refused here.
        if not is_held:
            return
        # The other elements stay held, each for itself.
        head.call(ModifyInstances(whole, hold=True))
    if not is_running:
        head.call(requests.ModifyJob(named.job, JobSpec(hold=False)))
    head.call(ModifyInstances(named.target, hold=False))


def _shifted(limit: float | None, change: str) -> str:
    """For TimeLimit=+10 and TimeLimit=-10."""
    by = values.parse_time(change[1:]) or 0
    if not limit or (seconds := limit + (by if change[0] == "+" else -by)) <= 0:
        raise BadInput(f"The job's limit cannot change by {quoted(change)}.", "Give the new limit.")
    return values.format_time(seconds)


def update(head: HeadConnection, given: Given) -> None:
    """`given` has the keys in small letters. All are read before anything changes."""
    named = values.JobId.parse(given.pop("jobid"))
    _refuse_step(named)
    if not given:
        raise BadInput("No changes specified.", "--help lists those that can be made.")
    if unknown := given.keys() - {*_TERMS, "dependency", "arraytaskthrottle"}:
        key = given.label(min(unknown))
        raise BadInput(f"{quoted(key)} is not supported by hpcnode.", "--help lists what is.")
    if named.indices and (others := given.keys() - {"timelimit", "arraytaskthrottle"}):
        raise BadInput(
            f"{given.label(min(others))} is the same for all the elements of an array.",
            f"Name it as {named.job}.",
        )
    job = head.call(requests.ViewJob(named.job))
    if given.get("timelimit", "")[:1] in ("+", "-"):
        given["timelimit"] = _shifted(job.runtime_seconds, given["timelimit"])
    request = requests.ModifyJob(named.job, JobSpec())
    for key, (term, read) in _TERMS.items():
        if key in given:
            setattr(request.changes, term, value := given.read(key, read))
            request.clear += [term] if value in (None, []) else []
    request.max_parallel = given.read("arraytaskthrottle", parse_count)
    if "dependency" in given:
        text = "" if given["dependency"] == "0" else given["dependency"]
        dependencies.add(request.changes, text, job.name, head, besides=job.id)
        request.clear += dependencies.TERMS
        recorded = head.call(requests.ExportJob(job.id, False)).extended or {}
        request.changes.extended = recorded | {"slurm.dependency": portable(text)}
    if "timelimit" in given and (job.is_sweep or named.indices):
        head.call(ModifyInstances(named.target, runtime=request.changes.runtime))
        if job.counts[State.RUNNING] and not named.indices:
            complain("scontrol", "The elements that run keep their time limit.", "warning")
        request.changes.runtime = None
    if request != requests.ModifyJob(named.job, JobSpec()):
        head.call(request)
