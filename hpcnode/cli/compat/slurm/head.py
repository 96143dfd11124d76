"""The connection of the Slurm commands, whose callers give up on a workflow after one error."""

import os
import signal
import sys
from bisect import bisect_left
from functools import cached_property
from typing import TypeVar

from hpcnode.cli.compat.slurm.options import Given
from hpcnode.client.connection import Connection
from hpcnode.model import limits
from hpcnode.model.errors import BadInput, Refused, Unreachable
from hpcnode.model.specs import JobSpec
from hpcnode.model.views import ClusterView
from hpcnode.protocol.requests import ExportJob, ListTerms, Request, ViewCluster
from hpcnode.protocol.sites import ListSites

R = TypeVar("R")

_RESTART_SECONDS = 30.0
_FEW_JOBS = 3


class HeadConnection(Connection):
    def __init__(self) -> None:
        super().__init__()
        self.note_listed([])
        self._has_existed = True  # A head that is restarting may have no socket for a moment.
        if sys.stderr.isatty():  # Programs parse both streams.
            self.on_outage = lambda note: print(note, file=sys.stderr)

    def call(self, request: Request[R], *, patience: float | None = None) -> R:
        try:
            return super().call(request, patience=patience or _RESTART_SECONDS)
        except Unreachable as error:
            # Nextflow tries again when it sees these words.
            raise Unreachable(f"Socket timed out. {error.cause}", error.remedy) from None

    def note_listed(self, jobs: list[int]) -> None:
        """The terms of these jobs, by rising id, are fetched many at a time, if any are needed."""
        self._listed, self._terms = jobs, dict[int, JobSpec | None]()

    def terms_of(self, job: int) -> JobSpec | None:
        """`None` if it is another's, or gone."""
        if job in self._terms:
            return self._terms[job]
        at = bisect_left(self._listed, job)
        jobs = self._listed[at : at + limits.JOBS_IN_REQUEST]
        if len(jobs) > _FEW_JOBS and jobs[0] == job:
            self._terms.update(zip(jobs, self.call(ListTerms(jobs)), strict=False))
            return self._terms[job]
        try:
            return self.call(ExportJob(job, with_tasks=False))
        except Refused:
            return None

    def check_cluster(self, given: Given) -> None:
        """A command that is meant for another cluster must not act on this one's jobs."""
        if given.get("clusters", "all") in ("all", "-1"):
            return
        # A job that was sent to a linked site keeps its id here.
        names = set(given.names("clusters"))
        if not names or not names <= {self.cluster.name, *self.linked_sites()}:
            label = given.label("clusters")
            raise BadInput(f"{label} may name only this cluster, a linked site, or all.")

    def linked_sites(self) -> list[str]:
        return [site.name for site in self.call(ListSites())]

    @cached_property
    def cluster(self) -> ClusterView:
        return self.call(ViewCluster())

    @property
    def user(self) -> str:
        return self.cluster.user


def outlive(job: int) -> None:
    """Call before ending `job`. From inside it, the TERM may come before the head's answer, and
    submitit takes a command that dies of it for a failure."""
    if os.environ.get("HPCNODE_JOB_ID") == str(job):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
