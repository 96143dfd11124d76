"""Work around an attempt that has to wait for something, such as a transfer of files."""

from dataclasses import dataclass, field
from typing import Protocol

from hpcnode.compute.state.effects import Start
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Result


@dataclass
class AttemptSetup:
    """What hooks may change about an attempt before it starts."""

    start: Start
    account: str
    workdir: bytes = b""  # in place of the task's own
    env: dict[bytes, bytes] = field(default_factory=dict)
    lacks_submit_folder: bool = False  # the submitter's folder is not to be had here


class SetupFailed(Exception):
    """The attempt ends with this cause and message, and never starts."""

    def __init__(self, cause: Cause, message: str) -> None:
        super().__init__(cause, message)
        self.cause, self.message = cause, message


class NodeIsOut(Exception):
    """The node is out of service, so the attempt goes back to the head and is not counted."""


class Hook(Protocol):
    """Add one to `Supervisor.hooks` before recovery. The attempt holds its cores throughout."""

    name: str

    def concerns(self, start: Start) -> bool:
        """Asked for every instance, so it has to be quick."""

    async def before(self, setup: AttemptSetup) -> str:
        """May raise `SetupFailed`, and is cancelled if the attempt is stopped.

        Returns a note for `after`. That is kept in the spool, so it must hold no secret.
        """

    async def after(self, note: str, result: Result) -> Result:
        """Runs if `before` returned, last hook first, and returns the result to report.

        It runs again after a restart that came before the head's acknowledgement.
        """
