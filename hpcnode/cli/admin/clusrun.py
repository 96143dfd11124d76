"""`hpcnode clusrun`: one command on many nodes at once, beside whatever runs there."""

import sys
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TextIO

from msgspec import Struct
from msgspec.structs import asdict, replace

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option, term_options
from hpcnode.client import submission, watching
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.model.errors import BadInput, NotFound, Refused, suggest
from hpcnode.model.kinds import NAMES
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Cause, NodeState, State
from hpcnode.model.text import plural, printable, quoted
from hpcnode.model.views import NodeView
from hpcnode.protocol import requests

_EVERY_NODE = "computenodes"  # HPC Server's own group


class NodeOutcome(Struct):
    node: str
    succeeded: bool = False
    exit_code: int | None = None
    message: str = ""  # what the exit code does not say
    stdout: bytes = b""
    stderr: bytes = b""


def in_groups(nodes: list[NodeView], groups: list[str]) -> list[NodeView]:
    """The nodes that are in all of `groups`, named in any letter case."""
    known = {group.casefold(): group for node in nodes for group in node.groups}
    for group in groups:
        if group.casefold() in known:
            nodes = [node for node in nodes if group.casefold() in map(str.casefold, node.groups)]
        elif group.casefold() != _EVERY_NODE:
            raise NotFound(
                f"No node is in the group {quoted(group)}.", suggest(group, known.values())
            )
    return nodes


def _matching(nodes: list[NodeView], patterns: list[str]) -> set[str]:
    names, found = [node.name for node in nodes], set()
    for pattern in patterns:
        matches = [name for name in names if fnmatchcase(name.lower(), pattern.lower())]
        if not matches:
            raise NotFound(f"No node is named {quoted(pattern)}.", suggest(pattern, names))
        found.update([pattern] if pattern in names else matches)
    return found


def refuse_empty_choice(given: Mapping[str, object]) -> None:
    """A script's unset variable must not turn a command for some nodes into one for all."""
    for option, value in given.items():
        if not value:
            raise BadInput(f"{option} is empty.", "Give it a value, or leave it out for all nodes.")


def choose_nodes(
    connection: Connection, names: list[str], groups: list[str], excluded: list[str]
) -> list[NodeView]:
    """By name. With no `names`, every approved node."""
    nodes = sorted(connection.call(requests.ListNodes()), key=lambda node: node.name)
    approved = {node.name for node in nodes if node.state is not NodeState.PENDING}
    wanted = (_matching(nodes, names) or approved) - _matching(nodes, excluded)
    return [node for node in in_groups(nodes, groups) if node.name in wanted]


def run_on(
    connection: Connection, nodes: list[NodeView], task: TaskSpec, *, is_live: bool = False
) -> list[NodeOutcome]:
    """Run `task` once on each node. `is_live` prints output as it comes, instead of keeping it."""
    if not nodes:
        raise Refused("No node is chosen.", "`hpcnode node list` shows the nodes.")
    outcomes = [NodeOutcome(node.name, message=f"The node is {node.state}.") for node in nodes]
    usable = {node.name for node in nodes if node.state in (NodeState.READY, NodeState.PAUSED)}
    by_task = dict(enumerate((one for one in outcomes if one.node in usable), 1))
    if not by_task:
        return outcomes
    tasks = [
        replace(task, name=one.node, required_nodes=[one.node], rerunnable=False)
        for one in by_task.values()
    ]
    spec = JobSpec(name="clusrun", immediate=True, arch="any", tasks=tasks)
    job = submission.create_job(connection, spec).job.id
    try:
        if is_live:
            _print_live(connection, job, by_task)
        watching.wait_for_job(connection, job)
    except (KeyboardInterrupt, BrokenPipeError):
        if not connection.call(requests.ViewJob(job)).state.has_ended:
            connection.call(requests.Cancel(requests.Instances(job), "clusrun was interrupted."))
        raise
    for view in watching.list_tasks(connection, requests.ListTasks(job)):
        outcome = by_task[view.id]
        outcome.succeeded, outcome.exit_code = view.state is State.FINISHED, view.exit_code
        outcome.message = "" if view.cause in (Cause.SUCCESS, Cause.EXIT_CODE) else view.message
    if not is_live:
        _collect_output(connection, job, by_task)
    return outcomes


