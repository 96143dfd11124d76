"""`hpcnode forward`: a port here that leads to a port of a running job."""

import errno
import select
import socket
import threading
import time
from collections.abc import Callable

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.cli.inside import entering
from hpcnode.client import watching
from hpcnode.client.connection import Connection
from hpcnode.client.inside import tunnels
from hpcnode.launcher import tcp_table
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, HpcnodeError, Refused
from hpcnode.model.text import quoted
from hpcnode.protocol.steps import TunnelEnd

_SECONDS_TO_DELIVER = 10.0
LOCAL = Option("local", "The port on this machine.", kinds.count(0, 65535), default="a free one")


def open_local_end(wanted: int | None, preferred: int = 0) -> socket.socket:
    try:
        return tunnels.listen(preferred if wanted is None else wanted)
    except OSError as error:
        if not wanted:
            return tunnels.listen(0)
        why = "is in use" if error.errno == errno.EADDRINUSE else f"fails: {error.strerror}"
        raise Refused(f"Port {wanted} here {why}.", "Name another with --local.") from None


class PortServer:
    """Gives each of the user's own calls to `carry`, in a thread of its own."""

    def __init__(self, listener: socket.socket, carry: Callable[[socket.socket], None]) -> None:
        self._listener, self._carry = listener, carry
        self._calls: set[threading.Thread] = set()
        self._last_problem = ""
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while select.select([self._listener], [], []):
            try:
                for caller in tcp_table.owners_calls(self._listener):
                    threading.Thread(target=self._serve, args=(caller,), daemon=True).start()
            except (OSError, RuntimeError) as error:  # no more files, or no more threads
                self._report(f"A call cannot be taken: {error}.")
                time.sleep(1)

    def _serve(self, caller: socket.socket) -> None:
        self._calls.add(threading.current_thread())
        with caller:
            try:
                self._carry(caller)
                self._last_problem = ""
            except HpcnodeError as error:
                self._report(str(error))
        self._calls.remove(threading.current_thread())

    def _report(self, problem: str) -> None:
        if problem != self._last_problem:
            self._last_problem = problem
            output.note(f"hpcnode: {problem}")

    def finish(self) -> None:
        """Let the last bytes of a job that has ended arrive."""
        deadline = time.monotonic() + _SECONDS_TO_DELIVER
        for call in list(self._calls):
            call.join(max(deadline - time.monotonic(), 0))


def forward(args: Args) -> None:
    job, typed = args.operands
    if not (typed.isascii() and typed.isdigit() and len(typed) < 6 and 0 < int(typed) < 65536):
        raise BadInput(f"{quoted(typed)} is not a port.", "Give a number from 1 to 65535.")
    port = int(typed)
    with Connection(args.scheduler) as connection:
        connection.on_outage = output.note
        attempt, node = entering.find_place(connection, job, args["node"])
        is_listening = tunnels.is_listening(connection, attempt, node, port)
        # On the node itself, the same number would be taken from a server that is yet to start.
        listener = open_local_end(args["local"], port if is_listening else 0)
        end = TunnelEnd("port", port, local_end=tunnels.inode_of(listener))

        def carry(caller: socket.socket) -> None:
            # The task may have been run again since the last call.
            place = entering.find_place(connection, job, args["node"])
            tunnels.carry(connection, *place, end, caller)

        server = PortServer(listener, carry)
        if not is_listening:
            output.warn([f"Nothing listens on port {port} of {node} yet."])
        here = f"127.0.0.1:{listener.getsockname()[1]}"
        print(f"Forwarding {here} to port {port} of {node}, in job {attempt.job}.", flush=True)
        watching.wait_for_job(connection, attempt.job)
        server.finish()
    output.note(f"hpcnode: Job {attempt.job} has ended.")


COMMANDS = [
    Command(
        "forward",
        "Carry a TCP port of a running job to this machine.",
        forward,
        operands="JOB PORT",
        options=[LOCAL, entering.NODE],
        details="""It runs until it is ended, or the job ends. It reaches only a port on which you
        listen, and only you can use its end here. That has the same number if it is free.""",
        json=False,
        example="hpcnode forward 7 6006\nhpcnode forward 7.1.20 8080 --local 9000",
    )
]
