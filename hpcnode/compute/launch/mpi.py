"""The files and variables that make `mpiexec` use a task's nodes and cores, with no ssh."""

import ipaddress
import re
from collections import Counter

from hpcnode.compute.state.effects import Start
from hpcnode.launcher.remote_shell import PROGRAM
from hpcnode.launcher.world import messages
from hpcnode.model.execution import inheritance

_DIR = b"\0"  # stands for the shepherd's folder
_HOST_LINES = {b"": "{0}\n", b"1": "{0}:{1}\n", b"2": "{0} slots={1}\n", b"3": "{0} {1}\n"}

# Open MPI 4 reads OMPI_MCA_*, and 5 reads PRTE_MCA_*. Left alone, it would bind the ranks of
# every task on a node to that node's first cores.
_ALWAYS = {
    b"HYDRA_HOST_FILE": _DIR + b"/hosts1",
    b"I_MPI_HYDRA_HOST_FILE": _DIR + b"/hosts1",
    b"I_MPI_HYDRA_RMK": b"user",  # or it starts a rank for every core, whatever the file says
    b"OMPI_MCA_orte_default_hostfile": _DIR + b"/hosts2",
    b"PRTE_MCA_prte_default_hostfile": _DIR + b"/hosts2",
    b"OMPI_MCA_hwloc_base_binding_policy": b"none",
    b"PRTE_MCA_hwloc_default_binding_policy": b"none",
}
_ACROSS_NODES = {
    b"HYDRA_LAUNCHER": b"rsh",
    b"HYDRA_LAUNCHER_EXEC": _DIR + b"/rsh",
    # It would give every rank the first node's GPUs and scratch folder. The remote shell passes
    # on what the task has changed in its environment instead.
    b"HYDRA_ENV": b"none",
    b"HYDRA_RMK": b"user",
    b"I_MPI_HYDRA_BOOTSTRAP": b"rsh",
    b"I_MPI_HYDRA_BOOTSTRAP_EXEC": _DIR + b"/rsh",
    b"I_MPI_HYDRA_BRANCH_COUNT": b"0",  # no tree of launches, as only this node has that program
    # Intel MPI 2021 overlooks I_MPI_HYDRA_ENV, so its ranks start through a "tool" that does
    # nothing here, and that `remote_command` completes for each other node.
    b"I_MPI_HYDRA_ENV": b"none",
    b"I_MPI_GTOOL": b"/usr/bin/env --:all",
    b"OMPI_MCA_plm": b"rsh",
    # Open MPI's daemons on the other nodes die unless the agent's first word exists there too.
    b"OMPI_MCA_plm_rsh_agent": b"/bin/sh " + _DIR + b"/rsh",
    b"OMPI_MCA_plm_rsh_no_tree_spawn": b"1",
    b"OMPI_MCA_orte_keep_fqdn_hostnames": b"1",
    b"PRTE_MCA_plm": b"ssh",
    b"PRTE_MCA_plm_ssh_agent": b"/bin/sh " + _DIR + b"/rsh",
    b"PRTE_MCA_plm_ssh_no_tree_spawn": b"1",
    b"PRTE_MCA_prte_keep_fqdn_hostnames": b"1",
    # It would bind ranks everywhere to the processors that the task has on the first node.
    b"PRTE_MCA_prte_hetero_nodes": b"1",
}
# Two nodes on one machine would choose the same names for their shared memory.
_ON_ONE_MACHINE = {b"OMPI_MCA_btl": b"^vader,sm"}
_ON_LOOPBACK = {b"OMPI_MCA_oob_tcp_if_include": b"lo", b"OMPI_MCA_btl_tcp_if_include": b"lo"}
_AS_ROOT = {b"OMPI_ALLOW_RUN_AS_ROOT": b"1", b"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": b"1"}
_TOPOLOGY = (b"HWLOC_SYNTHETIC", b"HWLOC_THISSYSTEM")
# Intel MPI binds ranks unasked, to the same processors in every task that may use them all.
_UNBOUND = {b"I_MPI_PIN": b"off"}

_IDLE_TOOL = b"--gtool-tool 2 /usr/bin/env -- "
_OF_EACH_NODE = (
    *b"HPCNODE_NODE HPCNODE_SCRATCH CCP_COREIDS CCP_AFFINITY HOSTNAME HOST".split(),
    *b"CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES".split(),
    *map(str.encode, inheritance.FOLDERS),
    *_TOPOLOGY,
)
# Makes "$@" the arguments with which `env` gives those variables this node's values.
_OWN_VALUES = b"".join(
    b'[ "${%s+set}" ] && set -- "$@" "%s=$%s" || set -- -u %s "$@"\n' % ((name,) * 4)
    for name in _OF_EACH_NODE
)

