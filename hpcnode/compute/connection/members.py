"""Why a task on several nodes really failed.

When one of its nodes or shepherds dies, `mpiexec` exits with an error of its own, often before the
head knows of the loss. So a bad exit is reported only once the other nodes have been heard.
"""

import trio
from msgspec import structs

from hpcnode.compute.connection.uplink import Dialler
from hpcnode.compute.state.effects import Start
from hpcnode.compute.supervisor.hooks import AttemptSetup
from hpcnode.model.errors import HpcnodeError, LoginNeeded, Unreachable
from hpcnode.model.states import Cause
from hpcnode.protocol.connections import rpc
from hpcnode.protocol.connections.dialling import WrongHead
from hpcnode.protocol.connections.link import LINK_ERRORS
from hpcnode.protocol.node import Result
from hpcnode.protocol.steps import ConsultMembers

# Trouble that waiting mends. Another head may hold the address only for a while.
OUTAGES = (Unreachable, WrongHead, LoginNeeded, trio.TooSlowError, *LINK_ERRORS)
_HAS_MEMORY_LIMIT = "memory"  # Then even a good exit may hide a rank that was killed.


class MembersHook:
    name = "members"

    def __init__(self, head: Dialler) -> None:
        self._head = head

    def concerns(self, start: Start) -> bool:
        return len(start.lease.members) > 1 and not start.lease.companion

    async def before(self, setup: AttemptSetup) -> str:
        spec = setup.start.lease.spec
        return _HAS_MEMORY_LIMIT if spec.memory or spec.memory_per_core else ""

    async def after(self, note: str, result: Result) -> Result:
        pause, has_failed = 0.05, result.cause in (Cause.EXIT_CODE, Cause.SIGNAL)
        while has_failed or (result.cause is Cause.SUCCESS and note == _HAS_MEMORY_LIMIT):
            try:
                cause = await self._consult(result.lease)
            except OUTAGES:
                await trio.sleep(pause)
                pause = min(pause * 2, 2.0)
                continue
            except HpcnodeError:
                break
            if cause and (has_failed or cause is Cause.OUT_OF_MEMORY):
                return structs.replace(result, cause=cause, message="")
            break
        return result

    async def _consult(self, lease: int) -> Cause | None:
        link = await self._head.dial()
        try:
            return await rpc.call(link, ConsultMembers(lease), 30)
        finally:
            await link.close()
