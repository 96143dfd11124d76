"""A job's secrets: sealed while stored, opened at dispatch, erased when the job is done."""

from typing import TYPE_CHECKING

from msgspec import msgpack, structs

from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import quoted
from hpcnode.wire.node import JobContext

if TYPE_CHECKING:
    from hpcnode.head.service import Head


def _opened(head: "Head", job_id: int) -> dict[str, str]:
    stored = head.state.table("sealed", bytes).get(str(job_id))
    data = stored and head.sealer.open(f"job {job_id}", stored)
    return msgpack.decode(data, type=dict[str, str]) if data else {}


def gather(head: "Head", spec: JobSpec, given: dict[str, str], job_id: int = 0) -> dict[str, str]:
    """The value of each secret that the job names, from the request or from before."""
    values = {**_opened(head, job_id), **given}
    for name in spec.secret or ():
        if name not in values or "\0" in values[name]:
            raise BadInput(
                f"The secret {quoted(name)} has no value here.", "Set that variable, and try again."
            )
    return {name: values[name] for name in spec.secret or ()}


def keep(head: "Head", job_id: int, secrets: dict[str, str]) -> None:
    if secrets:
        sealed = head.sealer.seal(f"job {job_id}", msgpack.encode(secrets))
        head.state.put("sealed", str(job_id), sealed)


def for_dispatch(head: "Head", context: JobContext) -> JobContext:
    secrets = _opened(head, context.id)
    return structs.replace(context, secrets=secrets) if secrets else context
