"""The connection of the Slurm commands, whose callers give up on a workflow after one error."""

import os
import signal
import sys
from functools import cached_property
from typing import TypeVar

from hpcnode.cli.compat.slurm.options import Given
from hpcnode.client.connection import Connection
from hpcnode.model.errors import BadInput, Unreachable
from hpcnode.protocol.requests import Request, ViewCluster

R = TypeVar("R")

_RESTART_SECONDS = 30.0


class HeadConnection(Connection):
    def __init__(self) -> None:
        super().__init__()
        self._has_existed = True  # A head that is restarting may have no socket for a moment.
        if sys.stderr.isatty():  # Programs parse both streams.
            self.on_outage = lambda note: print(note, file=sys.stderr)

    def call(self, request: Request[R], *, patience: float | None = None) -> R:
        try:
            return super().call(request, patience=patience or _RESTART_SECONDS)
        except Unreachable as error:
            # Nextflow tries again when it sees these words.
            raise Unreachable(f"Socket timed out. {error.cause}", error.remedy) from None

    def check_cluster(self, given: Given) -> None:
        """A command that is meant for another cluster must not act on this one's jobs."""
        if given.get("clusters", "all") in ("all", "-1"):
            return
        if given.names("clusters") != [self.call(ViewCluster()).name]:
            raise BadInput(f"{given.label('clusters')} may name only this cluster, or all.")

    @cached_property
    def user(self) -> str:
        return self.call(ViewCluster()).user


def outlive(job: int) -> None:
    """Call before ending `job`. From inside it, the TERM may come before the head's answer, and
    submitit takes a command that dies of it for a failure."""
    if os.environ.get("HPCNODE_JOB_ID") == str(job):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
