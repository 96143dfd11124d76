"""From a lease to what a shepherd needs: one template, and a request for each instance."""

import os
import signal
import sys
from dataclasses import dataclass
from functools import lru_cache

from hpcnode.compute.hardware.machine import Hardware
from hpcnode.compute.launch import copies, mpi
from hpcnode.compute.launch.commands import INDEX, CommandCompiler, fixed
from hpcnode.compute.launch.containers import ContainerSupport, PreparedContainer
from hpcnode.compute.state.effects import Start
from hpcnode.launcher.files import result_file
from hpcnode.launcher.protocol import LaunchRequest, LaunchTemplate, boot_clock
from hpcnode.model.execution import inheritance
from hpcnode.model.experiments.parameters import variables_for
from hpcnode.model.specs import Origin
from hpcnode.model.text import native_bytes
from hpcnode.protocol.node import Settings
from hpcnode.protocol.steps import ATTACHED

_OF_THE_TASK = (b"HPCNODE_TASK_ID", b"CCP_TASKID", b"CCP_TASKSYSTEMID", b"CCP_TASKCONTEXT")
_VARYING = frozenset(_OF_THE_TASK).union(
    b"HPCNODE_INDEX HPCNODE_ITEM HPCNODE_ATTEMPT HPCNODE_SCRATCH CCP_TASKINSTANCEID "
    b"CCP_RETRY_COUNT CCP_COREIDS CCP_AFFINITY HPCNODE_RESULT".split()
)
_PATH_VARIABLES = (b"CCP_STDIN", b"CCP_STDOUT", b"CCP_STDERR")
_CCS_NO_LIMIT = 2**31 - 1
_LONGEST_VARIABLE = 100_000


@dataclass
class NodeContext:
    """What every task on this node is told about it."""

    node: str
    machine: Hardware
    gateway: str
    checkpoint_dir: str
    scratch_dir: str
    containers: ContainerSupport


@lru_cache(maxsize=16)
def _inherited(entries: tuple[str, ...], host: str, node: str) -> dict[bytes, bytes]:
    origin = Origin(env=entries, host=host)
    env = inheritance.variables(origin)
    env |= dict.fromkeys(inheritance.host_variables(env, inheritance.submit_hosts(origin)), node)
    native = _native(env)
    if any(entry.startswith("HPCNODE_JOB_ID=") for entry in entries):  # submitted from a task
        for name in mpi.VARIABLES:
            native.pop(name, None)
    return native


def _native(table: dict[str, str]) -> dict[bytes, bytes]:
    return {native_bytes(name): native_bytes(value) for name, value in table.items()}


