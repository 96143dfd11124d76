"""The rate of one stream through `hpcnode forward`, beside `ssh -L` on loopback."""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from tests.bench.rig import MIB, Finding, Rig, interleaved
from tests.support.live import HPCNODE, wait_until
from tests.support.needs import REPOSITORY

STREAM_MIB = 256
LEAST_RATIO = 0.5
READER = f"""
import socket, sys, time
with socket.create_connection(("127.0.0.1", sys.argv[1])) as server:
    began, left, room = time.perf_counter(), {STREAM_MIB * MIB}, bytearray(1 << 20)
    server.send(b"z")
    while left > 0:
        left -= server.recv_into(room) or sys.exit("The stream ended early.")
print({STREAM_MIB} / (time.perf_counter() - began))
"""


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _is_open(port):
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def _start(rig, *argv, **options):
    process = subprocess.Popen(list(map(str, argv)), text=True, **rig.as_user, **options)
    rig.stack.enter_context(process)
    rig.stack.callback(process.terminate)
    return process


def _through_ssh(rig, port):
    key, door, local = f"{rig.user.home}/key", _free_port(), _free_port()
    _start(rig, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key).wait()
    server = (f"ListenAddress=127.0.0.1:{door}", f"AuthorizedKeysFile={key}.pub", "PidFile=none")
    options = [f"-o{option}" for option in (*server, "StrictModes=no")]
    _start(rig, "/usr/sbin/sshd", "-D", "-f", "/dev/null", "-h", key, *options)
    wait_until(partial(_is_open, door))
    route = ("-p", door, "-L", f"127.0.0.1:{local}:127.0.0.1:{port}", "127.0.0.1")
    _start(rig, "ssh", "-qN", "-F", "none", "-i", key, "-oStrictHostKeyChecking=no", *route)
    wait_until(partial(_is_open, local))
    return local


def forwarded_stream(rounds):
    with ExitStack() as stack:
        rig = Rig(stack, with_node=True)
        said, server = Path(rig.user.home, "port"), REPOSITORY / "tests/inside/server.py"
        job = rig.cluster.submit(sys.executable, server, said, user=rig.user)
        port = wait_until(lambda: said.exists() and said.read_text())
        forward = _start(rig, HPCNODE, "forward", job, port, stdout=subprocess.PIPE)
        ours = re.search(r":(\d+)", forward.stdout.readline())[1]

        def rate(local):
            argv = [sys.executable, "-c", READER, str(local)]
            return float(subprocess.check_output(argv, **rig.as_user))

        rates = interleaved(
            rounds, ours=partial(rate, ours), ssh=partial(rate, _through_ssh(rig, port))
        )
        yield Finding(
            "One stream through `forward`",
            f"{rates['ours'].show(' MiB/s')}; `ssh -L` {rates['ssh'].show(' MiB/s')}",
            "at least half of `ssh -L`",
            rates["ours"].median >= LEAST_RATIO * rates["ssh"].median,
        )
