"""Sending work to the head, with the folder, environment and secrets that it starts from."""

import grp
import os
import pwd
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from hpcnode.client.connection import Connection
from hpcnode.launcher import inherited
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.text import portable, quoted
from hpcnode.protocol import framing, requests
from hpcnode.protocol.experiments import Resubmit
from hpcnode.protocol.requests import Accepted, Instances

Environment = Mapping[str, str]
_REQUEST_BYTES = 128 << 10


def create_job(
    connection: Connection, spec: JobSpec, *, submit: bool = True, env: Environment = os.environ
) -> Accepted:
    secrets = read_secrets(spec.secret or (), env)
    tasks, origin = stage(connection, spec, spec.tasks, env)
    return connection.call(requests.CreateJob(replace(spec, tasks=tasks), origin, submit, secrets))


def create_jobs(
    connection: Connection, specs: Sequence[JobSpec]
) -> Iterator[tuple[int, list[str]]]:
    """Queue these in order, with few requests. Gives the id and the warnings of each."""
    done = 0
    while done < len(specs):
        some = jobs_that_go_together(specs[done : done + limits.JOBS_IN_REQUEST])
        secrets = read_secrets(some[0].secret or ())
        tasks, origin = stage(connection, some[0], some[0].tasks)
        some[0] = replace(some[0], tasks=tasks)
        made = connection.call(requests.CreateJobs(some, origin, secrets))
        done += len(made)
        yield from made


def jobs_that_go_together(specs: Sequence[JobSpec]) -> list[JobSpec]:
    """The first, and those after it that have its origin, as far as a small request holds them."""
    first, size = specs[0], 0
    for count, spec in enumerate(specs):
        size += len(framing.encode(spec))
        if size > _REQUEST_BYTES or spec.secret != first.secret or _stages(spec, spec.tasks):
            return list(specs[:count]) or [first]
    return list(specs)


def add_tasks(
    connection: Connection, job: int, tasks: list[TaskSpec], *, env: Environment = os.environ
) -> Accepted:
    tasks, origin = stage(connection, _job_terms(connection, job), tasks, env)
    return connection.call(requests.AddTasks(job, tasks, origin))


def submit_job(connection: Connection, job: int, changes: JobSpec | None = None) -> Accepted:
    """Queue a job that the head already holds."""
    refuse_late_secret(changes)
    return connection.call(requests.SubmitJob(job, changes, _secrets_again(connection, job)))


def refuse_late_secret(changes: JobSpec | None) -> None:
    """The environment of the job's earlier tasks is already stored, with that variable in it."""
    if changes and changes.secret:
        raise BadInput(
            "A secret cannot be added to a job that the head already holds.",
            "Name it when you make the job, as in `hpcnode job new --secret NAME`.",
        )


def requeue(connection: Connection, target: Instances, *, failed_only: bool = False) -> Accepted:
    secrets = _secrets_again(connection, target.job)
    return connection.call(requests.Requeue(target, failed_only, secrets))


def resubmit(
    connection: Connection,
    job: int,
    changes: JobSpec,
    task_changes: TaskSpec,
    *,
    clear: list[str],
    failed_only: bool,
) -> Accepted:
    secrets = read_secrets(_job_terms(connection, job).secret or ())
    return connection.call(Resubmit(job, changes, task_changes, clear, failed_only, secrets))


def stage(
    connection: Connection, job: JobSpec, tasks: list[TaskSpec], env: Environment = os.environ
) -> tuple[list[TaskSpec], Origin]:
    """Send the tasks' inputs ahead of them. An application adds its own files to the tasks."""
    origin = make_origin(connection, job, tasks, env)
    if not _stages(job, tasks):
        return tasks, origin
    from hpcnode.client import staging

    tasks, files = staging.send_inputs(connection, job, tasks)
    return tasks, replace(origin, files=files)


def _stages(job: JobSpec, tasks: list[TaskSpec]) -> bool:
    return bool(job.app) or any(t.stage_in is not None or t.stage_out is not None for t in tasks)


def make_origin(
    connection: Connection, job: JobSpec, tasks: Sequence[TaskSpec], env: Environment = os.environ
) -> Origin:
    """What `tasks` of `job` start from. Every task that is sent gets its origin here."""
    hidden = job.secret or ()
    machine = os.uname()
    return Origin(
        cwd=portable(_working_directory()),
        env=tuple(portable(f"{name}={value}") for name, value in env.items() if name not in hidden),
        umask=inherited.own_umask(),
        limits=inherited.own_limits(),
        group=portable(_chosen_group()),
        host=portable(machine.nodename),
        arch=machine.machine,
    )


def read_secrets(names: Iterable[str], env: Environment = os.environ) -> dict[str, str]:
    try:
        return {name: portable(env[name]) for name in names}
    except KeyError as missing:
        # Someone who wrote NAME=VALUE must not see the value repeated into a log.
        name, has_value, _ = missing.args[0].partition("=")
        raise BadInput(
            f"The secret {quoted(name)} "
            + ("is given with a value." if has_value else "is not in your environment."),
            "Export the variable, and give only its name.",
        ) from None


def _job_terms(connection: Connection, job: int) -> JobSpec:
    return connection.call(requests.ExportJob(job, with_tasks=False))


def _secrets_again(connection: Connection, job: int) -> dict[str, str]:
    """The job's secrets, for a head that may have erased them."""
    names = _job_terms(connection, job).secret
    if not names:
        return {}
    view = connection.call(requests.ViewJob(job))
    if view.owner != connection.call(requests.ViewCluster()).user:
        return {}  # an administrator's own variable of that name is not for this job
    return read_secrets(name for name in names if view.state.has_ended or name in os.environ)


def _working_directory() -> str:
    try:
        real = os.getcwd()
    except OSError:
        raise BadInput(
            "The current folder no longer exists.", "Change to another and submit again."
        ) from None
    # The name that the user typed, such as /home/x, is likelier to be the same on the nodes
    # than what its links lead to on this machine.
    typed = os.environ.get("PWD", real)
    if typed != real and os.path.isabs(typed) and os.path.realpath(typed) == real:
        return typed
    return real


def _chosen_group() -> str:
    """The group of `sg` or `newgrp`. It goes by name, as accounts do."""
    number = os.getegid()
    try:
        is_primary = number == pwd.getpwuid(os.geteuid()).pw_gid
        return "" if is_primary else grp.getgrgid(number).gr_name
    except KeyError:
        return ""