class TaskSetup:
    """The environment and limits of a task. Tasks that differ only in their commands share one."""

    def __init__(self, start: Start, settings: Settings, context: NodeContext) -> None:
        self.settings, self.context = settings, context
        self._start, self._lease = start, start.lease
        spec = self._terms = start.lease.spec.without_command
        members = [(m.node, m.cores) for m in start.lease.members]
        self._nodes = members or [(context.node, start.grant.share.cores)]
        self.env = self._users_variables(start)
        self._mpi = mpi.MpiSetup(start, context.node, self.env)
        self.env.update(ours := self._our_variables(start))
        self.our_names = {*ours, *_OF_THE_TASK}
        self._origin = start.origin
        self._starter = copies.starter_command(start) if spec.starts_copies else None
        explicit = {*start.job.env, *(spec.env or ()), *start.job.secrets}
        folders = (name.encode() for name in inheritance.FOLDERS if name not in explicit)
        self._folders = tuple(name for name in folders if name in self.env)
        # A node task has no cores of its own, and counts as having one.
        self.memory = spec.memory or (spec.memory_per_core or 0) * max(start.grant.share.cores, 1)
        self._placements: dict[tuple[int, ...], tuple[tuple[int, ...], dict[bytes, bytes]]] = {}

    @property
    def names(self) -> list[bytes]:
        """Of the variables that all the instances of one task share."""
        return [*self.env, *_OF_THE_TASK]

    def suits(self, start: Start, settings: Settings) -> bool:
        own, lease = self._start, start.lease
        return (
            settings is self.settings
            and (start.job, lease.origin, start.pinned) == (own.job, own.lease.origin, own.pinned)
            and start.grant.share == own.grant.share
            and not (lease.members or own.lease.members or self._starter)
            and lease.spec.without_command == self._terms
        )

    def _users_variables(self, start: Start) -> dict[bytes, bytes]:
        spec, job, origin = self._lease.spec, start.job, start.origin
        env = (
            {} if spec.clean_env else _inherited(origin.env, origin.host, self.context.node).copy()
        )
        if job.account != job.owner:
            for name in inheritance.OF_THE_ACCOUNT:
                env.pop(name.encode(), None)
        env[b"CCP_HOME"] = os.fsencode(os.path.join(sys.prefix, ""))
        env[b"CCP_DATA"] = os.fsencode(os.path.join(self.context.scratch_dir, ""))
        env.update(_native(job.env))
        env.update(_native(spec.env or {}))
        threads = spec.cores_per_rank if (spec.cores_per_rank or 1) > 1 else start.grant.share.cores
        if spec.launch == "per-rank":
            threads = spec.cores_per_rank or 1
        if threads:
            env.setdefault(b"OMP_NUM_THREADS", b"%d" % threads)
        if start.grant.gpus and self.context.machine.gpus.vendor == "nvidia":
            env.setdefault(b"CUDA_DEVICE_ORDER", b"PCI_BUS_ID")
        if spec.starts_copies:
            env.update(copies.variables(start, self.context.node))
        for unwanted in spec.unset_env or ():
            env.pop(native_bytes(unwanted), None)
        env.update(_native(job.secrets))
        return env

    def _our_variables(self, start: Start) -> dict[bytes, bytes]:
        lease, job, context = self._lease, start.job, self.context
        cores = str(sum(count for _, count in self._nodes))
        ccs_nodes = " ".join([str(len(self._nodes)), *(f"{n} {c}" for n, c in self._nodes)])
        if len(ccs_nodes) > _LONGEST_VARIABLE:
            ccs_nodes = "Overflow"
        ours = {
            "HPCNODE_JOB_ID": str(job.id),
            "HPCNODE_NODE": context.node,
            "HPCNODE_NODES": ",".join(f"{name}:{count}" for name, count in self._nodes),
            "HPCNODE_CORES": cores,
            "HPCNODE_SCHEDULER": context.gateway,
            "CCP_SCHEDULER": context.gateway,
            "CCP_CLUSTER_NAME": self.settings.cluster_name,
            "CCP_JOBID": str(job.id),
            "CCP_JOBNAME": job.name,
            "CCP_JOBTYPE": "Batch",
            "CCP_JOBTEMPLATE": job.template,
            "CCP_NODES": ccs_nodes,
            "CCP_NODES_CORES": ccs_nodes,
            "CCP_NUMCPUS": cores,
            "CCP_RUNTIME": str(round(lease.spec.runtime or job.runtime or _CCS_NO_LIMIT)),
            "CCP_RERUNNABLE": str(lease.spec.rerunnable is not False),
            "CCP_EXCLUSIVE": str(bool(lease.spec.exclusive)),
            "CCP_ENVLIST": ",".join({**job.env, **(lease.spec.env or {})})[:_LONGEST_VARIABLE],
            "CCP_MPI_WORKDIR": lease.spec.workdir or start.origin.cwd,
            **context.machine.gpus.variables(()),
        }
        if lease.spec.gpu_share:
            ours["HPCNODE_GPU_MEMORY"] = str(lease.spec.gpu_share)
        if lease.spec.required_nodes:
            ours["CCP_REQUIREDNODES"] = ",".join(lease.spec.required_nodes)
        return _native(ours)

    def template(self, shepherd_dir: bytes) -> LaunchTemplate:
        lease, spec = self._lease, self._lease.spec
        warning = spec.warn_signal or ("USR1" if spec.checkpointable else "")
        script = None if spec.script is None else native_bytes(spec.script)
        return LaunchTemplate(
            env=self.env | self._mpi.variables(shepherd_dir),
            unset=tuple(map(native_bytes, spec.unset_env or ())),
            umask=self._origin.umask,
            limits=self._origin.limits,
            folders=self._folders,
            append=bool(spec.append),
            script=script,
            files=self._mpi.files,
            valid_exit_codes=tuple(spec.valid_exit_codes or (0,)),
            runtime=spec.runtime or 0.0,
            memory=self.memory,
            grace_period=self.settings.grace_period,
            output_limit=self.settings.output_limit,
            warn_signal=signal_number(warning),
            warn_before=spec.warn_before,
            warn_target=spec.warn_target or "all",
            is_companion=lease.companion,
            hosts=self._mpi.hosts,
            starter=self._starter,
            is_attached=ATTACHED in (spec.extended or ()) and not lease.companion,
        )

    def placement(self, start: Start) -> tuple[tuple[int, ...], dict[bytes, bytes]]:
        """The processors of this instance, and the variables that name them."""
        return self._placements.get(start.grant.cores) or self._place(start)

    def _place(self, start: Start) -> tuple[tuple[int, ...], dict[bytes, bytes]]:
        machine, cores = self.context.machine, start.grant.cores
        own = tuple(machine.cpus[core] for core in cores)
        cpus = own if start.pinned else machine.allowed_cpus
        variables = {
            b"CCP_COREIDS": b" ".join(b"%d" % core for core in sorted(cores)),
            b"CCP_AFFINITY": b"%x" % sum(1 << cpu for cpu in set(cpus)),
        }
        if start.pinned:
            variables |= self._mpi.binding(cpus)
        elif len(cores) < len(machine.cpus):
            variables |= self._mpi.no_binding()
        self._placements[cores] = cpus, variables
        return cpus, variables


