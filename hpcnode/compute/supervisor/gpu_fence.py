"""Keeping each task from the cards that are not its own."""

import os
from contextlib import suppress
from weakref import WeakKeyDictionary

from hpcnode.compute.hardware.gpu_drivers import DeviceNumber
from hpcnode.compute.hardware.gpu_inventory import Inventory
from hpcnode.compute.supervisor.shepherd_link import ShepherdLink
from hpcnode.launcher.gpus import device_filter


class GpuFence:
    """A whole task is fenced, not each rank, since ranks copy between each other's cards."""

    def __init__(self, inventory: Inventory, cgroup_root: str) -> None:
        self._cards = inventory.cards
        self._all = frozenset(device for card in inventory.detected for device in card.devices)
        self._in_force: WeakKeyDictionary[ShepherdLink, tuple[int, ...]] = WeakKeyDictionary()
        self.why_off = self._try(cgroup_root)

    def describe(self) -> str:
        return f"off: {self.why_off}" if self.why_off else "on"

    def _try(self, cgroup_root: str) -> str:
        if not self._all or not all(card.devices or card.missing for card in self._cards):
            return "no driver says which devices these cards are"
        if not cgroup_root:
            return "the daemon has no cgroup v2 of its own"
        trial = f"{cgroup_root}/fence-trial"
        try:
            _deny(trial, self._all)
        except OSError as error:
            return f"the kernel does not take a device program from the daemon ({error.strerror})"
        finally:
            with suppress(OSError):
                os.rmdir(trial)
        return ""

    def admit(self, shepherd: ShepherdLink, numbers: tuple[int, ...]) -> None:
        """Before each attempt, since a shepherd serves many. Raises `OSError`."""
        if self._in_force.get(shepherd) != numbers:
            own = {device for number in numbers for device in self._cards[number].devices}
            _deny(shepherd.spec.cgroup, self._all - own)
            self._in_force[shepherd] = numbers


def _deny(cgroup: str, devices: frozenset[DeviceNumber]) -> None:
    with suppress(FileExistsError):  # A new shepherd may not have made it yet.
        os.mkdir(cgroup)
        os.chmod(cgroup, 0o755)
    device_filter.deny(cgroup, devices)
