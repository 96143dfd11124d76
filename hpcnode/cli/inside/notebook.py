"""`hpcnode notebook`: JupyterLab in a job, at an address on this machine."""

import secrets
import socket
import threading
import time
from contextlib import suppress

from hpcnode.cli.framework.command import Args, Command
from hpcnode.cli.inside import forward, interactive
from hpcnode.cli.jobs import submit
from hpcnode.client.connection import Connection
from hpcnode.client.inside import jupyter, steps, tunnels
from hpcnode.model.errors import HpcnodeError
from hpcnode.protocol.steps import AttemptAddress, StepSpec

_START = f"{jupyter.PREPARE}\nexec {jupyter.COMMAND}\n"


def _answers(connection: Connection, attempt: AttemptAddress) -> bool:
    near, far = socket.socketpair()
    with near, far, suppress(HpcnodeError):
        near.sendall(b"GET /api HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        near.shutdown(socket.SHUT_WR)
        tunnels.carry(connection, attempt, attempt.nodes[0][0], jupyter.END, far)
        return True
    return False


def _publish(connection: Connection, job: int, listener: socket.socket, token: str) -> None:
    """Once Jupyter is there, open the way to it and say where that is."""
    with suppress(HpcnodeError):  # The job has ended, and the main thread says why.
        while not _answers(connection, attempt := steps.find_attempt(connection, job)):
            time.sleep(0.3)
        node = attempt.nodes[0][0]
        forward.PortServer(
            listener, lambda caller: tunnels.carry(connection, attempt, node, jupyter.END, caller)
        )
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/lab?token={token}"
        print(f"JupyterLab runs in job {job} on {node}. Ctrl-C ends it.\n{address}", flush=True)


def notebook(args: Args) -> int:
    args.values.setdefault("name", "notebook")
    args.command = ["/bin/sh", "-c", _START]
    job, token = submit.job_from(args), secrets.token_hex(24)
    listener = forward.open_local_end(args["local"])
    with Connection(args.scheduler) as connection:

        def publish(number: int) -> None:
            details = connection, number, listener, token
            threading.Thread(target=_publish, args=details, daemon=True).start()

        # A step's variables are stored nowhere, unlike a job's.
        spec = StepSpec(env={"JUPYTER_TOKEN": token, "JUPYTER_TOKEN_FILE": None})
        attachment = interactive.Attachment(
            spec, stdin=None, on_submitted=publish, tunnels_for="notebook"
        )
        return interactive.run_attached(connection, job, attachment)


_UNFIT = ("script", "app", "style", "stdin", "launch")
COMMANDS = [
    Command(
        "notebook",
        "Start JupyterLab in a job, and print an address for it on this machine.",
        notebook,
        options=[forward.LOCAL, *(one for one in interactive.TERMS if one.name not in _UNFIT)],
        details="""It runs the jupyter-lab that is on your PATH, in this folder. Only you can reach
        it. Ctrl-C, or Shut Down in its File menu, ends the job.""",
        json=False,
        example="hpcnode notebook --shared --cores 4 --gpus 1 --runtime 8h",
    )
]