class PreparedLease:
    """A lease, worked out as far as it can be without knowing the instance."""

    def __init__(self, start: Start, setup: TaskSetup) -> None:
        self.lease, self.setup, self._context = start.lease, setup, setup.context
        lease, spec = start.lease, start.lease.spec
        task, context = b"%d" % lease.task_id, b"%d.%d" % (start.job.id, lease.id)
        self._ids = dict(zip(_OF_THE_TASK, (task, task, b"%d" % lease.id, context), strict=True))
        variables = variables_for(start.item) if isinstance(start.item, dict) else {}
        self._parameters = {name: variable.encode() for name, variable in variables.items()}
        varying = _VARYING.union(self._parameters.values()) if variables else _VARYING
        compiler = CommandCompiler(spec, start.index is not None, setup.env, varying, variables)
        self._argv = compiler.argv()
        self._container = (
            PreparedContainer(start, compiler, self._context.containers, set(setup.our_names))
            if spec.container
            else None
        )
        submitted_in = fixed(native_bytes(start.origin.cwd or "/"))
        self._workdir = os.path.join(submitted_in, compiler.path(spec.workdir or None)).rstrip(b"/")
        self._streams = [compiler.path(path) for path in (spec.stdin, spec.stdout, spec.stderr)]

    def request(self, start: Start, scratch: bytes, workdir: bytes = b"") -> LaunchRequest:
        """`workdir` takes the place of the task's own."""
        grant, spec = start.grant, self.lease.spec
        position = grant.position
        earlier = self.lease.earlier_attempts.get(position, 0)
        index = b"" if start.index is None else b"%d" % start.index
        cpus, placement = self.setup.placement(start)
        env = {
            b"HPCNODE_INDEX": index,
            b"HPCNODE_ITEM": native_bytes(start.item) if isinstance(start.item, str) else index,
            b"HPCNODE_ATTEMPT": b"%d" % (earlier + 1),
            b"HPCNODE_SCRATCH": scratch,
            b"HPCNODE_RESULT": scratch + result_file.NAME,
            b"CCP_TASKINSTANCEID": b"%d" % (position + 1) if index else b"0",
            b"CCP_RETRY_COUNT": b"%d" % earlier,
            **self._ids,
            **placement,
        }
        if isinstance(start.item, dict):
            for parameter, value in start.item.items():
                env[self._parameters[parameter]] = native_bytes(value)
        values = {**env, INDEX: position + 1 if start.index is None else start.index}
        if workdir:
            env[b"HPCNODE_SHEPHERD"] = scratch  # the trace, where a hook moves the scratch folder
        workdir = env[b"PWD"] = env[b"CCP_WORKDIR"] = workdir or self._workdir % values or b"/"
        streams = [form and form % values for form in self._streams]
        if any(streams):
            env.update(pair for pair in zip(_PATH_VARIABLES, streams, strict=True) if pair[1])
        if grant.gpus:
            env.update(_native(self._context.machine.gpus.variables(grant.gpus)))
        if spec.runtime or grant.job_deadline is not None:
            left = [spec.runtime] if spec.runtime else []
            if grant.job_deadline is not None:
                left.append(grant.job_deadline - boot_clock())
            env[b"HPCNODE_SECONDS_LEFT"] = b"%d" % max(min(left), 0)
        checkpoints = b""
        if spec.checkpointable:
            base = os.fsencode(self._context.checkpoint_dir or ".hpcnode-checkpoints")
            name = b"%d.%d%s" % (start.job.id, self.lease.task_id, index and b"." + index)
            checkpoints = env[b"HPCNODE_CHECKPOINT_DIR"] = os.path.join(workdir, base, name)
        argv = [form % values for form in self._argv]
        stdin, stdout, stderr = streams
        container = (
            self._container.request(start, values | env, workdir) if self._container else None
        )
        return LaunchRequest(
            grant.lease,
            position,
            argv,
            env,
            scratch,
            workdir,
            stdin,
            stdout,
            stderr,
            checkpoints,
            cpus,
            grant.job_deadline,
            start.pinned,
            container,
        )


def signal_number(name: str) -> int:
    """0 for a name that this machine does not know."""
    return int(getattr(signal, f"SIG{name.removeprefix('SIG')}", 0)) if name.isalnum() else 0
