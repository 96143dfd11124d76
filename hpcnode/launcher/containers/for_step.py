"""A container for one step, in a task that has none. This program is the step.

It is to the container what a shepherd is to a task's. The step's command shares its process
group, so signals and the terminal reach that directly.
"""

import hashlib
import json
import os
import pwd
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from hpcnode.launcher import processes
from hpcnode.launcher.containers.container import Container
from hpcnode.launcher.containers.request import ContainerRequest
from hpcnode.launcher.loop import Loop, ignore
from hpcnode.launcher.protocol import LaunchRequest
from hpcnode.launcher.spawning import CannotStart, Spawner, remove_tree

_NOT_STARTED = 127
_FOR_THE_COMMAND = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU),
)


@dataclass
class _Host:
    node: str
    shepherd_dir: bytes
    account_env: dict[bytes, bytes]
    cgroup: str = ""


def main(settings: str, argv: list[str]) -> int:
    """`settings` is from `ContainerSupport.for_step`."""
    env = dict(os.environb)
    scratch = env[b"HPCNODE_SCRATCH"]
    account = pwd.getpwuid(os.geteuid())
    host = _Host(
        os.environ["HPCNODE_NODE"],
        tempfile.mkdtemp(dir=scratch, prefix=b"."),
        {b"HOME": os.fsencode(account.pw_dir), b"USER": os.fsencode(account.pw_name)},
    )
    task = LaunchRequest(0, 0, [], {}, scratch, os.getcwdb(), b"", b"", b"", b"", (), None, False)
    task = task._replace(container=tuple(_request(settings, scratch)))
    processes.become_subreaper(b"hpcn-container")
    loop, spawner, opened = Loop(), Spawner(host.node), list[CannotStart | None]()
    container = Container(task, env, host, spawner, loop, opened.append)
    endings = _Endings(loop, container)
    try:
        container.open()
        endings.collect_until(lambda: bool(opened))
        if opened[0]:
            raise opened[0]
        for number in _FOR_THE_COMMAND:
            signal.signal(number, ignore)
        spawner.shares_group = True
        pid = container.spawn(list(map(os.fsencode, argv)), env, [], [], new_session=False)
        endings.collect_until(lambda: pid in endings.statuses)
    except CannotStart as failure:
        print(f"hpcnode: {failure.message}", file=sys.stderr)
        return _NOT_STARTED
    finally:
        container.stop()
        while tree := processes.own_tree():
            processes.send_signal(tree, signal.SIGKILL)
            loop.turn(0.05)
            list(_ended_children())
        container.clear()
        remove_tree(host.shepherd_dir)
    code = os.waitstatus_to_exitcode(endings.statuses[pid])
    if code < 0:  # Its client is to see the same signal.
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    return code


def _request(settings: str, scratch: bytes) -> ContainerRequest:
    """The steps of a task on one node share what has been fetched."""
    given = json.loads(settings)
    image, images = os.fsencode(given["image"]), scratch + b"/.images"
    source = image if given["is_in_registry"] else os.path.abspath(image)
    os.makedirs(images, exist_ok=True)
    mounts = [
        (os.fsencode(a), os.fsencode(b), is_read_only) for a, b, is_read_only in given["mounts"]
    ]
    return ContainerRequest(
        runtime=given["runtime"],
        program=os.fsencode(given["program"]),
        image=image,
        is_in_registry=given["is_in_registry"],
        cached=images + b"/" + hashlib.sha256(source).hexdigest()[:20].encode(),
        mounts=[(scratch, b"", False), *mounts],
        explicit=set(map(os.fsencode, given["explicit"])),
        hpcnode=list(map(os.fsencode, given["hpcnode"])),
        gpu_vendor=given["gpu_vendor"],
    )


class _Endings:
    def __init__(self, loop: Loop, container: Container) -> None:
        self._loop, self._container = loop, container
        self.statuses: dict[int, int] = {}  # by pid

    def collect_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self._loop.turn(None)
            for pid, status in _ended_children():
                self.statuses[pid] = status
                self._container.note_exit(pid, status)


def _ended_children() -> Iterator[tuple[int, int]]:
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            yield ended
