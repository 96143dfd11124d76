"""What a process hands down besides its environment: reading it, and giving it to a child."""

import os
import resource
from contextlib import suppress

UNLIMITED = -1
# Login nodes set the others low, such as CPU time, address space and processes.
RESOURCES = {
    "core": resource.RLIMIT_CORE,
    "memlock": resource.RLIMIT_MEMLOCK,
    "nofile": resource.RLIMIT_NOFILE,
    "stack": resource.RLIMIT_STACK,
}
_TITLES = {
    b"Max core file size": "core",
    b"Max locked memory": "memlock",
    b"Max open files": "nofile",
    b"Max stack size": "stack",
}
_TITLE_WIDTH = 25
_HUGE = 2**63 - 1
# The shepherd itself lives under a child's limits while it starts that child.
_LEAST = {"nofile": 32, "stack": 128 << 10}

Limits = dict[str, int]  # soft ones, by the names in `RESOURCES`
LimitChanges = list[tuple[int, tuple[int, int], tuple[int, int]]]  # a resource, from and to


def own_limits() -> Limits:
    softs = {name: resource.getrlimit(number)[0] for name, number in RESOURCES.items()}
    return {name: soft if 0 <= soft < _HUGE else UNLIMITED for name, soft in softs.items()}


def own_umask() -> int:
    """Asking `os.umask` changes it for a moment, which other threads would feel."""
    mask = umask_of("self")
    if mask is None:
        mask = os.umask(0o077)
        os.umask(mask)
    return mask


def umask_of(pid: int | str) -> int | None:
    try:
        with open(f"/proc/{pid}/status", "rb", buffering=0) as status:
            return int(status.read(512).partition(b"\nUmask:")[2].split()[0], 8)
    except (OSError, IndexError):
        return None


def limits_of(pid: int) -> Limits:
    """From /proc, since `prlimit` refuses to ask about a process of another group."""
    limits = {}
    with suppress(OSError), open(f"/proc/{pid}/limits", "rb") as table:
        for line in table:
            if name := _TITLES.get(line[:_TITLE_WIDTH].rstrip()):
                soft = line[_TITLE_WIDTH:].split()[0]
                limits[name] = int(soft) if soft.isdigit() and int(soft) < _HUGE else UNLIMITED
    return limits


def changes_for(limits: Limits) -> LimitChanges:
    """What brings this process to `limits`, as far as its hard limits allow."""
    changes = []
    for name in limits.keys() & RESOURCES.keys():
        soft, hard = resource.getrlimit(RESOURCES[name])
        wanted = max(limits[name], _LEAST.get(name, 0))
        if not 0 <= limits[name] < _HUGE or 0 <= hard < wanted:
            wanted = hard
        if wanted != soft:
            changes.append((RESOURCES[name], (soft, hard), (wanted, hard)))
    return changes


def reset_priority() -> None:
    """A daemon may be favoured by the scheduler or spared by the OOM killer. Its tasks are not."""
    if os.sched_getscheduler(0) in (os.SCHED_FIFO, os.SCHED_RR):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    if os.getpriority(os.PRIO_PROCESS, 0) < 0:
        os.setpriority(os.PRIO_PROCESS, 0, 0)
    with suppress(OSError), open("/proc/self/oom_score_adj", "r+b", buffering=0) as score:
        if int(score.read()) < 0:
            os.pwrite(score.fileno(), b"0", 0)


def unusable_folders(
    names: tuple[bytes, ...], env: dict[bytes, bytes], workdir: bytes
) -> list[bytes]:
    """Those of the variables `names` that are set, but to no folder that can be written here."""
    return [
        name
        for name in names
        if name in env
        and not (env[name] and os.access(os.path.join(workdir, env[name], b"."), os.W_OK))
    ]
