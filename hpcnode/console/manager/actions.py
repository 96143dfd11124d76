"""A dialog for each change to a job, a task, a node or a parameter."""

from hpcnode.client import submission
from hpcnode.console.manager import lines
from hpcnode.console.manager.dialogs import Dialog
from hpcnode.console.manager.drafts import MORE, Draft
from hpcnode.console.manager.remote import Action, Remote
from hpcnode.console.manager.widgets import Fields, TickBox, text_box
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import ORDERING_TERMS, JobSpec
from hpcnode.model.terms import given_terms
from hpcnode.protocol import requests
from hpcnode.protocol.requests import Instances

_MODIFIABLE = [
    ("name", "Name", ""),
    ("project", "Project", ""),
    ("priority", "Priority", "Normal"),
    ("runtime", "Time limit", "none, or like 2h"),
    ("cores", "Cores", "as its tasks need"),
    ("hold", "Hold", "false"),
    (MORE, "More terms", "like after=7 comment='second try'"),
]


def address(target: Instances) -> tuple[str, str]:
    """The noun and the number by which commands name it."""
    parts = (target.job, target.task, target.indices)
    number = ".".join(str(part) for part in parts if part is not None)
    return "job" if target.task is None else "task", number


def cancel(remote: Remote, target: Instances) -> Dialog:
    noun, number = address(target)
    reason = text_box(hint="A reason, if you like", id="reason")
    force = TickBox("Kill at once, with no grace period", id="force")

    def plan() -> Action:
        request = requests.Cancel(target, kinds.NAME.read(reason.value), force.value)
        words = lines.option("message", reason.value) if reason.value else []
        if force.value:
            words.append("--force")
        line = remote.line(noun, "cancel", number, *words)
        return Action(line, f"Cancelled {noun} {number}.", lambda head: head.call(request))

    return Dialog(remote, f"Cancel {noun} {number}?", f"Cancel {noun}", plan, reason, force)


def requeue(remote: Remote, target: Instances) -> Dialog:
    noun, number = address(target)
    failed = TickBox("Only what Failed", id="failed")

    def plan() -> Action:
        only = failed.value
        words = ["--failed"] if only else []
        return Action(
            remote.line(noun, "requeue", number, *words),
            f"Requeued {noun} {number}.",
            lambda head: submission.requeue(head, target, failed_only=only),
        )

    question = f"Queue {noun} {number} again? What Finished stays done."
    return Dialog(remote, question, "Requeue", plan, failed)


def submit(remote: Remote, job: int) -> Dialog:
    line = remote.line("job", "submit", "--id", job)
    action = Action(line, f"Submitted job {job}.", lambda head: submission.submit_job(head, job))
    return Dialog(remote, f"Submit job {job}?", "Submit", lambda: action)


def modify(remote: Remote, job: int, spec: JobSpec, *, as_operator: bool = False) -> Dialog:
    offered = [field for field in _MODIFIABLE if not as_operator or field[0] in ORDERING_TERMS]
    draft = Draft(spec, [field[0] for field in offered])

    def plan() -> Action:
        old, new = given_terms(spec), given_terms(draft.spec())
        changed = {name: value for name, value in new.items() if old.get(name) != value}
        clear = [name for name in old if name not in new]
        if not changed and not clear:
            raise BadInput("Nothing is changed yet.")
        request = requests.ModifyJob(job, JobSpec(**changed), clear)
        submission.refuse_late_secret(request.changes)
        words = lines.options(JobSpec, changed)
        if clear:
            words += ["--clear", ",".join(clear)]
        line = remote.line("job", "modify", job, *words)
        return Action(line, f"Changed job {job}.", lambda head: head.call(request))

    fields = Fields(draft, offered, id="job")
    return Dialog(remote, f"Modify job {job}", "Apply", plan, fields)


def change_node(remote: Remote, name: str, verb: str) -> Dialog:
    reason = text_box(hint="A reason, shown beside the node", id="reason")

    def plan() -> Action:
        request = requests.ChangeNodes([name], verb, kinds.NAME.read(reason.value))
        words = lines.option("reason", reason.value) if reason.value else []
        done = f"{verb.capitalize()}d node {name}."
        return Action(remote.line("node", verb, name, *words), done, lambda h: h.call(request))

    inputs = [reason] if verb == "pause" else []
    question = f"{verb.capitalize()} node {name}?"
    if verb == "pause":
        question += " Running work goes on."
    return Dialog(remote, question, verb.capitalize(), plan, *inputs)


def set_param(remote: Remote, name: str, value: str) -> Dialog:
    box = text_box(value, "Empty goes back to the configuration file's", id="value")

    def plan() -> Action:
        request = requests.SetParams({name: box.value})
        line = remote.line("cluscfg", "setparams", f"{name}={box.value}")
        return Action(line, f"Set {name}.", lambda head: head.call(request))

    return Dialog(remote, f"Set {name}", "Set", plan, box)