# A job that is submitted from inside a task must not inherit these.
VARIABLES = frozenset(
    (*_ALWAYS, *_ACROSS_NODES, *_ON_ONE_MACHINE, *_ON_LOOPBACK, *_TOPOLOGY, *_UNBOUND)
) | {name.encode() for name in messages.VARIABLES}


class MpiSetup:
    """A variable that the user has set, or has asked to be unset, is left so."""

    def __init__(self, start: Start, node: str, users: dict[bytes, bytes]) -> None:
        members, rank_cores = start.lease.members, start.lease.spec.cores_per_rank or 1
        self._taken = {*users, *(name.encode() for name in start.lease.spec.unset_env or ())}
        wanted = _ALWAYS | _AS_ROOT if start.job.account == "root" else _ALWAYS.copy()
        hosts = [("localhost", max(start.grant.share.cores, 1))]
        self.files: dict[bytes, bytes] = {}
        if len(members) > 1:
            self.files[b"rsh"] = PROGRAM
            wanted |= _ACROSS_NODES
            addresses = Counter(member.address for member in members)
            # `mpiexec` runs on the spot whatever is meant for an address of its own machine.
            hosts = [
                (
                    m.address if addresses[m.address] == 1 and _is_routable(m.address) else m.node,
                    m.cores,
                )
                for m in members
            ]
            if hosts[0][0] == members[0].node and len(addresses) == 1:
                hosts[0] = ("localhost", members[0].cores)
            if len(addresses) < len(members):
                wanted |= _ON_ONE_MACHINE
            if all(map(is_loopback, addresses)):
                wanted |= _ON_LOOPBACK
        nodes = [member.node for member in members] or [node]
        self.hosts = {host: name for (host, _), name in zip(hosts, nodes, strict=True)}
        form = users.get(b"CCP_MPI_HOSTFILE_FORMAT", b"")
        form = form if form in _HOST_LINES else b""
        wanted[b"CCP_MPI_HOSTFILE"] = _DIR + b"/hosts" + form
        for key in {b"1", b"2", form}:
            lines = (_HOST_LINES[key].format(h, max(n // rank_cores, 1)) for h, n in hosts)
            self.files[b"hosts" + key] = "".join(lines).encode()
        self._variables = {name: v for name, v in wanted.items() if name not in self._taken}

    def variables(self, shepherd_dir: bytes) -> dict[bytes, bytes]:
        return {name: value.replace(_DIR, shepherd_dir) for name, value in self._variables.items()}

    def no_binding(self) -> dict[bytes, bytes]:
        """For a task that has part of a node, and is not pinned."""
        return {} if any(name.startswith(b"I_MPI_PIN") for name in self._taken) else _UNBOUND

    def binding(self, cpus: tuple[int, ...]) -> dict[bytes, bytes]:
        """For a pinned task. Both launchers bind through hwloc, which overlooks affinity, so it
        is shown a machine that has only these processors."""
        if self._taken.intersection((*_TOPOLOGY, b"HWLOC_XMLFILE")):
            return {}
        distinct = sorted(set(cpus))
        indexes = b",".join(b"%d" % cpu for cpu in distinct)
        machine = b"pack:1 core:%d pu:1(indexes=%s)" % (len(distinct), indexes)
        return dict(zip(_TOPOLOGY, (machine, b"1"), strict=True))


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _is_routable(address: str) -> bool:
    """And fit for a host file, where a colon means something else."""
    return bool(re.fullmatch(r"[\w.-]+", address)) and not is_loopback(address)


def remote_command(command: bytes, address: str) -> bytes:
    """A launcher's command for another node, made fit to run there. `address` is this node's."""
    if _IDLE_TOOL in command:
        tool = b'--gtool-tool $(($# + 1)) /usr/bin/env "$@" '
        command = _OWN_VALUES + command.replace(_IDLE_TOOL, tool, 1)
    if not _is_routable(address):
        return command
    # MPICH and Intel MPI have their helpers call back by a host name that others may not know.
    pattern = (
        rb"(hydra_pmi_proxy\S* +--control-port +|hydra_bstrap_proxy +--upstream-host +)[^\s:]+"
    )
    return re.sub(pattern, lambda found: found[1] + address.encode(), command, count=1)
