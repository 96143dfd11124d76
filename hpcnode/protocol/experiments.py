"""Requests to run a job again with a change, and to learn what it runs and where."""

from msgspec import Struct

from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.protocol.acts import Act, pairs
from hpcnode.protocol.requests import Accepted, Instances, Request


class Resubmit(Request[Accepted]):
    """Submit a copy of one's own job, from the same folders and environments."""

    job: int
    changes: JobSpec
    task_changes: TaskSpec  # for each of its ordinary tasks
    clear: list[str] = []  # terms of the job to leave out
    failed_only: bool = False
    secrets: dict[str, str] = {}

    def act(self) -> Act:
        return Act("job resubmit", str(self.job), pairs({"failed": self.failed_only}), self.job)


class TaskCommand(Struct, kw_only=True):
    task_id: int
    command: str  # as a shell would be given it
    workdir: str | None  # None for a private folder
    stdout: str | None  # None where the head keeps it, as is the next
    stderr: str | None


class ListCommands(Request[tuple[list[TaskCommand], int]]):
    """The first few tasks, and how many more there are. With one index, paths are filled in."""

    target: Instances
    with_files_only: bool = False  # leave out tasks whose output the head keeps
