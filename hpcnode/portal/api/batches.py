"""Submitting many jobs in few commits."""

from itertools import takewhile

from msgspec import Struct

from hpcnode.client.submission import jobs_that_go_together
from hpcnode.model.errors import BadInput, HpcnodeError
from hpcnode.model.limits import JOBS_IN_REQUEST
from hpcnode.model.specs import JobSpec
from hpcnode.portal import limits
from hpcnode.portal.api import inputs, job_keys
from hpcnode.portal.api.job_keys import UploadedFile
from hpcnode.portal.api.submitting import new_job
from hpcnode.portal.errors import PartlyQueued
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.protocol.requests import CreateJobs

_Draft = tuple[JobSpec, list[UploadedFile], dict[str, str]]


class QueuedJob(Struct):
    id: int
    warnings: list[str]


def create_jobs(head: Head, body: job_keys.NewJobs) -> list[QueuedJob]:
    if len(body) > limits.JOBS_IN_BATCH:
        raise BadInput(f"A batch may have {limits.JOBS_IN_BATCH:,} jobs.", "Send several.")
    drafts: list[_Draft] = []
    queued: list[QueuedJob] = []
    key = head.request_key
    try:
        for keys in body:
            drafts.append(new_job(keys))
        while (done := len(queued)) < len(drafts):
            head.request_key = key and f"{done} {key}"  # Each request to the head needs its own.
            queued += _queue_some(head, drafts[done : done + JOBS_IN_REQUEST])
    except HpcnodeError as error:
        before = len(drafts) if len(drafts) < len(body) else len(queued)
        error.cause = f"Job number {before + 1:,} of the {len(body):,} given: {error.cause}"
        if queued:
            raise PartlyQueued(error, [job.id for job in queued]) from None
        raise
    return queued


def _queue_some(head: Head, drafts: list[_Draft]) -> list[QueuedJob]:
    """The first, and as many after it as can share its request."""
    first, uploads, secrets = drafts[0]
    alike = [] if uploads else takewhile(lambda draft: draft[1:] == ([], secrets), drafts[1:])
    first.tasks, origin = inputs.staged(head, first, first.tasks, uploads)
    specs = jobs_that_go_together([first, *(spec for spec, _, _ in alike)])
    return [QueuedJob(*made) for made in head.call(CreateJobs(specs, origin, secrets))]
