"""The cgroups that hold shepherds, and the cleaning up after one that has died."""

import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import trio

from hpcnode.launcher import processes
from hpcnode.launcher.processes import Process
from hpcnode.launcher.protocol import ShepherdSpec


class Cgroups:
    """This node's branch of the cgroup v2 tree. `root` is empty where none can be made."""

    def __init__(self, name: str) -> None:
        self.root = ""
        self._limits_memory = False
        parent = own_cgroup()
        if parent is None or not os.access(parent / "cgroup.procs", os.W_OK):
            return
        # With systemd's DelegateSubgroup=daemon, the parent is ours and may have controllers.
        if parent.name == "daemon":
            parent = parent.parent
            _enable_memory(parent)
        try:
            (parent / name).mkdir(exist_ok=True)
            (parent / name).chmod(0o755)  # Whatever the umask, shepherds read below it as users.
        except OSError:
            return
        self.root = str(parent / name)
        self._limits_memory = _enable_memory(parent / name)

    def describe(self) -> str:
        trees = "cgroup v2" if self.root else "subreapers"
        memory = "cgroup v2" if self._limits_memory else "polling"
        return f"process trees held by {trees}; memory limits by {memory}"

    def path_for(self, name: str) -> str:
        return self.root and f"{self.root}/{name}"

    def close(self) -> None:
        """Also removes that of a spare whose launcher was killed."""
        for cgroup in (*Path(self.root).glob("*/"), Path(self.root)) if self.root else ():
            with suppress(OSError):  # It is in use while tasks go on.
                os.rmdir(cgroup)


def own_cgroup() -> Path | None:
    groups = os.fsdecode(processes.read_file("/proc/self/cgroup")).splitlines()
    own = next((line[3:] for line in groups if line.startswith("0::")), None)
    for line in processes.read_file("/proc/self/mountinfo").decode(errors="replace").splitlines():
        if own is not None and " - cgroup2 " in line:
            shown, mount_point = line.split()[3:5]
            if Path(own).is_relative_to(shown):
                return Path(mount_point) / Path(own).relative_to(shown)
    return None


def _enable_memory(cgroup: Path) -> bool:
    try:
        (cgroup / "cgroup.subtree_control").write_text("+memory")
    except OSError:
        return False
    return True


def remove_cgroup(cgroup: str) -> None:
    """With any that a task made inside it, unless they are in use."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)


def survivors(spec: ShepherdSpec, session: int, *, was_orderly: bool) -> list[Process]:
    """What is left of a dead shepherd's tree, or of the shepherd itself.

    Without a cgroup or the launcher that adopts orphans, the session and the scratch folder's
    variable are the only trace. `session` is 0 if its number may have been reused since.
    """
    if spec.cgroup and os.path.isdir(spec.cgroup):
        return processes.in_cgroup(spec.cgroup)
    if was_orderly:
        return []
    trace = re.compile(
        rb"(^|\0)HPCNODE_(SCRATCH|SHEPHERD)=%s/" % re.escape(os.fsencode(spec.shepherd_dir))
    )
    everything = processes.every_process()
    roots = {
        process.pid
        for process in everything
        if (session and process.session == session)
        or trace.search(processes.read_file(f"/proc/{process.pid}/environ"))
    }
    return [
        process
        for process in processes.with_descendants(roots, everything)
        if not process.is_zombie
    ]


async def kill_survivors(spec: ShepherdSpec, session: int, *, was_orderly: bool) -> None:
    """Returns when none is left."""
    pause = 0.002
    while left := await trio.to_thread.run_sync(
        # Reading a process's environment waits while that process is stuck on a hung mount.
        lambda: survivors(spec, session, was_orderly=was_orderly),
        abandon_on_cancel=True,
    ):
        try:
            with open(os.open(f"{spec.cgroup}/cgroup.kill", os.O_WRONLY), "wb", 0) as switch:
                switch.write(b"1")
        except OSError:
            for process in left:
                processes.signal_exactly(process.pid, process.start_time, signal.SIGKILL)
        await trio.sleep(pause)
        pause = min(pause * 2, 2.0)
