"""The node's side of upkeep: it takes the head's word on jobs, resuming and rebooting."""

import logging
from contextlib import suppress

import trio

from hpcnode.compute.connection.uplink import Uplink
from hpcnode.compute.supervisor.hooks import Hook
from hpcnode.compute.upkeep import programs
from hpcnode.compute.upkeep.health import Health
from hpcnode.compute.upkeep.job_hooks import JobHooks
from hpcnode.compute.upkeep.ledger import StayLedger
from hpcnode.model.settings.config import ComputeConfig
from hpcnode.protocol import node as wire

log = logging.getLogger(__name__)


class Upkeep:
    def __init__(
        self,
        config: ComputeConfig,
        nursery: trio.Nursery,
        uplink: Uplink,
        hooks: list[Hook],
        ledger: StayLedger,
        node: str,
        boot_id: str,
    ) -> None:
        """Make it after the spool's recovery, so that no epilog overtakes an adopted attempt."""
        self._config, self._nursery, self._uplink = config, nursery, uplink
        self._hooks, self._ledger, self._node = hooks, ledger, node
        self._last_order: wire.Reboot | None = None
        self.health = Health(config, node, boot_id, ledger, uplink.set_hook_fault)
        self.job_hooks = JobHooks(config, nursery, uplink, ledger, self.health, boot_id)
        self.job_hooks.recover()
        self._join_hooks()
        uplink.on_upkeep = self._receive
        nursery.start_soon(self.health.check_forever)

    @property
    def follows_jobs(self) -> bool:
        """Once true it stays so, or the stays that have begun would never end."""
        return self.job_hooks in self._hooks

    def configure(self, config: ComputeConfig) -> None:
        self._config = self.job_hooks.config = config
        self.health.configure(config)
        self._join_hooks()

    async def end_all_stays(self) -> None:
        """For a node that was removed, and so will not hear that its jobs have left."""
        self.job_hooks.leave_all()
        with trio.move_on_after(2 * self._config.hook_timeout):
            await self.job_hooks.wait_for_epilogs()

    def _join_hooks(self) -> None:
        config = self._config
        is_wanted = config.prolog or config.epilog or config.ssh_gate or self.job_hooks.has_stays
        if is_wanted and not self.follows_jobs:
            self._hooks.insert(0, self.job_hooks)  # The others may need what the prolog sets up.

    def _receive(self, message: wire.UpkeepMessage) -> None:
        if isinstance(message, wire.Occupants):
            self.job_hooks.receive(message)
        elif isinstance(message, wire.Resumed):
            self.health.resume()
        elif message != self._last_order:
            self._last_order = message
            self._nursery.start_soon(self._reboot)

    async def _reboot(self) -> None:
        await self.job_hooks.wait_for_epilogs()
        config, status = self._config, self._ledger.folder / "reboot"
        failure: programs.Failure | None = programs.Failure("it is no longer set")
        if config.reboot_command:
            log.info("Rebooting, as the head asks.")
            with suppress(OSError):  # `run_once` then says what is wrong with the folder.
                self._ledger.folder.mkdir(mode=0o700, exist_ok=True)
                programs.forget(status)
            failure = await programs.run_once(
                status, config.reboot_command, {"HPCNODE_NODE": self._node}, config.hook_timeout
            )
        if failure and not failure.was_interrupted:
            self._uplink.send(wire.RebootFailed(failure.reason))
