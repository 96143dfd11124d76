"""The configuration files of the two roles. `formats.config` reads them."""

import re
from typing import Annotated as A

from msgspec import Struct, field

from hpcnode.model import kinds as k
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.failover import FailoverConfig
from hpcnode.model.settings.notify import NotifyConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.settings.sharing import NodeOwner, Project, SharingLimit
from hpcnode.model.terms import Term
from hpcnode.model.text import quoted

DEFAULT_PORT = 5800


def _program(value: object) -> str:
    path: str = k.PATH.read(value)
    if path and not (isinstance(value, str) and path.startswith("/")):
        raise BadInput(f"{quoted(value)} is not a program's full path.", "Begin it with a /.")
    return path


def _period(value: object) -> float:
    seconds: float = k.DURATION.read(value)
    if seconds < 0.05:
        raise BadInput(f"{quoted(value)} is too short.", "Use at least 0.05s.")
    return seconds


def _words(value: object) -> list[str]:
    if not isinstance(value, list):
        raise BadInput(f"{quoted(value)} is not a list.", 'Write it like ["systemctl", "reboot"].')
    words: list[str] = k.COMMAND.read(value) if value else []
    return words


def _portal_url(value: object) -> str:
    url: str = k.NAME.read(value).removesuffix("/")
    if url and not re.fullmatch(r"https?://(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:[0-9]{1,5})?", url, re.A):
        raise BadInput(
            f"{quoted(value)} is not a portal's URL.", "Write https://HOST[:PORT], with no path."
        )
    return url


def _port_range(value: object) -> str:
    found = re.fullmatch(r"([0-9]{4,5})-([0-9]{4,5})", str(value))
    if not (found and 1024 <= int(found[1]) <= int(found[2]) <= 65535):
        raise BadInput(
            f"{quoted(value)} is not a range of ports.",
            f"Write two from 1024 to 65535, such as {NOTEBOOK_PORTS}.",
        )
    return found[0]


NOTEBOOK_PORTS = "25800-25999"
PORT_RANGE = k.Kind("FIRST-LAST", _port_range)
PORTAL_URL = k.Kind("URL", _portal_url)
PROGRAM = k.Kind("PATH", _program)
PERIOD = k.Kind("DURATION", _period, k.DURATION.write)
WORDS = k.Kind("WORDS", _words)

# fmt: off


class HeadConfig(Struct, frozen=True, kw_only=True):
    site_name: A[str, Term(k.NAME, "The domain in user@domain, and this site's name elsewhere.",
        default="the host's name at the first start")] = ""
    state_dir: A[str, Term(k.PATH, "The folder of the queue and the certificates.",
        default="/var/lib/hpcnode/head, or ~/.local/state/hpcnode/head")] = ""
    socket: A[str, Term(k.PATH, "The socket for users of this machine.",
        default="/run/hpcnode/head.sock, or ~/.local/state/hpcnode/head.sock")] = ""
    listen: A[str, Term(k.ADDRESS, "Where nodes, other sites and remote users connect.",
        default=f"every address, port {DEFAULT_PORT}")] = ""
    advertise: A[str, Term(k.ADDRESS, "The address to write into tokens.",
        default="the listening address, or this host's name and addresses")] = ""
    admin_group: A[str, Term(k.NAME, "Members of this Unix group are administrators.")] = ""
    operator_group: A[str, Term(k.NAME,
        "Members of this Unix group may pause nodes, and hold, reorder and cancel jobs.")] = ""
    pam_service: A[str, Term(k.NAME, "The PAM service that checks passwords.")] = "hpcnode"
    metrics: A[str, Term(k.ADDRESS, "Where to serve Prometheus metrics.", default="off")] = ""
    metrics_name_users: A[bool, Term(k.FLAG,
        "Serve each user's metrics even if that address is not the loopback one.")] = False
    portal: A[str, Term(k.ADDRESS, "Where the head runs the portal.", default="off")] = ""
    portal_certificate: A[str, Term(k.PATH,
        "The portal's certificate, in PEM. Without one it listens only on loopback.")] = ""
    portal_key: A[str, Term(k.PATH, "The key of that certificate.")] = ""
    portal_url: A[str, Term(PORTAL_URL, "The portal's address as browsers know it.",
        default="the one that it listens on")] = ""
    portal_notebook_ports: A[str, Term(PORT_RANGE,
        "Ports of the portal's address, one for each user with a notebook open.")] = NOTEBOOK_PORTS
    portal_session: A[float, Term(PERIOD, "How long a sign-in to the portal lasts.")] = 43200.0
    portal_proxy_header: A[str, Term(k.NAME,
        "The header in which a trusted proxy names the user whom it has signed in.")] = ""
    portal_proxy_secret_file: A[str, Term(k.PATH,
        "Holds what that proxy sends as X-Proxy-Secret, to show that it is the proxy.")] = ""
    power_stop: A[str, Term(PROGRAM, "A program that switches off the idle node that it is given.")
        ] = ""
    power_start: A[str, Term(PROGRAM, "A program that switches it on again when work waits.")] = ""
    power_nodes: A[list[str], Term(k.NAMES, "Names or patterns of the nodes that may be stopped.",
        default="all")] = []
    power_idle: A[float, Term(PERIOD, "How long a node is idle before it is stopped.")] = 1800.0
    power_timeout: A[float, Term(PERIOD, "How long a node may take to stop or to start.")] = 600.0
    backup_dir: A[str, Term(k.PATH, "The folder in which the head keeps backups that it takes.",
        default="it takes none")] = ""
    backup_interval: A[float, Term(PERIOD, "The time between those backups.")] = 86400.0
    backup_keep: A[int, Term(k.count(1, 10_000), "How many of those backups are kept.")] = 7
    params: Params = field(default_factory=Params)  # as written: without the preset's defaults
    pinned_params: frozenset[str] = frozenset()  # written at a default that a preset would change
    preset: str = ""  # `head --preset`, or else the file's if it is not the default
    notify: NotifyConfig = field(default_factory=NotifyConfig)
    failover: FailoverConfig = field(default_factory=FailoverConfig)
    licenses: dict[str, int] = {}
    node_groups: dict[str, list[str]] = {}  # group -> node names or patterns
    limits: tuple[SharingLimit, ...] = ()
    owners: tuple[NodeOwner, ...] = ()
    projects: dict[str, Project] = {}
    # Tables whose keys the grid layer declares and checks.
    apps: dict[str, dict[str, object]] = {}
    sites: dict[str, dict[str, object]] = {}


