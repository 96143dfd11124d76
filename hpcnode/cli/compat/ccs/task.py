"""The `task` tool."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial

from hpcnode.cli.compat.ccs import ids, printing
from hpcnode.cli.compat.ccs.line import CcsLine, Verb
from hpcnode.cli.compat.ccs.printing import Record
from hpcnode.cli.framework import output
from hpcnode.cli.framework.errors import report
from hpcnode.cli.jobs import targets
from hpcnode.client import submission, watching
from hpcnode.client.connection import Connection
from hpcnode.model.errors import NotPermitted, Refused
from hpcnode.model.kinds import FLAG, NAME
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import Sweep, parse_sweep
from hpcnode.model.terms import write_terms
from hpcnode.model.views import JobView, TaskView
from hpcnode.protocol import requests
from hpcnode.protocol.requests import Instances

_OUTPUT_SHOWN = 4096
_PROPERTY_NAMES = {
    "workdir": "WorkDirectory",
    "stdin": "StdInFilePath",
    "stdout": "StdOutFilePath",
    "stderr": "StdErrFilePath",
    "exclusive": "IsExclusive",
    "rerunnable": "IsRerunnable",
    "depend": "DependsOn",
    "license": "SoftwareLicense",
    "after": "ParentJobIds",
    "command": "CcsLine",
    "cores": "NumCores",
    "nodes": "NumNodes",
    "sockets": "NumSockets",
    "env": "EnvironmentVariables",
    "job_env": "EnvironmentVariables",
    "extended": "CustomProperties",
}


def properties(terms: Mapping[str, object], shown: Record) -> Record:
    """Terms for `/detailed`, under the vendor's names where it has some, less those `shown`."""
    found = {}
    for name, value in terms.items():
        label = _PROPERTY_NAMES.get(name, name.title().replace("_", ""))
        if isinstance(value, dict):
            value = ";".join(f"{key}={item}" for key, item in value.items())
        if label not in shown and name not in ("items", "rows", "script"):
            found[label] = value
    return found


def _with_index(name: str, index: int) -> str:
    return re.sub(r"\^([*^])|\*+", lambda stars: stars[1] or f"{index:0{len(stars[0])}}", name)


class TaskDetails:
    """Puts the terms of a job's tasks beside their state, if the caller may see them."""

    def __init__(self, connection: Connection, job: int, *, by_position: bool) -> None:
        self._by_position = by_position
        self._sweep_of = cache(
            lambda task: parse_sweep(connection.call(requests.ViewTask(job, task)).sweep or "1")
        )
        try:
            self._specs = connection.call(requests.ExportJob(job)).tasks
        except NotPermitted:
            self._specs = []

    def spec(self, task: TaskView) -> TaskSpec:
        return self._specs[task.id - 1] if task.id <= len(self._specs) else TaskSpec()

    def _name(self, task: TaskView) -> str:
        name = f"{task.job_id}.{task.id}"
        if task.index is None:
            return name
        if not self._by_position:
            return f"{name}.{task.index}"
        one = Sweep.of([range(task.index, task.index + 1)])
        return f"{name}.{self._sweep_of(task.id).positions_of(one).first() + 1}"

    def summary(self, task: TaskView) -> dict[str, object]:
        spec, name = self.spec(task), task.name
        command = spec.command
        if spec.style == "ccs" and task.index is not None:
            name = _with_index(name, task.index)
        return {
            "Task Id": self._name(task),
            "State": printing.state_word(task.state),
            "Name": name,
            "Command Line": " ".join(command) if isinstance(command, list) else command,
            "Allocated Nodes": task.nodes,
            "Exit Code": task.exit_code,
            "Error Message": task.message if task.state in (State.FAILED, State.CANCELLED) else "",
            "Start Time": task.started_at,
            "End Time": task.ended_at,
            "Elapsed Time": printing.between(task.started_at, task.ended_at),
        }


def view(line: CcsLine) -> None:
    with line.connect() as connection:
        target = ids.task_target(line, line.operands[0], connection)
        task = connection.call(
            requests.ViewTask(target.job, target.task or 0, targets.one_index(target))
        )
        if line.json:
            output.print_json(task)
            return
        describer = TaskDetails(connection, target.job, by_position=line.shim)
        is_whole_sweep = task.sweep is not None and task.index is None
        cpu_seconds = sum(attempt.cpu_seconds for attempt in task.history)
        record = describer.summary(task) | {
            "Status": printing.status_word(task.state),
            "Total User Time": "" if is_whole_sweep else printing.duration(cpu_seconds),
        }
        if line["detailed"]:
            record |= {"Attempts": task.attempts}
            record |= properties(write_terms(describer.spec(task)), record)
        printing.print_record(record)
        if line["peekoutput"] or not is_whole_sweep:
            text = _output_tail(connection, task, with_running=bool(line["peekoutput"]))
            printing.print_long_value("Output", text)


def _output_tail(connection: Connection, task: TaskView, *, with_running: bool) -> str:
    tail = b""
    try:
        for piece in watching.read_output(
            connection, task.job_id, task.id, task.index, with_running=with_running
        ):
            tail = (tail + piece.data)[-_OUTPUT_SHOWN:]
    except NotPermitted:
        if with_running:
            raise
    return tail.decode(errors="backslashreplace")


def act_on_each(line: CcsLine, act: Callable[[Connection, Instances], JobView]) -> int:
    """On each job or task that the operands name. One that is refused does not stop the rest."""
    views = []
    with line.connect() as connection:
        named = ids.targets_of(line, connection)
        for target in named:
            try:
                views.append(act(connection, target))
            except Refused as refusal:
                report(refusal)
    if line.json and views:
        output.print_json(views if len(named) > 1 else views[0])
    return int(len(views) < len(named))


def end(line: CcsLine, *, finish: bool) -> int:
    line.at_most_one("force", "graceful")
    how = line["message"] or "", bool(line["force"]), bool(line["graceful"]), finish
    return act_on_each(line, lambda head, target: head.call(requests.Cancel(target, *how)))


def requeue(line: CcsLine) -> int:
    return act_on_each(line, lambda head, target: submission.requeue(head, target).job)


_TASK = "JOB.TASK[.INSTANCE]"

VERBS = [
    Verb("task view", "Show a task.", view, _TASK, {"detailed": FLAG, "peekoutput": FLAG}),
    Verb(
        "task cancel",
        "End a task, or one instance of a sweep.",
        partial(end, finish=False),
        f"{_TASK}...",
        {"message": NAME, "force": FLAG},
    ),
    Verb(
        "task finish",
        "End a task as Finished.",
        partial(end, finish=True),
        f"{_TASK}...",
        {"message": NAME},
    ),
    Verb("task requeue", "Queue a task again.", requeue, f"{_TASK}..."),
]