def _collect_output(connection: Connection, job: int, by_task: dict[int, NodeOutcome]) -> None:
    ends: dict[watching.Stream, int] = {}
    for piece in watching.read_output(connection, job, with_running=False, patience=FOR_EVER):
        outcome, stream = by_task[piece.task_id], watching.stream_of(piece)
        gap = piece.offset - ends.get(stream, 0)
        ends[stream] = piece.offset + len(piece.data)
        mark = f"\n[{gap:,} bytes were not kept]\n".encode() if gap > 0 else b""
        setattr(outcome, piece.stream, getattr(outcome, piece.stream) + mark + piece.data)


def _print_live(connection: Connection, job: int, by_task: dict[int, NodeOutcome]) -> None:
    unfinished: dict[tuple[int, str], bytes] = {}

    def show(task: int, stream: str, lines: Iterable[bytes]) -> None:
        prefix = f"{by_task[task].node}: ".encode()
        write_lines(b"".join(prefix + line + b"\n" for line in lines), getattr(sys, stream))

    for piece in watching.follow_output(connection, job):
        key = piece.task_id, piece.stream
        *lines, unfinished[key] = (unfinished.get(key, b"") + piece.data).split(b"\n")
        show(*key, lines)
    for key, rest in unfinished.items():
        show(*key, [rest] if rest else [])


def write_lines(data: bytes, file: TextIO) -> None:
    """A node's output, ending in a newline so that the next heading starts a line."""
    if data:
        sys.stdout.flush()
        file.buffer.write(data if data.endswith(b"\n") else data + b"\n")
        file.buffer.flush()


def report(outcomes: list[NodeOutcome], *, as_json: bool) -> int:
    """Print each distinct result once, under the nodes that gave it, and return the exit status."""
    if as_json:
        output.print_json([_as_json(outcome) for outcome in outcomes])
    else:
        groups: dict[tuple[object, ...], list[NodeOutcome]] = {}
        for one in outcomes:
            groups.setdefault((one.exit_code, one.message, one.stdout, one.stderr), []).append(one)
        for group in sorted(groups.values(), key=len, reverse=True):
            _print_group(group)
    failed = sum(not outcome.succeeded for outcome in outcomes)
    if failed and not as_json:
        output.note(f"Failed on {failed:,} of {plural(len(outcomes), 'node')}.")
    return int(failed > 0)


def _as_json(outcome: NodeOutcome) -> dict[str, object]:
    streams = {"stdout": outcome.stdout, "stderr": outcome.stderr}
    return asdict(outcome) | {k: data.decode(errors="replace") for k, data in streams.items()}


def _print_group(group: list[NodeOutcome]) -> None:
    first = group[0]
    verdict = first.message or f"exit {first.exit_code}"
    output.say(f"--- {','.join(one.node for one in group)}: {printable(verdict)}")
    write_lines(first.stdout, sys.stdout)
    write_lines(first.stderr, sys.stderr)


def clusrun(args: Args) -> int:
    from hpcnode.cli.jobs.submit import command_from

    refuse_empty_choice({f"--{n}": args[n] for n in ("nodes", "group") if n in args.values})
    task = TaskSpec(command=command_from(args.command), **args.terms(TaskSpec))
    is_live = bool(args["follow"])
    if is_live and args.json:
        raise BadInput("--follow and --json contradict each other.", "Keep one of them.")
    with Connection(args.scheduler) as connection:
        chosen = (args[name] or [] for name in ("nodes", "group", "exclude"))
        outcomes = run_on(connection, choose_nodes(connection, *chosen), task, is_live=is_live)
    return report(outcomes, as_json=args.json)


COMMANDS = [
    Command(
        "clusrun",
        "Run a command at once on all or chosen nodes. For administrators.",
        clusrun,
        operands="COMMAND...",
        options=[
            Option("nodes", "Only these nodes; * and ? are wildcards.", NAMES, default="all"),
            Option("group", "Only nodes that are in all these groups.", NAMES),
            Option("exclude", "Not these nodes.", NAMES),
            Option("follow", "Print each line as it comes, after its node's name.", short="f"),
            *term_options(
                TaskSpec,
                "Task terms",
                only=("workdir", "env", "stdin", "runtime"),
                renamed={"runtime": ("runtime", "")},
            ),
        ],
        details="""The command does not queue, and runs on busy and Paused nodes too. Nodes with
        the same output and exit code are shown once. The exit status is 1 if any node failed.""",
        example="hpcnode clusrun uname -r\nhpcnode clusrun --nodes 'gpu*' 'df -h /tmp | tail -1'",
    )
]
