"""The `node` tool."""

from collections.abc import Iterator
from functools import partial

from hpcnode.cli.admin.clusrun import in_groups
from hpcnode.cli.compat.ccs import ids, printing
from hpcnode.cli.compat.ccs.line import FORMAT, CcsLine, Verb, speaks_2003
from hpcnode.cli.compat.ccs.printing import Record
from hpcnode.cli.framework import output
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.kinds import FLAG, NAMES
from hpcnode.model.limits import MIB
from hpcnode.model.states import NodeState, PauseCause
from hpcnode.model.views import NodeView
from hpcnode.protocol import requests

NODE_STATES = kinds.list_of(
    "STATE,...", kinds.choice(("Online", "Offline", "Draining", *NodeState, "All", "*")).read, ","
)
_CORE_STATES = kinds.list_of(
    "Offline|Idle|JobScheduled,...",
    kinds.choice(
        ("Offline", "Idle", "JobScheduled", "ReadyForTask", "TaskRunning", "All", "*")
    ).read,
    ",",
)


def _later_state(node: NodeView) -> str:
    if node.state is NodeState.PAUSED and node.jobs:
        return "Draining"
    return {NodeState.READY: "Online", NodeState.UNREACHABLE: "Unreachable"}.get(
        node.state, "Offline"
    )


def is_in_state(node: NodeView, states: list[str] | None) -> bool:
    """`states` may name the node's state in the words of any generation."""
    return not states or bool({node.state, _later_state(node), "All", "*"}.intersection(states))


def _summary(node: NodeView) -> dict[str, object]:
    return {
        "Node Name": node.name,
        "State": node.state if speaks_2003() else _later_state(node),
        "Max": node.cores,
        "Run": node.cores_used,
        "Idle": node.cores - node.cores_used,
        "Sockets": node.sockets,
        "Memory": node.memory_bytes // MIB,
        "Groups": node.groups,
    }


def list_nodes(line: CcsLine) -> None:
    with line.connect() as connection:
        nodes = in_groups(connection.call(requests.ListNodes()), line["group"] or [])
    nodes = [node for node in nodes if is_in_state(node, line["state"])]
    if line.json:
        output.print_json(nodes)
    else:
        columns = ("Node Name", "State", "Max", "Run", "Idle")
        printing.print_records(map(_summary, nodes), line["format"] or "table", columns)


def view(line: CcsLine) -> None:
    with line.connect() as connection:
        (node,) = connection.call(requests.ListNodes(ids.node_names(line.operands, connection)))
    if line.json:
        output.print_json(node)
        return
    record = _summary(node) | {"Status": node.state, "Jobs": node.jobs, "Message": node.message}
    if line["detailed"]:
        record |= {
            "Processor Speed": node.speed_mhz,
            "Architecture": node.arch,
            "GPUs": node.gpus,
            "Address": node.address,
            "Release": node.release,
            "Last Heartbeat": node.last_seen_at,
        }
    printing.print_record(record)


def _cores_of(node: NodeView) -> Iterator[Record]:
    """The head counts a node's reserved cores and does not number them, so they come first."""
    free = "Idle" if node.state is NodeState.READY else "Offline"
    for core in range(node.cores):
        is_reserved = core < node.cores_used
        yield {
            "Node Name": node.name,
            "Core": core,
            "State": "JobScheduled" if is_reserved else free,
            "Jobs": node.jobs if is_reserved else [],
        }


def list_cores(line: CcsLine) -> None:
    states = set(line["state"] or ["All"])
    for state in states & {"ReadyForTask", "TaskRunning"}:
        raise BadInput(f"hpcnode does not honour /state:{state}.", "Use JobScheduled.")
    with line.connect() as connection:
        job = line["jobid"] and ids.job_id(line["jobid"], connection)
        nodes = connection.call(requests.ListNodes())
    cores = [
        core
        for node in nodes
        if not job or job in node.jobs
        for core in _cores_of(node)
        if states & {core["State"], "All", "*"} and (not job or core["Jobs"])
    ]
    if line.json:
        output.print_json([{k.lower().split()[0]: v for k, v in core.items()} for core in cores])
    else:
        columns = ("Node Name", "Core", "State", "Jobs")
        printing.print_records(cores, line["format"] or "table", columns)


def _actions(nodes: list[NodeView], verb: str) -> dict[str, list[str]]:
    """What to ask of the head for each node. A node that needs nothing is left out."""
    actions: dict[str, list[str]] = {}
    for node in nodes:
        if node.state is NodeState.PENDING:
            action = "approve" if verb in ("approve", "online") else ""
        elif verb in ("offline", "pause"):
            # One that is Paused for another cause would return by itself.
            stays_out = node.pause_cause in (None, PauseCause.REQUEST)
            action = "" if node.state is NodeState.PAUSED and stays_out else "pause"
        else:
            action = "" if node.state is NodeState.READY or verb == "approve" else "resume"
        if action:
            actions.setdefault(action, []).append(node.name)
    return actions


def change(line: CcsLine, verb: str) -> None:
    names = NAMES.read(",".join(line.operands))
    if bool(names) == bool(line["all"]):
        raise BadInput(f"`node {verb}` needs either a node's name or /all.", "Give one of the two.")
    with line.connect() as connection:
        nodes = connection.call(requests.ListNodes(ids.node_names(names, connection)))
        if names and verb != "approve":
            for node in nodes:
                if not _actions([node], verb):
                    raise Refused(f"The node {node.name} is {_summary(node)['State']} already.")
        # /all is for nodes that are in the cluster. Only `approve` lets every newcomer in.
        if not names and verb != "approve":
            nodes = [node for node in nodes if node.state is not NodeState.PENDING]
        changed = [
            node
            for action, chosen in _actions(nodes, verb).items()
            for node in connection.call(requests.ChangeNodes(chosen, action))
        ]
    if line.json:
        output.print_json(changed)


_NO_HISTORY = dict.fromkeys(
    ("history", "lastdays", "jobhistory", "taskhistory", "lastrows", "when"),
    "The head's log has each node's changes, and `hpcnode usage --by node` its work.",
)
_CHANGES = {
    "online": "Let nodes take work.",
    "offline": "Let running work end, and start only administrators' jobs.",
    "resume": "The older name of online.",
    "pause": "The older name of offline.",
    "approve": "Let nodes that have joined into the cluster.",
}

VERBS = [
    Verb(
        "node list",
        "List the nodes.",
        list_nodes,
        options={"format": FORMAT, "group": NAMES, "state": NODE_STATES},
        refused=_NO_HISTORY | {"activeheadnode": "There is one head; `cluscfg view` names it."},
    ),
    Verb(
        "node listcores",
        "List the cores.",
        list_cores,
        options={"format": FORMAT, "jobid": kinds.Kind("ID", str), "state": _CORE_STATES},
    ),
    Verb("node view", "Show a node.", view, "NAME", {"detailed": FLAG}, _NO_HISTORY),
    *(
        Verb(f"node {verb}", summary, partial(change, verb=verb), "[NAME...]", {"all": FLAG})
        for verb, summary in _CHANGES.items()
    ),
]
