"""Which of a submitter's variables a task gets. The user guide has the table of all it inherits."""

import re
from collections.abc import Iterable, Mapping

from hpcnode.model.specs import Origin

# Each names a folder on the task's node: the submitter's if that is there, or else the scratch.
FOLDERS = ("TMPDIR", "TMP", "TEMP", "TEMPDIR", "XDG_RUNTIME_DIR")
# A task that runs under another account than the submitter's gets that account's.
OF_THE_ACCOUNT = ("HOME", "USER", "LOGNAME", "SHELL", "MAIL", "XDG_RUNTIME_DIR")
# Each copy of a task with `--launch` has its own, whatever the task sets.
OF_A_COPY = re.compile(
    r"(LOCAL_|NODE_|GROUP_)?RANK|(LOCAL_)?WORLD_SIZE|PET_(NODE_RANK|NNODES|RDZV_ENDPOINT)"
    r"|PET_MASTER_(ADDR|PORT)|JAX_(PROCESS_ID|NUM_PROCESSES|COORDINATOR_ADDRESS)"
)

# They name sockets, terminals, processes or descriptors that the task's node does not have.
_OF_THE_SESSION = re.compile(
    r"SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY|TUNNEL|ORIGINAL_COMMAND|USER_AUTH)|REMOTEHOST"
    r"|(WAYLAND_)?DISPLAY|(X|ICE)AUTHORITY|WINDOWID|SESSION_MANAGER|DBUS_(SESSION|STARTER)_\w+"
    r"|XDG_(SESSION_\w+|SEAT\w*|VTNR)|TMUX(_PANE)?|STY|GPG_(TTY|AGENT_INFO)"
    r"|GNOME_KEYRING_(CONTROL|PID)|VSCODE_(IPC_HOOK\w*|GIT_IPC_HANDLE)"
    r"|INVOCATION_ID|JOURNAL_STREAM|NOTIFY_SOCKET|LISTEN_(PID|FDS|FDNAMES)|WATCHDOG_(PID|USEC)"
    r"|SYSTEMD_EXEC_PID|MANAGERPID|MEMORY_PRESSURE_(WATCH|WRITE)"
)
_OF_THE_SUBMITTING_TASK = re.compile(
    r"(HPCNODE|CCP|SLURMD?|PMIX?|OMPI_COMM_WORLD)_.*|MPI_LOCAL(NRANKS|RANKID)"
    r"|GPU_DEVICE_ORDINAL|(CUDA|ROCR|HIP)_VISIBLE_DEVICES",
    re.DOTALL,
)
# The rest of what `--launch` and torchrun tell a copy about its world.
_OF_ITS_WORLD = re.compile(
    r"MASTER_(ADDR|PORT)|PET_NPROC_PER_NODE|GROUP_WORLD_SIZE|ROLE_(NAME|RANK|WORLD_SIZE)"
    r"|TORCHELASTIC_\w+"
)
# A cache of Kerberos tickets on a shared disk, or one that each machine keeps, is of use there.
_SESSION_TICKETS = re.compile(r"(FILE:|DIR::?)?/(tmp|run)/|KEYRING:(session|process|thread)")


def variables(origin: Origin) -> dict[str, str]:
    """Those that travel. One of `FOLDERS` is empty if it would vanish under the task."""
    pairs = (entry.partition("=") for entry in origin.env)
    had = {name: value for name, _, value in pairs if name}
    env = {name: value for name, value in had.items() if _travels(name, value)}
    if "HPCNODE_CORES" in had and had.get("OMP_NUM_THREADS") == had["HPCNODE_CORES"]:
        del env["OMP_NUM_THREADS"]
    # One of these names alone may well be the user's own, as RANK is for a matrix.
    if {"HPCNODE_JOB_ID", "RANK", "LOCAL_RANK", "WORLD_SIZE"} <= had.keys():
        env = {name: value for name, value in env.items() if not _is_of_a_copy(name, had)}
    scratch = had.get("HPCNODE_SCRATCH")
    for name in env.keys() & FOLDERS:
        is_in_scratch = scratch and f"{env[name]}/".startswith(f"{scratch}/")
        if is_in_scratch or env[name].startswith("/run/user/"):  # removed at the last logout
            env[name] = ""
    return env


def for_step(
    env: dict[str, str | None], hosts: Iterable[str], scratch: str
) -> dict[str, str | None]:
    """What a task lays over its variables for a step, less what each node has a value of its own
    for. `hosts` and `scratch` are the caller's."""
    named = host_variables({name: value or "" for name, value in env.items()}, hosts)
    env = {name: value for name, value in env.items() if name not in named}
    return env | {name: "" for name in FOLDERS if scratch and env.get(name) == scratch}


def host_variables(env: Mapping[str, str], hosts: Iterable[str]) -> list[str]:
    """Those that name the machine, which goes by `hosts`. Conda's compilers have a HOST too."""
    own = {host.partition(".")[0] for host in hosts if host}
    names = ["HOSTNAME"] if "HOSTNAME" in env else []
    return [*names, "HOST"] if env.get("HOST", "").partition(".")[0] in own else names


def submit_hosts(origin: Origin) -> list[str]:
    """The names of the machine that the tasks came from."""
    prefixes = ("HOSTNAME=", "HPCNODE_NODE=")
    return [origin.host, *(e.partition("=")[2] for e in origin.env if e.startswith(prefixes))]


def _is_of_a_copy(name: str, had: Mapping[str, str]) -> bool:
    """With these, a job that a rank submits would try to join that rank's world."""
    if name != "OMP_NUM_THREADS":
        return bool(OF_A_COPY.fullmatch(name) or _OF_ITS_WORLD.fullmatch(name))
    try:
        return int(had[name]) * int(had["WORLD_SIZE"]) == int(had.get("HPCNODE_CORES", ""))
    except ValueError:
        return False


def _travels(name: str, value: str) -> bool:
    if name == "KRB5CCNAME":
        return not _SESSION_TICKETS.match(value)
    return not (_OF_THE_SESSION.fullmatch(name) or _OF_THE_SUBMITTING_TASK.fullmatch(name))
