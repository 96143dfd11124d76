"""How srun and salloc make a job and stay joined to it."""

import time
from functools import partial

from hpcnode.cli.compat.slurm import complain
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.submit import prologue, terms
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from hpcnode.cli.inside.interactive import Attachment, run_attached, terminal_spec
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import portable
from hpcnode.protocol import requests


def new_job(
    given: Given, shape: TaskLayout, program: str, head: HeadConnection
) -> tuple[JobSpec, str]:
    """The job, and the start of its script."""
    job = terms.job_for(given, shape, head)
    terms.set_environment(job.tasks[0], given)
    job.extended = (job.extended or {}) | {"slurm.command": portable(program)}
    return job, prologue.variables(given, shape, job) + prologue.deadline(given)


def run(
    command: str,
    head: HeadConnection,
    job: JobSpec,
    given: Given,
    *,
    pty: bool,
    as_world: bool = False,
) -> int:
    attachment = Attachment(terminal_spec(pty), as_world=as_world)
    if seconds := terms.patience(given):
        attachment = attachment._replace(on_submitted=partial(_start_within, head, seconds))
    if "x11" in given:
        from hpcnode.client.inside.x11 import LocalDisplay

        display = LocalDisplay(head, partial(complain, command))
        attachment = attachment._replace(display=display, tunnels_for="--x11")
    return run_attached(head, job, attachment)


def _start_within(head: HeadConnection, seconds: int, job: int) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        if head.call(requests.WaitJob(job, min(left, 30.0), until_started=True))[1]:
            return
    head.call(requests.Cancel(requests.Instances(job), "It could not start at once."))
    raise Refused("Unable to allocate resources: Requested nodes are busy.", "Try again later.")
