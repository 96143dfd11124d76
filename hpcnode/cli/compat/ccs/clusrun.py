"""The `clusrun` tool: a block for each node, then a summary."""

import os
import sys
from typing import Any

from hpcnode.cli.admin import clusrun
from hpcnode.cli.admin.clusrun import NodeOutcome
from hpcnode.cli.compat.ccs import ids, options
from hpcnode.cli.compat.ccs.line import CREDENTIALS, FILE, WORD, CcsLine, Verb
from hpcnode.cli.compat.ccs.node import NODE_STATES, is_in_state
from hpcnode.cli.compat.ccs.shell_line import join_for_shell
from hpcnode.cli.framework import output
from hpcnode.cli.jobs.submit import command_from
from hpcnode.client.connection import Connection
from hpcnode.model import kinds
from hpcnode.model.kinds import FLAG, NAMES
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import NodeState
from hpcnode.model.views import NodeView
from hpcnode.protocol import requests

_RULE = "-" * 26


def _chosen_nodes(line: CcsLine, connection: Connection) -> list[NodeView]:
    line.at_most_one("all", "nodes")
    nodes = clusrun.choose_nodes(
        connection, line["nodes"] or [], line["nodegroup"] or [], line["exclude"] or []
    )
    states = list(line["nodestate"] or ())
    if line["readynodes"]:
        states.append(NodeState.READY)
    if line["pausednodes"]:
        states.append(NodeState.PAUSED)
    nodes = [node for node in nodes if is_in_state(node, states)]
    if line["job"]:
        job = connection.call(requests.ViewJob(ids.job_id(line["job"], connection)))
        nodes = [node for node in nodes if node.name in job.nodes]
    if line["task"]:
        target = ids.task_target(line, line["task"], connection)
        index = target.indices.index_at(0) if target.indices else None
        task = connection.call(requests.ViewTask(target.job, target.task or 0, index))
        nodes = [node for node in nodes if node.name in task.nodes]
    return nodes


def run(line: CcsLine) -> int:
    line.at_most_one("interleaved", "sorted")
    line.at_most_one("interleaved", "outputdir")
    clusrun.refuse_empty_choice({f"/{n}": line[n] for n in _CHOOSERS if n in line.values})
    terms: dict[str, Any] = options.task_terms(line, beside_job=False)
    if line.shim:
        terms |= {"command": kinds.COMMAND.read(join_for_shell(line.command)), "style": "ccs"}
    else:
        terms["command"] = command_from(line.command)
    if line["outputdir"]:
        os.makedirs(line["outputdir"], exist_ok=True)
    is_live = bool(line["interleaved"]) and not line.json
    with line.connect() as connection:
        nodes = _chosen_nodes(line, connection)
        outcomes = clusrun.run_on(connection, nodes, TaskSpec(**terms), is_live=is_live)
    if line["outputdir"]:
        for outcome in outcomes:
            with open(os.path.join(line["outputdir"], f"{outcome.node}.txt"), "wb") as file:
                file.write(outcome.stdout + outcome.stderr)
            outcome.stdout = outcome.stderr = b""
    if line.json or not line.shim:
        return clusrun.report(outcomes, as_json=line.json)
    _print_blocks(outcomes)
    return int(not all(outcome.succeeded for outcome in outcomes))


def _print_blocks(outcomes: list[NodeOutcome]) -> None:
    for outcome in outcomes:
        verdict = "failed" if outcome.exit_code is None else f"returns {outcome.exit_code}"
        output.say(f"{_RULE} {outcome.node} {verdict} {_RULE}")
        clusrun.write_lines(outcome.stdout, sys.stdout)
        clusrun.write_lines(outcome.stderr, sys.stdout)
        if outcome.message:
            output.say(outcome.message)
    failed = [outcome.node for outcome in outcomes if not outcome.succeeded]
    output.say(f"{_RULE} Summary {_RULE}")
    output.say(f"{len(outcomes) - len(failed)} Nodes succeeded")
    output.say(f"{len(failed)} Nodes failed{':' * bool(failed)}{','.join(failed)}")


_CHOOSERS = {
    "nodes": NAMES,
    "nodegroup": NAMES,
    "nodestate": NODE_STATES,
    "job": WORD,
    "task": WORD,
}
_OF_THE_TASK = ("env", "stdin", "stdout", "stderr", "workdir", "runtime")

VERBS = [
    Verb(
        "clusrun",
        "Run a command at once on all or chosen nodes. For administrators.",
        run,
        "COMMAND...",
        {
            **_CHOOSERS,
            "exclude": NAMES,
            **dict.fromkeys(("all", "readynodes", "pausednodes", "interleaved", "sorted"), FLAG),
            "outputdir": FILE,
            **{name: options.TASK_OPTIONS[name] for name in _OF_THE_TASK},
            **CREDENTIALS,
        },
        {"template": "Nodes have no templates; use /nodegroup."},
    )
]
