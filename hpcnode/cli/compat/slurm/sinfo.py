"""Usage: sinfo [OPTION...]

Each node group is a partition, as is each template partition-NAME. The default has every node."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts, natural_key
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.reports import reservations
from hpcnode.cli.compat.slurm.site_names import SiteNames
from hpcnode.cli.compat.slurm.tables import Field, FormatTable
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.model.errors import BadInput, suggest
from hpcnode.model.states import NodeState, PauseCause
from hpcnode.model.text import quoted
from hpcnode.model.views import NodeView
from hpcnode.protocol.requests import ListNodes

OPTIONS = Options(
    """p,partition= n,nodes= t,states= N,Node s,summarize a,all e,exact M,clusters=
    h,noheader o,format= O,Format= S,sort= T,reservation R,list-reasons l,long r,responding
    d,dead hide local noconvert""",
    lists="states",
)

_SHORT = {
    "allocated": "alloc",
    "mixed": "mix",
    "drained": "drain",
    "draining": "drng",
    "reserved": "resv",
}
# What each word of --states selects. No node is ever in the states that select nothing.
_SELECTED = {
    **dict.fromkeys(("alloc", "allocated"), ("allocated", "mixed", "draining")),
    **dict.fromkeys(("mix", "mixed"), ("mixed",)),
    **dict.fromkeys(("drng", "draining"), ("draining",)),
    **dict.fromkeys(("down", "no_respond"), ("down",)),
    "drain": ("drained", "draining"),
    "drained": ("drained",),
    "idle": ("idle", "reserved", "maint"),
    **dict.fromkeys(("resv", "reserved"), ("reserved",)),
    "maint": ("maint",),
    "all": ("allocated", "mixed", "draining", "drained", "down", "idle", "reserved", "maint"),
    **dict.fromkeys(("comp", "completing", "fail", "future", "futr", "cloud"), ()),
    **dict.fromkeys(("npc", "perfctrs", "planned", "unk", "unknown"), ()),
    **dict.fromkeys(("power_down", "powered_down", "powering_down", "powering_up", "reboot"), ()),
}
_VARIABLES = "SINFO_FORMAT:format SINFO_SORT:sort SINFO_PARTITION:partition SLURM_CLUSTERS:clusters"
_OF_SEVERAL = tuple("DNCAF")  # fields that sum nodes up; the others tell them apart


class PartitionRow(NamedTuple):
    partition: str
    nodes: list[NodeView]
    state: str = "n/a"  # of the first
    time_limit: float | None = None


def partitions(head: HeadConnection) -> dict[str, PartitionRow]:
    site, found = SiteNames.of(head), {values.ALL_NODES: list[NodeView]()}
    nodes = [node for node in head.call(ListNodes()) if node.state is not NodeState.PENDING]
    for node in nodes:
        for group in node.groups:
            found.setdefault(group, []).append(node)
    found |= {name: site.nodes_of(name, nodes) for name in site.partitions}
    return {
        name: PartitionRow(name, some, time_limit=site.time_limit(name))
        for name, some in found.items()
    }


def node_list(nodes: list[NodeView]) -> str:
    return format_hosts(sorted((node.name for node in nodes), key=natural_key))


def state_of(node: NodeView, reserved: dict[str, str]) -> str:
    if node.pause_cause is PauseCause.SLEEP:
        return "idle"
    if node.state is NodeState.PAUSED:
        return "draining" if node.cores_used else "drained"
    if node.state is not NodeState.READY:
        return "down"
    if not node.cores_used:
        return reserved.get(node.name, "idle")
    return "allocated" if node.cores_used >= node.cores else "mixed"


def features(node: NodeView) -> str:
    return ",".join(group for group in node.groups if group != values.ALL_NODES) or "(null)"


def gres(node: NodeView) -> str:
    return f"gpu:{node.gpus}" if node.gpus else "(null)"


def gres_used(node: NodeView) -> str:
    return f"gpu:{node.gpus_used}" if node.gpus else "(null)"


def free_memory(node: NodeView) -> object:
    is_known = node.state is not NodeState.UNREACHABLE
    return max(node.memory_bytes - node.memory_busy_bytes, 0) >> 20 if is_known else "N/A"


def _socket_cores(node: NodeView) -> int:
    return node.cores // max(node.sockets, 1)


def _tally(group: PartitionRow, *, cores: bool, figures: int = 4) -> str:
    """Allocated, idle, other and total."""
    used = idle = total = 0
    for node in group.nodes:
        size, busy = (node.cores, node.cores_used) if cores else (1, min(node.cores_used, 1))
        used, total = used + busy, total + size
        if node.state is NodeState.READY or node.pause_cause is PauseCause.SLEEP:
            idle += size - busy
    return "/".join(map(str, (used, idle, total - used - idle, total)[:figures]))


def _each(value: Callable[[NodeView], object]) -> Callable[[PartitionRow], object]:
    return lambda group: value(group.nodes[0]) if group.nodes else "n/a"


_FIELDS: list[Field[PartitionRow]] = [
    Field(
        "P",
        "Partition",
        "PARTITION",
        lambda g: f"{g.partition}*" if g.partition == values.ALL_NODES else g.partition,
    ),
    Field("R", "PartitionName", "PARTITION", lambda group: group.partition),
    Field("a", "Available", "AVAIL", lambda _: "up"),
    Field(
        "l",
        "Time",
        "TIMELIMIT",
        lambda g: values.format_time(g.time_limit) if g.time_limit else "infinite",
    ),
    Field("D", "Nodes", "NODES", lambda group: len(group.nodes)),
    Field("N", "NodeList", "NODELIST", lambda group: node_list(group.nodes)),
    Field("C", "CPUsState", "CPUS(A/I/O/T)", lambda group: _tally(group, cores=True)),
    Field("F", "NodeAIOT", "NODES(A/I/O/T)", lambda group: _tally(group, cores=False)),
    Field("A", "NodeAI", "NODES(A/I)", lambda group: _tally(group, cores=False, figures=2)),
    Field("n", "NodeHost", "HOSTNAMES", _each(lambda node: node.name)),
    Field("o", "NodeAddr", "NODE_ADDR", _each(lambda node: node.address)),
    Field("t", "StateCompact", "STATE", lambda group: _SHORT.get(group.state, group.state)),
    Field("T", "StateLong", "STATE", lambda group: group.state),
    Field("c", "CPUs", "CPUS", _each(lambda node: node.cores)),
    Field("X", "Sockets", "SOCKETS", _each(lambda node: node.sockets)),
    Field("O", "CPUsLoad", "CPU_LOAD", _each(lambda node: f"{node.cores_busy:.2f}")),
    Field("m", "Memory", "MEMORY", _each(lambda node: node.memory_bytes >> 20)),
    Field("G", "Gres", "GRES", _each(gres)),
    Field("f", "Features", "AVAIL_FEATURES", _each(features)),
    Field("E", "Reason", "REASON", _each(lambda node: node.message or "none")),
    Field("b", "features_act", "ACTIVE_FEATURES", _each(features)),
    Field("e", "FreeMem", "FREE_MEM", _each(free_memory)),
    Field("", "AllocMem", "ALLOCMEM", _each(lambda node: node.memory_used_bytes >> 20)),
    Field("", "GresUsed", "GRES_USED", _each(gres_used)),
    # Each CPU that a node offers is scheduled as a core.
    Field("Y", "Cores", "CORES", _each(_socket_cores)),
    Field("Z", "Threads", "THREADS", lambda _: 1),
    Field("z", "SocketCoreThread", "S:C:T", _each(lambda n: f"{n.sockets}:{_socket_cores(n)}:1")),
    # Slurm shows these values where the setting is not used.
    Field("d", "Disk", "TMP_DISK", lambda _: 0),
    Field("w", "Weight", "WEIGHT", lambda _: 1),
    Field("s", "Size", "JOB_SIZE", lambda _: "1-infinite"),
    Field("r", "Root", "ROOT", lambda _: "no"),
    Field("h", "OverSubscribe", "OVERSUBSCRIBE", lambda _: "NO"),
    Field("g", "Groups", "GROUPS", lambda _: "all"),
    Field("H", "TimeStamp", "TIMESTAMP", lambda _: "Unknown"),
    Field("u", "User", "USER", lambda _: "Unknown"),
]


def _read_states(text: str) -> set[str]:
    words = text.lower().replace(",", " ").split()
    for word in words:
        if word not in _SELECTED:
            raise BadInput(f"{quoted(word)} is not a node's state.", suggest(word, _SELECTED))
    return {state for word in words for state in _SELECTED[word]}


def _read_options(words: list[str]) -> Given:
    typed, from_env = OPTIONS.parse_alone(words), read_variables("sinfo", OPTIONS, _VARIABLES)
    if typed.last_of("summarize", "Node", "list-reasons"):  # Each has a format of its own.
        from_env.pop("format", None)
    return from_env.overlaid_with(typed)


def run(words: list[str]) -> None:
    given = _read_options(words)
    if "reservation" in given:
        with HeadConnection() as head:
            head.check_cluster(given)
            reservations.print_table(head, has_heading="noheader" not in given)
    else:
        _print_nodes(given)


def _default_format(given: Given) -> str:
    is_long, start = "long" in given, "%13P %.5a %.10l "
    if "Node" in given and is_long:
        return "%16N %.6D %.13P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
    if "Node" in given:
        return "%16N %.6D %.13P %6t"
    if "list-reasons" in given:
        return "%40E %6t %N" if is_long else "%40E %N"
    if "summarize" in given:
        return start + "%.16F  %N"
    return start + ("%.10s %.4r %.8h %.10g %.6D %.11T %N" if is_long else "%.6D %.6t %N")


def _is_shown(node: NodeView, given: Given) -> bool:
    wanted = given.last_of("dead", "responding")
    return not wanted or (wanted == "dead") == (node.state is NodeState.UNREACHABLE)


def _print_nodes(given: Given) -> None:
    if "list-reasons" in given:
        given.setdefault("states", "down,drain")
    table = FormatTable(_FIELDS, given, _default_format(given))
    telling = [field.value for field in table.fields if field.letter not in _OF_SEVERAL]
    names, states = given.read("nodes", values.parse_hosts), given.read("states", _read_states)
    wanted = given.selection("partition")
    with HeadConnection() as head:
        head.check_cluster(given)
        found, reserved = partitions(head), reservations.node_states(head)
    groups: dict[tuple[object, ...], PartitionRow] = {}
    for partition, whole in found.items():
        if wanted is not None and partition not in wanted:
            continue
        if not whole.nodes:
            groups[(partition,)] = whole
        for node in whole.nodes:
            if (names is not None and node.name not in names) or not _is_shown(node, given):
                continue
            state = state_of(node, reserved)
            if states is not None and state not in states:
                continue
            key = (*(value(whole._replace(nodes=[node], state=state)) for value in telling),)
            if "Node" in given:
                key += (partition, node.name)
            alike = groups.setdefault(key, whole._replace(nodes=[], state=state)).nodes
            if node not in alike:
                alike.append(node)
    if "long" in given and "noheader" not in given:
        print(datetime.now().ctime())
    table.print(groups.values())
