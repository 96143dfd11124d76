"""The compute role, put together."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import trio
from msgspec import structs

from hpcnode.compute.accounts.guests import AccountLedger, Guests
from hpcnode.compute.connection.gateway import serve_gateway
from hpcnode.compute.connection.members import MembersHook
from hpcnode.compute.connection.membership import Membership
from hpcnode.compute.connection.uplink import Removed, Uplink
from hpcnode.compute.files.batch_log import BatchLogHook
from hpcnode.compute.files.images import ImageFolders
from hpcnode.compute.files.staging import Staging
from hpcnode.compute.hardware import machine
from hpcnode.compute.job_meter import JobMeter
from hpcnode.compute.launch.containers import ContainerSupport
from hpcnode.compute.launch.preparing import NodeContext
from hpcnode.compute.state.core import NodeCore
from hpcnode.compute.steps import StepRelay
from hpcnode.compute.supervisor.gpu_fence import GpuFence
from hpcnode.compute.supervisor.gpu_watch import GpuWatch
from hpcnode.compute.supervisor.recovery import recover
from hpcnode.compute.supervisor.spool import Spool
from hpcnode.compute.supervisor.supervisor import Supervisor
from hpcnode.compute.upkeep.ledger import StayLedger
from hpcnode.compute.upkeep.service import Upkeep
from hpcnode.launcher.protocol import REMOTE_SHELL
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.resources import Load, NodeFacts
from hpcnode.model.settings.config import ComputeConfig
from hpcnode.model.settings.places import check_machine_name, default_state_dir, parse_address
from hpcnode.model.settings.reloading import refusal_fault, restart_fault
from hpcnode.protocol.admin.accounts import CleanIdleAccounts
from hpcnode.protocol.admin.authority import CatchUp
from hpcnode.protocol.gpus import MeasureJob
from hpcnode.protocol.node import FindUnknownUsers, Peek
from hpcnode.protocol.steps import IsHealthy, StartStep
from hpcnode.security.files import claim_folder
from hpcnode.security.tokens import parse_token

log = logging.getLogger(__name__)

Reloads = trio.abc.ReceiveChannel[ComputeConfig | HpcnodeError]

_NEED_A_RESTART = ("name", "state_dir", "cores", "gpus", "gpu")


async def serve_compute(
    config: ComputeConfig,
    token: str | None,
    reloads: Reloads,
    *,
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Run until cancelled, which leaves tasks running. It has started once it has joined."""
    parsed = parse_token(token, "node") if token else None
    if config.head:
        parse_address(config.head)
    state_dir = Path(config.state_dir or default_state_dir("compute")).absolute()
    lock = claim_folder(state_dir)
    try:
        membership = Membership(state_dir, config.name, parsed, config.head)
        check_machine_name(membership.name)
        await membership.follow_token()
        spool = Spool(state_dir, machine.boot_id())
        try:
            refusal = await _ComputeRole(config, membership, spool).serve(reloads, task_status)
        finally:
            os.close(spool.descriptor)
    finally:
        os.close(lock)
    if refusal:
        raise refusal