class ContainerConfig(Struct, frozen=True, kw_only=True):
    runtime: A[str, Term(k.PATH, "The program that runs containers, or none.",
        default="apptainer, else podman, from PATH")] = ""


class DeclaredGpu(Struct, frozen=True, kw_only=True):
    id: A[str, Term(k.NAME, "How a task's variable names the card.")] = ""
    model: A[str, Term(k.NAME, "Its model, for --gpu-model.")] = ""
    memory: A[int, Term(k.SIZE, "Its memory, for --gpu-memory and --gpu-share.",
        default="unknown")] = 0


class ComputeConfig(Struct, frozen=True, kw_only=True):
    name: A[str, Term(k.NAME, "The node's name.", default="the host's name")] = ""
    state_dir: A[str, Term(k.PATH, "The folder of the spool and the node's certificate.",
        default="/var/lib/hpcnode/compute, or ~/.local/state/hpcnode/compute")] = ""
    head: A[str, Term(k.ADDRESS, "The head's address, if it has moved.",
        default="as in the token")] = ""
    address: A[str, Term(k.NAME, "The address at which other nodes reach this one, for MPI.",
        default="the one used to reach the head")] = ""
    cores: A[int, Term(k.count(1, 65536), "Cores to offer.", default="all")] = 0
    memory: A[int, Term(k.SIZE, "Memory to offer.", default="all")] = 0
    gpus: A[list[str] | None, Term(k.DEVICES, "How many GPUs to offer, or their ids.",
        default="those detected")] = None
    groups: A[list[str], Term(k.NAMES, "Node groups that this node is in.")] = []
    scratch_dir: A[str, Term(k.PATH, "Where tasks' private folders are made.",
        default="a folder under /var/tmp")] = ""
    checkpoint_dir: A[str, Term(k.PATH, "Where checkpoint folders are made.",
        default=".hpcnode-checkpoints in the task's working directory")] = ""
    virtual_accounts: A[list[str], Term(k.NAMES,
        "Unix accounts for owners who have none here.")] = []
    gpu: tuple[DeclaredGpu, ...] = ()  # in place of detection
    prolog: A[str, Term(PROGRAM, "A program that runs before each job's first task here.")] = ""
    epilog: A[str, Term(PROGRAM, "A program that runs when each job has left this node.")] = ""
    health_check: A[str, Term(PROGRAM,
        "A program whose failure stops new work here, with its first line as the reason.")] = ""
    health_interval: A[float, Term(PERIOD, "Time between health checks.")] = 300.0
    hook_timeout: A[float, Term(PERIOD,
        "How long the prolog, epilog, health check or reboot command may take.")] = 120.0
    reboot_command: A[list[str], Term(WORDS, "What `hpcnode node reboot` runs here.")] = []
    ssh_gate: A[bool, Term(k.FLAG, "Keep the list of jobs that `hpcnode gate` needs.")] = False
    containers: ContainerConfig = field(default_factory=ContainerConfig)


# fmt: on
