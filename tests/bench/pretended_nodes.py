"""Many nodes in one process: real TLS connections and node cores, pretended processes."""

import heapq
import logging
import random
import resource
import sys
from pathlib import Path

import trio

from hpcnode.compute.connection.membership import Membership
from hpcnode.compute.connection.uplink import Uplink
from hpcnode.compute.state import effects as fx
from hpcnode.compute.state.core import NodeCore
from hpcnode.launcher.protocol import boot_clock
from hpcnode.model.resources import NodeFacts
from hpcnode.model.states import Cause
from hpcnode.protocol.node import Result, ResultFile, Stream
from hpcnode.security.tokens import parse_token
from hpcnode.version import PROTOCOL

FACTS = NodeFacts(cores=64, memory=256 << 30, protocol=PROTOCOL)
REPORT = {"stdout": Stream(b"done\n", size=5), "result_file": ResultFile(b'{"loss": 0.5}')}
ends = []  # a heap: when, a tie-breaker, the node, the attempt, and when it began


class Pretender:
    """A task lasts about as many seconds as its command's argument says.

    One whose program is `report` also leaves output and a result file.
    """

    def __init__(self, head):
        self.running = {}  # by attempt, what it will leave
        self.uplink = Uplink(NodeCore(FACTS.cores), self, head, lambda: FACTS, "boot", "spool")

    def perform(self, action):
        if isinstance(action, fx.Start):
            now, attempt = boot_clock(), (action.grant.lease, action.grant.position)
            seconds = float(action.lease.spec.command[1]) * random.uniform(0.5, 1.5)
            self.running[attempt] = REPORT if action.lease.spec.command[0] == "report" else {}
            heapq.heappush(
                ends, (now + seconds, random.random(), self, attempt, now, Cause.SUCCESS)
            )
        elif isinstance(action, fx.End):
            attempt = action.lease, action.position
            heapq.heappush(ends, (0.0, random.random(), self, attempt, boot_clock(), action.cause))


async def end_tasks():
    while True:
        now = boot_clock()
        for _ in range(2000):
            if not ends or ends[0][0] > now:
                await trio.sleep(0.01)
                break
            _, _, node, attempt, began, cause = heapq.heappop(ends)
            if attempt in node.running:
                left = node.running.pop(attempt)
                node.uplink.finished(Result(*attempt, cause, 0, began, now, 1.0, 1 << 20, **left))
        await trio.lowlevel.checkpoint()


async def main(folder, count, token):
    joining = trio.Semaphore(20)

    async def node(name):
        (folder / name).mkdir()
        async with joining:
            membership = Membership(folder / name, name, token)
            await membership.join(lambda: FACTS)
        await Pretender(membership).uplink.run()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(end_tasks)
        for number in range(count):
            nursery.start_soon(node, f"n{number:04}")


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    trio.run(main, Path(sys.argv[1]), int(sys.argv[2]), parse_token(sys.argv[3], "node"))
