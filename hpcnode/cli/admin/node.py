"""The verbs of `node`."""

from collections.abc import Callable

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.client.cluster import Cluster, InternalCluster
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.states import NodeState, PauseCause
from hpcnode.model.units import format_duration, rough_size
from hpcnode.model.views import NodeView
from hpcnode.protocol.requests import RebootNodes


def list_nodes(args: Args) -> None:
    with args.connect() as cluster:
        nodes = cluster.nodes(*args.operands)
    nodes = [node for node in nodes if not args["state"] or node.state in args["state"]]
    if args.json:
        output.print_json(nodes)
    elif nodes or not output.is_terminal():
        headings = (
            "Name",
            "State",
            "Cores",
            "Memory",
            "GPUs",
            "Virtual",
            "Jobs",
            "Groups",
            "Message",
        )
        columns, rows = list(headings), [_row(node) for node in nodes]
        if any(node.owner for node in nodes):
            columns.insert(-1, "Owner")
            for row, node in zip(rows, nodes, strict=True):
                row.insert(-1, node.owner)
        output.print_table(columns, rows, cut=("Jobs", "Groups", "Message"))
    elif args["state"]:
        output.say("No node matches.")
    else:
        output.say("No nodes yet. Join one with `hpcnode compute --join $(hpcnode node token)`.")


def _row(node: NodeView) -> list[object]:
    cores = f"{node.cores_used}/{node.cores}"
    gpus = f"{node.gpus_used}/{node.gpus}" if node.gpus else None
    memory = rough_size(node.memory_bytes)
    virtual = f"{node.virtual_jobs}/{node.max_virtual_jobs}" if node.max_virtual_jobs else None
    groups = [group for group in node.groups if group != "ComputeNodes"]  # every node is in it
    return [node.name, node.state, cores, memory, gpus, virtual, node.jobs, groups, node.message]


def view(args: Args) -> None:
    with args.connect() as cluster:
        (node,) = cluster.nodes(args.operands[0])
    if args.json:
        output.print_json(node)
        return
    reserved, busy = rough_size(node.memory_used_bytes), rough_size(node.memory_busy_bytes)
    output.print_fields(
        {
            "Node": node.name,
            "State": node.state,
            "Message": node.message,
            "Cores": f"{node.cores} ({node.cores_used} reserved, {node.cores_busy:.1f} busy)",
            "Memory": f"{rough_size(node.memory_bytes)} ({reserved} reserved, {busy} in use)",
            "GPUs": f"{node.gpus} ({node.gpus_used} reserved)" if node.gpus else None,
            "GPU fence": node.gpu_fence or None,
            "Sockets": node.sockets,
            "Speed": f"{node.speed_mhz} MHz" if node.speed_mhz else None,
            "Architecture": node.arch,
            "System": node.os,
            "Groups": node.groups,
            "Owner": node.owner + (" (lent while idle)" if node.borrow else ""),
            "Jobs": node.jobs,
            "Virtual jobs": f"{node.virtual_jobs} of {node.max_virtual_jobs}"
            if node.max_virtual_jobs
            else None,
            "Containment": node.containment,
            "Containers": node.container_runtime,
            "Address": node.address,
            "Release": node.release,
            "Last seen": node.last_seen_at,
        }
    )


def _change(args: Args, done: str, act: Callable[..., list[NodeView]]) -> None:
    names = kinds.NAMES.read(",".join(args.operands))
    if args.operands and not names:
        raise BadInput("A node's name is empty.", "`hpcnode node list` shows the names.")
    with args.connect() as cluster:
        nodes = act(cluster, *names)
    if args.json:
        output.print_json(nodes)
        return
    for node in nodes:
        output.say(f"{done} node {node.name}.")


def approve(args: Args) -> None:
    if bool(args["all"]) == bool(args.operands):
        raise BadInput("`hpcnode node approve` needs either names or --all.", "Give one of them.")

    def all_pending(cluster: Cluster) -> list[NodeView]:
        names = [node.name for node in cluster.nodes() if node.state is NodeState.PENDING]
        if not names:
            output.note("No node is Pending. A machine's own log says why it has not joined.")
        return cluster.approve_nodes(*names) if names else []

    _change(args, "Approved", all_pending if args["all"] else Cluster.approve_nodes)


def pause(args: Args) -> None:
    reason = args["reason"] or ""
    _change(args, "Paused", lambda cluster, *names: cluster.pause_nodes(*names, reason=reason))


def resume(args: Args) -> None:
    def ask(cluster: Cluster, *names: str) -> list[NodeView]:
        nodes = cluster.resume_nodes(*names)
        for node in nodes:
            if node.state is NodeState.PAUSED:
                output.note(f"Node {node.name} is Paused until this is over: {node.message}")
            if node.pause_cause is PauseCause.FAULT:  # The head answers before the node does.
                output.note(f"It looks at that again now: see `hpcnode node view {node.name}`.")
        return nodes

    _change(args, "Resumed", ask)


def reboot(args: Args) -> None:
    def ask(cluster: InternalCluster, *names: str) -> list[NodeView]:
        return cluster.connection.call(RebootNodes(list(names), args["at-once"] or 1))

    _change(args, "Will reboot", ask)


def token(args: Args) -> None:
    ttl = "1d" if args["ttl"] is None else format_duration(args["ttl"])
    with args.connect() as cluster:
        text = cluster.node_token(approve=bool(args["approve"]), ttl=ttl)
    output.print_token(text, as_json=args.json)


_STATES = kinds.list_of("STATE,...", kinds.choice(NodeState).read, ",")

COMMANDS = [
    Command(
        "node list",
        "List the nodes.",
        list_nodes,
        operands="[NAME...]",
        options=[Option("state", "Only those in these states.", _STATES, never_empty=True)],
        example="hpcnode node list",
    ),
    Command("node view", "Show a node.", view, operands="NAME", example="hpcnode node view ash"),
    Command(
        "node token",
        "Print a token with which machines join.",
        token,
        options=[
            Option("approve", "Nodes that join with it are Ready at once."),
            Option("ttl", "How long it can be used.", kinds.DURATION, default="1d"),
        ],
        example="hpcnode node token --approve --ttl 1h",
    ),
    Command(
        "node approve",
        "Let Pending nodes take work.",
        approve,
        operands="[NAME...]",
        options=[Option("all", "Every Pending node.")],
        example="hpcnode node approve ash birch",
    ),
    Command(
        "node pause",
        "Start no job on nodes, unless an administrator's names them. Running jobs go on.",
        pause,
        operands="NAME...",
        options=[Option("reason", "Shown beside the node.", kinds.REMARK)],
        example="hpcnode node pause ash --reason 'new disk'",
    ),
    Command(
        "node resume",
        "Let Paused nodes take work again.",
        resume,
        operands="NAME...",
        example="hpcnode node resume ash",
    ),
    Command(
        "node reboot",
        "Drain and reboot nodes in turn. It stops if one does not return; `resume` calls it off.",
        reboot,
        operands="NAME...",
        options=[Option("at-once", "How many may be out at a time.", kinds.count(1), default="1")],
        example="hpcnode node reboot ash birch cedar --at-once 2",
    ),
    Command(
        "node remove",
        "Turn nodes away until they join with a new token, or join and are approved.",
        lambda args: _change(args, "Removed", Cluster.remove_nodes),
        operands="NAME...",
        example="hpcnode node remove ash",
    ),
]
