"""A job's login and secrets: sealed while stored, opened at dispatch, erased when it is done."""

from msgspec import msgpack, structs

from hpcnode.head.events.access import SecretsUnreadable
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Caller, Credential
from hpcnode.head.state.entities import JobEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sealed import SealedParts, sealed_parts
from hpcnode.model import limits
from hpcnode.model.checks import exec_limits
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import quoted
from hpcnode.protocol.node import JobContext


def secrets_of(head: Head, job_id: int) -> dict[str, str]:
    """Empty if there are none, or if this head's key did not seal them."""
    sealed = sealed_parts(head.state, job_id).secrets
    data = sealed and head.sealer.open(f"secrets of job {job_id}", sealed)
    return msgpack.decode(data, type=dict[str, str]) if data else {}


def gather(head: Head, spec: JobSpec, given: dict[str, str], job_id: int = 0) -> dict[str, str]:
    """The value of each secret that the job names, from the request or from before."""
    if not spec.secret:
        return {}
    values = given if given.keys() >= set(spec.secret) else secrets_of(head, job_id) | given
    for name in spec.secret:
        if "=" in name:
            raise BadInput("A secret is given with a value.", "Export it, and give only its name.")
        if name not in values or "\0" in values[name]:
            raise BadInput(
                f"The secret {quoted(name)} has no value here.",
                "The job's owner must set that variable, and try again.",
            )
    secrets = {name: values[name] for name in spec.secret}
    if sum(map(len, secrets.values())) > limits.ENVIRONMENT_BYTES:
        raise BadInput("The job's secrets are larger than 1 MiB.", "Put such data in a file.")
    exec_limits.check_variables(exec_limits.entries_of(secrets))
    return secrets


def seal(
    head: Head, job_id: int, owner: str, caller: Caller, secrets: dict[str, str]
) -> SealedParts | None:
    """These secrets, and the owner's login if the request came through one."""
    credential = caller.credential if caller.name == owner else None
    if not (secrets or credential):
        return None

    def sealed(what: str, value: object) -> bytes:
        return head.sealer.seal(f"{what} of job {job_id}", msgpack.encode(value)) if value else b""

    return SealedParts(sealed("login", credential), sealed("secrets", secrets))


def jobs_through_login(state: HeadState, owner: str) -> list[JobEntry]:
    """The owner's unended jobs that were made or changed from another machine."""
    jobs = (state.jobs.by_id.get(int(key)) for key in state.access.sealed)
    return [
        job
        for job in jobs
        if job and job.record.owner == owner and not job.record.state.has_ended
        if sealed_parts(state, job.id).login
    ]


def for_dispatch(head: Head, context: JobContext) -> JobContext:
    """The context with its secrets. The node learns whose job it is, and nothing of the login."""
    if str(context.id) not in head.state.access.sealed:
        return context
    parts, secrets = sealed_parts(head.state, context.id), secrets_of(head, context.id)
    if (parts.secrets and not secrets) or not _is_owners(head, context, parts.login):
        head.engine.apply(SecretsUnreadable(context.id))
        return structs.replace(context, account="")  # as nobody, so the node starts nothing
    return structs.replace(context, secrets=secrets)


def _is_owners(head: Head, context: JobContext, login: bytes) -> bool:
    if not login:
        return True
    data = head.sealer.open(f"login of job {context.id}", login)
    return data is not None and msgpack.decode(data, type=Credential).user == context.owner
