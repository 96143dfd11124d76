"""The main process of a task with `--launch`: it starts the copies of the command as steps."""

import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hpcnode.client.connection import Connection
from hpcnode.client.inside import steps
from hpcnode.client.inside.line_relay import LineRelay
from hpcnode.launcher.protocol import COPY_FAILURE
from hpcnode.model.errors import Refused
from hpcnode.protocol.steps import StepSpec

# Below the ports that Linux gives to outgoing connections, and PyTorch's own 29400 and 29500.
_PORTS = range(20_000, 29_000)
# With these, neighbouring jobs and tasks look far apart, and leave room for their instances.
_JOB_STRIDE, _TASK_STRIDE = 5563, 3727


def run(launch: str, rank_cores: str, valid_exit_codes: str) -> int:
    is_ending = False

    def on_end(*_: object) -> None:
        """The copies get the signal too, and may use all the time that they have been given."""
        nonlocal is_ending
        is_ending = True

    def has_failed(ending: steps.StepExit) -> bool:
        return bool(ending.signal or ending.message) or ending.exit_code not in valid

    signal.signal(signal.SIGTERM, on_end)
    valid = set(map(int, valid_exit_codes.split(",")))
    job, task = int(os.environ["HPCNODE_JOB_ID"]), int(os.environ["HPCNODE_TASK_ID"])
    index = int(os.environ["HPCNODE_INDEX"]) if os.environ.get("HPCNODE_INDEX") else None
    with Connection(os.environ["HPCNODE_SCHEDULER"]) as head:
        attempt = steps.find_attempt(head, job, task, index)
        with _reserved_port(
            job * _JOB_STRIDE + task * _TASK_STRIDE + attempt.position
        ) as free_port:
            port = os.environ.get("MASTER_PORT") or str(free_port)
            each = int(rank_cores) if launch == "per-rank" else None
            placed = _copies(attempt.nodes, each, os.environ.get("MASTER_ADDR", ""), port)
            relay = LineRelay(len(placed))
            endings = steps.run_steps(
                head,
                attempt,
                placed,
                stdin=0,
                on_output=relay.write,
                forward=(signal.SIGINT, signal.SIGQUIT, signal.SIGHUP),
                stops_the_rest=lambda ending: has_failed(ending) and not is_ending,
                as_world=True,
            )
            relay.flush()
    for ending in sorted(endings, key=lambda ending: not ending.is_cause):
        if has_failed(ending):
            _report(ending)
            return ending.exit_code or 1
    return min(endings).exit_code


def _copies(
    nodes: list[tuple[str, int]], rank_cores: int | None, address: str, port: str
) -> list[tuple[str, StepSpec]]:
    """One for each node, unless `rank_cores` is given."""
    counts = [max(cores // rank_cores, 1) if rank_cores else 1 for _, cores in nodes]
    endpoint = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
    placed: list[tuple[str, StepSpec]] = []
    for number, ((node, _), count) in enumerate(zip(nodes, counts, strict=True)):
        for local in range(count):
            variables = {
                **dict.fromkeys(("RANK", "JAX_PROCESS_ID"), len(placed)),
                **dict.fromkeys(("WORLD_SIZE", "JAX_NUM_PROCESSES"), sum(counts)),
                **dict.fromkeys(("NODE_RANK", "GROUP_RANK", "PET_NODE_RANK"), number),
                **dict.fromkeys(("MASTER_ADDR", "PET_MASTER_ADDR"), address),
                **dict.fromkeys(("MASTER_PORT", "PET_MASTER_PORT"), port),
                **dict.fromkeys(("JAX_COORDINATOR_ADDRESS", "PET_RDZV_ENDPOINT"), endpoint),
                "LOCAL_RANK": local,
                "LOCAL_WORLD_SIZE": count,
                "PET_NNODES": len(nodes),
            }
            spec = StepSpec(
                is_copy=True,
                env={name: str(value) for name, value in variables.items()},
                cores=(local * rank_cores, rank_cores) if rank_cores else None,
                patience=None,
            )
            placed.append((node, spec))
    return placed


@contextmanager
def _reserved_port(first_choice: int) -> Iterator[int]:
    """The port is left free for the program. A name that only one process on this machine can
    hold keeps other tasks from choosing it meanwhile."""
    for step in range(len(_PORTS)):
        port = _PORTS[(first_choice + step) % len(_PORTS)]
        with socket.socket(socket.AF_UNIX) as claim:
            try:
                claim.bind(f"\0hpcnode-port-{port}")
                with socket.socket() as probe:
                    probe.bind(("", port))
            except OSError:
                continue
            yield port
            return
    raise Refused(
        f"No port from {_PORTS[0]} to {_PORTS[-1]} is free.", "Name one with --env MASTER_PORT=N."
    )


def _report(ending: steps.StepExit) -> None:
    who = f"Rank {ending.rank} on {ending.node}"
    if ending.message:
        message = f"{who}: {ending.message.rstrip('.')}."
    elif ending.signal:
        message = f"{who} was ended by signal {ending.signal} ({signal.strsignal(ending.signal)})."
    else:
        message = f"{who} exited with {ending.exit_code}."
    print(f"hpcnode: {message}", file=sys.stderr)
    path = os.path.join(os.fsencode(os.environ["HPCNODE_SCRATCH"]), COPY_FAILURE)
    with suppress(OSError), open(path, "w", errors="replace") as file:
        file.write(message)
