"""What scontrol changes in a job, in a whole array, or in some of its elements."""

from collections.abc import Callable

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection, outlive
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.rows import UNENDED, Row, rows_of
from hpcnode.cli.compat.slurm.submit import dependencies, terms
from hpcnode.client import submission
from hpcnode.model.errors import BadInput, NotFound
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.text import portable, quoted
from hpcnode.model.units import parse_count
from hpcnode.model.views import JobView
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
_KEYS = {*_TERMS, "dependency", "arraytaskthrottle", "priority"}
_FOR_ELEMENTS = {"timelimit", "arraytaskthrottle", "priority"}
_LABELS = {"jobname", "name", "comment", "account"}  # Elements that have ended show these too.
_BEFORE_THE_START = {"starttime", "dependency"}
_HOLD = "To keep them waiting, use `scontrol hold`, and later `scontrol release`."
# A job's script is written for these when it is submitted.
_FIXED = """
    partition qos features gres nodelist reqnodelist numnodes numcpus numtasks cpuspertask
    taskspernode minmemorynode minmemorycpu mincpusnode licenses stdout stderr stdin workdir requeue
    mailtype mailuser deadline oversubscribe
"""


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


def _check_keys(given: Given) -> None:
    if not given:
        raise BadInput("No changes specified.", "--help lists those that can be made.")
    for key in given:
        if key in _FIXED.split():
            raise BadInput(
                f"{given.label(key)} is fixed when a job is submitted.",
                "Cancel the job or its elements, and submit them again.",
            )
        if key not in _KEYS:
            said = f"{quoted(given.label(key))} is not supported by hpcnode."
            raise BadInput(said, "--help lists what is.")
    if given.get("priority", "0") != "0":
        raise BadInput("Priority can only be 0, which is a hold.", "Use Nice to move a job.")


def _check_shared_keys(named: values.JobId, given: Given, job: JobView, chosen: list[Row]) -> None:
    """What an array has only once can change through elements, if no other is affected."""
    are_all = len(chosen) == sum(job.counts.values())
    unended = sum(job.counts[state] for state in UNENDED)
    are_the_rest = sum(not row.own.state.has_ended for row in chosen) == unended > 0
    for key in given:
        if key in _FOR_ELEMENTS or are_all or (are_the_rest and key not in _LABELS):
            continue
        apart = (
            _HOLD if key in _BEFORE_THE_START else "Or submit those elements again by themselves."
        )
        raise BadInput(
            f"{given.label(key)} is the same for all the elements of an array.",
            f"Name it as {named.job} to change them all. {apart}",
        )


def _time_limit(rows: list[Row]) -> float:
    limits = {row.time_limit for row in rows if row.state == "PENDING"}
    if len(limits) > 1:
        raise BadInput("The elements have different time limits.", "Give the new limit.")
    return limits.pop() if limits else rows[0].time_limit


def update(head: HeadConnection, named: values.JobId, given: Given) -> None:
    """`given` has the keys in small letters. All are read before anything changes."""
    _refuse_step(named)
    _check_keys(given)
    job = head.call(requests.ViewJob(named.job))
    is_shift = given.get("timelimit", "")[:1] in ("+", "-")
    shares = named.indices and not given.keys() <= _FOR_ELEMENTS
    if is_shift or shares:
        rows = rows_of(head, job, named=[named])
        if not (chosen := [row for row in rows if named.covers(row.index)]):
            raise NotFound(f"Job {job.id} has no such element.", "`squeue -r` lists them.")
        _check_shared_keys(named, given, job, chosen)
        if is_shift:
            shifted = _shifted(_time_limit(chosen), given["timelimit"])
            given = given.overlaid_with(Given({"timelimit": shifted}))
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
    if "priority" in given:
        _hold(head, named, owner_may_undo=False)