class _ComputeRole:
    def __init__(self, config: ComputeConfig, membership: Membership, spool: Spool) -> None:
        self._config, self._membership, self._spool = config, membership, spool
        self._machine = machine.Hardware(config, spool.folder.parent)
        self._faults = {"gpus": self._machine.gpus.fault}
        if self._machine.gpus.fault:
            log.error("%s", self._machine.gpus.fault)
        self._gpu_fence = ""
        self._ledger = AccountLedger(spool.folder.parent, config.virtual_accounts)

    async def serve(
        self, reloads: Reloads, task_status: trio.TaskStatus[None]
    ) -> HpcnodeError | None:
        """Returns a refusal, so that the caller does not get it inside an exception group."""
        refusal = None
        # Shielded, since stopping idle shepherds needs the tasks that listen to them.
        with trio.CancelScope() as outer:
            async with trio.open_nursery() as nursery:
                inner: trio.Nursery = await nursery.start(_shielded_nursery)
                try:
                    self._assemble(inner)
                    try:
                        await self._join_and_run(nursery, reloads, task_status)
                    except HpcnodeError as error:
                        refusal = error
                    finally:
                        with trio.CancelScope(shield=True):
                            await self._leave(was_removed=isinstance(refusal, Removed))
                            await self._staging.close()
                        if not self._config.scratch_dir:
                            with suppress(OSError):
                                os.rmdir(self._scratch())
                finally:
                    inner.cancel_scope.cancel()
                    outer.cancel()
        return refusal

    async def _leave(self, *, was_removed: bool) -> None:
        if was_removed:
            await self._supervisor.close(end_tasks=True, force=True)
            await self._upkeep.end_all_stays()
        else:
            # Tasks left running would lose their mounts, and seem to fail by themselves.
            await self._supervisor.close(end_tasks=await machine.is_shutting_down(), force=False)

    def _assemble(self, nursery: trio.Nursery) -> None:
        spool, hardware, membership = self._spool, self._machine, self._membership
        core = NodeCore(hardware.cores, [card.id for card in hardware.gpus.cards], hardware.domains)
        gateway = f"@hpcnode-{spool.id}"
        scratch = self._scratch()
        containers = ContainerSupport(f"{scratch}/images-{spool.id}")
        context = NodeContext(
            membership.name, hardware, gateway, self._config.checkpoint_dir, scratch, containers
        )
        supervisor = self._supervisor = Supervisor(nursery, core, spool, context, scratch)
        uplink = self._uplink = supervisor.results.listener = Uplink(
            core, supervisor, membership, self._facts, spool.boot_id, spool.id, self._load
        )
        uplink.handle(CatchUp, membership.catch_up)
        uplink.handle(Peek, supervisor.peek)
        guests = Guests(nursery, supervisor, self._ledger, self._set_fault)
        uplink.handle(FindUnknownUsers, guests.find_unknown_users)
        uplink.handle(CleanIdleAccounts, guests.clean_idle_accounts)
        self._staging = Staging(core, supervisor, membership, spool.id)
        # It is first so that it runs last, when the other hooks have settled the cause.
        supervisor.hooks.append(BatchLogHook(supervisor.context.node))
        images = ImageFolders(membership.name, containers)
        supervisor.hooks += [guests, self._staging, images]
        self._find_container_runtime()
        steps = StepRelay(nursery, core, supervisor, membership, lambda: self._facts().address)
        uplink.handle(StartStep, steps.start)
        uplink.handle(IsHealthy, supervisor.is_healthy)
        supervisor.hooks.append(MembersHook(membership))
        supervisor.handlers[REMOTE_SHELL] = steps.on_remote_shell
        self._add_gpus(core, supervisor)
        uplink.handle(MeasureJob, JobMeter(core, supervisor, self._gpus).measure)
        recover(spool, core, supervisor)
        self._gpus.note(hardware.gpus.read())
        supervisor.shepherds.start_launcher()
        ledger, name = StayLedger(spool.folder.parent), membership.name
        self._upkeep = Upkeep(
            self._config, nursery, uplink, supervisor.hooks, ledger, name, spool.boot_id
        )
        nursery.start_soon(self._staging.prune_forever)
        nursery.start_soon(images.prune_forever)

    def _find_container_runtime(self) -> None:
        containers = self._supervisor.context.containers
        self._set_fault("containers", containers.find_runtime(self._config.containers.runtime))

    def _add_gpus(self, core: NodeCore, supervisor: Supervisor) -> None:
        inventory = self._machine.gpus
        self._gpus = GpuWatch(inventory, core, supervisor)
        supervisor.hooks.append(self._gpus)  # An adopted attempt may name it.
        if inventory.cards:
            fence = GpuFence(inventory, supervisor.shepherds.cgroups.root)
            self._gpu_fence = fence.describe()
            supervisor.fence = None if fence.why_off else fence.admit

    def _load(self) -> Load:
        return self._machine.load(self._gpus.cards)

    def _scratch(self) -> str:
        return os.path.abspath(self._config.scratch_dir or f"/var/tmp/hpcnode-{self._spool.id}")

    def _facts(self) -> NodeFacts:
        cgroups = self._supervisor.shepherds.cgroups
        facts = self._machine.facts(
            self._config, self._membership.local_address, cgroups.describe()
        )
        faults = tuple(filter(None, self._faults.values()))
        return structs.replace(
            facts,
            has_cgroups=bool(cgroups.root),
            faults=faults,
            follows_jobs=self._upkeep.follows_jobs,
            can_reboot=bool(self._config.reboot_command),
            gpu_fence=self._gpu_fence,
            container_runtime=self._supervisor.context.containers.runtime,
        )

    async def _join_and_run(
        self,
        nursery: trio.Nursery,
        reloads: Reloads,
        task_status: trio.TaskStatus[None],
    ) -> None:
        membership, uplink = self._membership, self._uplink
        if not membership.has_joined:
            await membership.join(self._facts)
        nursery.start_soon(
            serve_gateway, self._supervisor.context.gateway, membership, self._set_fault
        )
        nursery.start_soon(self._keep_renewed)
        nursery.start_soon(membership.follow_take_overs)
        if self._machine.gpus.cards:
            nursery.start_soon(self._gpus.run, uplink.send_heartbeat)
        nursery.start_soon(self._apply_reloads, reloads)
        task_status.started()
        await self._upkeep.health.wait_for_first_check()
        try:
            await uplink.run()
        except Removed:
            if uplink.has_connected.is_set() or not membership.has_fresh_token:
                raise
            await membership.join(self._facts)
            await uplink.run()

    async def _keep_renewed(self) -> None:
        await self._uplink.has_connected.wait()
        await self._membership.keep_renewed()

    async def _apply_reloads(self, reloads: Reloads) -> None:
        at_start = self._config
        async for loaded in reloads:
            try:
                if isinstance(loaded, HpcnodeError):
                    raise loaded
                self._ledger.set_pool(loaded.virtual_accounts)
            except HpcnodeError as error:
                self._set_fault("configuration", refusal_fault(error))
                continue
            before, self._config = (self._facts(), self._config.head), loaded
            self._membership.head = loaded.head
            self._upkeep.configure(loaded)
            self._supervisor.scratch = self._scratch()
            self._supervisor.context.checkpoint_dir = loaded.checkpoint_dir
            self._find_container_runtime()
            self._set_fault("configuration", restart_fault(at_start, loaded, _NEED_A_RESTART))
            if (self._facts(), loaded.head) != before:
                self._uplink.reconnect()

    def _set_fault(self, source: str, fault: str) -> None:
        """Log it, and have `cluscfg view` show it until `source` gives an empty one."""
        if fault != self._faults.get(source, ""):
            self._faults[source] = fault
            if fault:
                log.error("%s", fault)
            self._uplink.reconnect()


async def _shielded_nursery(task_status: trio.TaskStatus[trio.Nursery]) -> None:
    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.shield = True
        task_status.started(nursery)
        await trio.sleep_forever()
