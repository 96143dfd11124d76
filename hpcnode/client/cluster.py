"""The cluster as a Python object."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self

from hpcnode.client import watching
from hpcnode.client.connection import Connection
from hpcnode.client.jobs import STATES, Job, submit_all
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec
from hpcnode.model.terms import overlay, read_terms
from hpcnode.model.views import ClusterView, GpuView, JobEvent, JobView, NodeView
from hpcnode.protocol import requests
from hpcnode.protocol.gpus import ListGpus

if TYPE_CHECKING:
    from concurrent.futures import Executor

_JOB_ID = kinds.count(1, 2**62)


def connect(scheduler: str | os.PathLike[str] | None = None) -> "Cluster":
    """The cluster at a socket's path or `HOST[:PORT]`; by default, the one that commands use.

    Nothing is sent until the first request.
    """
    return Cluster(None if scheduler is None else os.fspath(scheduler))


class Cluster:
    """Get one from `connect`. Threads may share it."""

    def __init__(self, scheduler: str | None = None) -> None:
        self._connection = Connection(scheduler)

    def __repr__(self) -> str:
        return f"<Cluster at {self._connection.address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the sockets. Jobs go on."""
        self._connection.close()

    def create_job(self, **terms: object) -> Job:
        """A new job with these terms. It stays in this process until `submit` or `save`."""
        return Job(self._connection, read_terms(JobSpec, terms))

    def load_job(self, path: str | os.PathLike[str], **terms: object) -> Job:
        """A new job from a TOML or XML file. `terms` override the file's."""
        from hpcnode.formats.jobfile import read_job_file

        spec, warnings = read_job_file(os.fspath(path))
        job = Job(self._connection, overlay(spec, read_terms(JobSpec, terms)))
        job.warnings += warnings
        return job

    def submit_all(self, jobs: Iterable[Job]) -> list[Job]:
        """Submit these in order, many in each commit. It stops at the first that is refused."""
        return submit_all(self._connection, jobs)

    def job(self, id: int) -> Job:
        """A job that the head holds."""
        return Job(self._connection, _JOB_ID.read(id))

    def jobs(
        self,
        *,
        states: str | Iterable[str] | None = None,
        owner: str | None = None,
        name: str | None = None,
        project: str | None = None,
        template: str | None = None,
        since: datetime | None = None,
        limit: int | None = None,
    ) -> list[JobView]:
        """The jobs that match, or the newest `limit` of them, by rising id."""
        wanted = None if states is None else STATES.read(states)
        if wanted == []:
            return []
        texts = {"owner": owner, "name": name, "project": project, "template": template}
        query = requests.ListJobs(
            states=wanted or [],
            since=since and kinds.MOMENT.read(since),
            **{key: kinds.NAME.read(text) for key, text in texts.items() if text is not None},
        )
        return watching.list_jobs(self._connection, query, limit and kinds.COUNT.read(limit))

    def events(self, timeout: float | None = None) -> Iterator[JobEvent]:
        """Each change of a job's state from now on, for `timeout` seconds or for ever."""
        return watching.read_events(self._connection, timeout)

    def executor(
        self, *, workers: int | tuple[int, int] | None = None, **terms: object
    ) -> "Executor":
        """Runs each function call as a shared job with these job and task terms.

        With `workers`, a number or the least and the most, calls go to warm processes in one job.
        """
        from hpcnode.client.executors.job_per_call import JobPerCallExecutor
        from hpcnode.client.executors.worker_pool import WorkerPoolExecutor

        if workers is None:
            return JobPerCallExecutor(self._connection, terms)
        return WorkerPoolExecutor(self._connection, workers, terms)

    def view(self) -> ClusterView:
        return self._connection.call(requests.ViewCluster())

    def nodes(self, *names: str) -> list[NodeView]:
        """The named nodes, or all of them."""
        return self._connection.call(requests.ListNodes(_node_names(names)))

    def gpus(self, *nodes: str) -> list[GpuView]:
        """The GPUs of the named nodes, or of all."""
        return self._connection.call(ListGpus(_node_names(nodes)))

    def approve_nodes(self, *names: str) -> list[NodeView]:
        """Let Pending nodes take work."""
        return self._change_nodes("approve", names)

    def pause_nodes(self, *names: str, reason: str = "") -> list[NodeView]:
        """Running work goes on, and only administrators' jobs start there."""
        return self._change_nodes("pause", names, reason)

    def resume_nodes(self, *names: str) -> list[NodeView]:
        return self._change_nodes("resume", names)

    def remove_nodes(self, *names: str) -> list[NodeView]:
        """Turn these nodes away until they join again with a new token."""
        return self._change_nodes("remove", names)

    def _change_nodes(self, action: str, names: Sequence[str], reason: str = "") -> list[NodeView]:
        request = requests.ChangeNodes(_node_names(names), action, kinds.NAME.read(reason))
        return self._connection.call(request)

    def node_token(self, *, approve: bool = False, ttl: str | timedelta = "1d") -> str:
        """A token for `hpcnode compute --join`."""
        return self._connection.call(requests.MakeNodeToken(approve, kinds.DURATION.read(ttl)))

    def params(self) -> dict[str, Any]:
        """Every cluster parameter, as it would stand in the configuration file."""
        return self._connection.call(requests.ListParams())

    def set_params(self, /, **values: object) -> dict[str, Any]:
        """Change parameters. None goes back to the configuration file's value."""
        return self._connection.call(requests.SetParams(as_text(values)))

    def variables(self) -> dict[str, str]:
        """The environment variables that every task gets."""
        return self._connection.call(requests.ListEnv())

    def set_variables(self, /, **values: object) -> dict[str, str]:
        """Set such variables. None removes one."""
        return self._connection.call(requests.SetEnv(as_text(values)))


class InternalCluster(Cluster):
    """For hpcnode's own commands, which also send requests that the API does not offer."""

    @property
    def connection(self) -> Connection:
        return self._connection


def _node_names(given: Sequence[str]) -> list[str]:
    names: list[str] = kinds.NAMES.read(given)
    if given and not (names and all(names)):
        raise BadInput("A node's name is empty.", "`hpcnode node list` shows the names.")
    return names


def as_text(values: Mapping[str, object]) -> dict[str, str]:
    def plain(value: object) -> object:
        if isinstance(value, timedelta):
            return f"{value.total_seconds():f}s"
        if isinstance(value, list | tuple):
            return ",".join(map(str, value))
        return "" if value is None else value

    table: dict[str, str] = kinds.TABLE.read({name: plain(v) for name, v in values.items()})
    return table
