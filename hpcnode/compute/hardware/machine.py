"""What this machine has, and what it offers to the cluster."""

import os
import platform
import pwd
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from hpcnode.compute.hardware.gpu_inventory import Inventory
from hpcnode.model.gpus import CardUse
from hpcnode.model.resources import Load, NodeFacts
from hpcnode.model.settings.config import ComputeConfig
from hpcnode.model.systems import system_of
from hpcnode.version import PROTOCOL, VERSION


class Hardware:
    def __init__(self, config: ComputeConfig, state_dir: Path) -> None:
        places = {cpu: _place(cpu) for cpu in os.sched_getaffinity(0)}
        # Neighbours in this order share a core, then a NUMA node, then a socket.
        self.allowed_cpus = tuple(sorted(places, key=lambda cpu: (places[cpu], cpu)))
        self.cores = config.cores or len(places)
        usable = self.allowed_cpus
        # A node may offer more cores than it has. They then take turns on the real ones.
        self.cpus = [usable[core % len(usable)] for core in range(self.cores)]
        domains = sorted({places[cpu][:2] for cpu in self.cpus})
        self.domains = [domains.index(places[cpu][:2]) for cpu in self.cpus]
        self.gpus = Inventory(config, state_dir)
        self._sockets = len({socket for socket, _ in domains})
        self._speed_mhz = _speed_mhz()
        psutil.cpu_percent()  # the first reading only sets the baseline

    def facts(self, config: ComputeConfig, address: str, containment: str) -> NodeFacts:
        return NodeFacts(
            cores=self.cores,
            memory=config.memory or psutil.virtual_memory().total,
            gpus=len(self.gpus.cards),
            cards=self.gpus.described(),
            sockets=self._sockets,
            speed_mhz=self._speed_mhz,
            arch=platform.machine(),
            os=_system(),
            address=config.address or address,
            groups=tuple(config.groups),
            virtual_accounts=tuple(config.virtual_accounts),
            only_user=account_name(os.geteuid()) if os.geteuid() else "",
            containment=containment,
            release=VERSION,
            protocol=PROTOCOL,
        )

    def load(self, cards: tuple[CardUse, ...]) -> Load:
        memory = psutil.virtual_memory()
        busy = psutil.cpu_percent() / 100 * (os.cpu_count() or 1)
        gpus = round(sum(card.busy or 0.0 for card in cards), 2)
        return Load(round(busy, 2), memory.total - memory.available, gpus, cards)


def _system() -> str:
    try:
        release = platform.freedesktop_os_release()
    except (OSError, UnicodeError):
        return ""
    return system_of(release["ID"], release.get("VERSION_ID", ""))


def account_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def has_account(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except (KeyError, ValueError):
        return False
    return True


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


async def is_shutting_down() -> bool:
    """Known only to a service of systemd."""
    if "INVOCATION_ID" in os.environ:
        with suppress(OSError), trio.move_on_after(5):
            asking = ["systemctl", "is-system-running"]
            said = await trio.run_process(asking, capture_stdout=True, check=False)
            return said.stdout.strip() == b"stopping"
    return False


def _place(cpu: int) -> tuple[int, int, int]:
    """The socket, NUMA node and core of a processor."""
    folder = Path(f"/sys/devices/system/cpu/cpu{cpu}")
    try:
        numa = next((int(link.name[4:]) for link in folder.glob("node[0-9]*")), 0)
        socket, core = (
            int((folder / "topology" / name).read_text())
            for name in ("physical_package_id", "core_id")
        )
    except (OSError, ValueError):
        return 0, 0, cpu
    return socket, numa, core


def _speed_mhz() -> int:
    try:
        speed = psutil.cpu_freq()
    except (OSError, NotImplementedError):
        return 0
    return round(speed.max or speed.current) if speed else 0
