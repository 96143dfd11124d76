"""The health check, and keeping the node out of service after a prolog or epilog that failed."""

from collections.abc import Callable
from contextlib import suppress

import trio

from hpcnode.compute.upkeep import programs
from hpcnode.compute.upkeep.ledger import StayLedger
from hpcnode.model.settings.config import ComputeConfig

_FAILED_HOOK = "failed-hook"
_FIRST_CHECK_SECONDS = 3.0


class Health:
    def __init__(
        self,
        config: ComputeConfig,
        node: str,
        boot_id: str,
        ledger: StayLedger,
        set_fault: Callable[[str], None],
    ) -> None:
        self._config, self._node, self._boot_id = config, node, boot_id
        self._ledger, self._set_fault = ledger, set_fault
        failed_in, _, failure = ledger.read(_FAILED_HOOK).partition("\n")
        self._hook_failure = failure if failed_in == boot_id else ""
        self._hook_failures = 0
        self._check_failure = "Its first health check has not ended." if config.health_check else ""
        self._has_checked, self._is_due = trio.Event(), trio.Event()

    @property
    def fault(self) -> str:
        return self._check_failure or self._hook_failure

    def configure(self, config: ComputeConfig) -> None:
        self._config = config
        self._is_due.set()

    def hook_failed(self, hook: str, job: int, failure: programs.Failure) -> None:
        self._hook_failures += 1
        remedy = "" if self._config.health_check else f"; then `hpcnode node resume {self._node}`"
        what = f"mend the {hook}, which failed for job {job}{remedy}"
        self._set_hook_failure(self._hook_failure or f"{failure.reason} ({what})")

    def resume(self) -> None:
        self._set_hook_failure("")
        self._is_due.set()

    async def wait_for_first_check(self) -> None:
        """Not for long, since the head has to hear of the tasks that run."""
        with trio.move_on_after(_FIRST_CHECK_SECONDS):
            await self._has_checked.wait()
        self._report()

    async def check_forever(self) -> None:
        while True:
            self._is_due = trio.Event()
            if self._config.health_check:
                await self._check()
            else:
                self._check_failure = ""
            self._report()
            self._has_checked.set()
            interval = self._config.health_interval if self._config.health_check else float("inf")
            with trio.move_on_after(interval):
                await self._is_due.wait()

    async def _check(self) -> None:
        config, status, failures = self._config, self._ledger.folder / "health", self._hook_failures
        with suppress(OSError):  # `run_once` then says what is wrong with the folder.
            self._ledger.folder.mkdir(mode=0o700, exist_ok=True)
            programs.forget(status)
        variables = {"HPCNODE_NODE": self._node}
        failure = await programs.run_once(
            status, [config.health_check], variables, config.hook_timeout
        )
        self._check_failure = f"{failure.reason} (the health check failed)" if failure else ""
        # A check that began before a hook failed says nothing about that.
        if not failure and self._hook_failure and failures == self._hook_failures:
            self._set_hook_failure("")

    def _set_hook_failure(self, failure: str) -> None:
        if failure != self._hook_failure:
            self._hook_failure = failure
            with suppress(OSError):
                self._ledger.write(_FAILED_HOOK, f"{self._boot_id}\n{failure}")
            self._report()

    def _report(self) -> None:
        self._set_fault(self.fault)
