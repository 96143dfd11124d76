"""Finding the running attempt, and the node of it, that a command is to enter."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Option, word
from hpcnode.cli.jobs import targets
from hpcnode.client.connection import Connection
from hpcnode.client.inside import steps
from hpcnode.model.errors import NotFound, Refused
from hpcnode.model.states import State
from hpcnode.model.text import quoted
from hpcnode.protocol import requests
from hpcnode.protocol.steps import AttemptAddress, FindAttempt

NODE = Option("node", "Which of the task's nodes.", word("NAME"), default="its first")


def find_place(connection: Connection, job: str, node: str | None) -> tuple[AttemptAddress, str]:
    """`job` is JOB, JOB.TASK or JOB.TASK.INDEX. A job that has yet to run is waited for."""
    target = targets.instances(job)
    named = target.job, target.task, targets.one_index(target)
    if not (attempt := connection.call(FindAttempt(*named))):
        view, has_started = connection.call(requests.WaitJob(target.job, 1.0, True))
        to_come = view.counts[State.QUEUED.value] + view.counts[State.RUNNING.value]
        if view.site or (view.state is State.RUNNING and not to_come):
            raise Refused(
                f"Job {view.id} has no task running {'here' if view.site else 'to enter'}.",
                "" if view.site else f"Give it one: `hpcnode job add {view.id} sleep infinity`.",
            )
        if not has_started:
            output.note(f"hpcnode: Job {view.id} is waiting. {view.message}")
        elif not connection.call(FindAttempt(*named)):
            output.note(f"hpcnode: {job} is not running yet, and is waited for.")
        attempt = steps.find_attempt(connection, *named)
    names = [name for name, _ in attempt.nodes]
    if node is not None and node not in names:
        raise NotFound(
            f"{quoted(node)} is not one of the task's nodes.", f"They are: {', '.join(names[:20])}."
        )
    return attempt, node or names[0]
