"""Which cards the node offers: those that are declared, chosen or detected."""

import ctypes
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hpcnode.compute.hardware import amd
from hpcnode.compute.hardware.gpu_drivers import Detection, LocalCard, Reading
from hpcnode.model.gpus import Card
from hpcnode.model.settings.config import ComputeConfig

_VARIABLES = {"nvidia": "CUDA_VISIBLE_DEVICES", "amd": "ROCR_VISIBLE_DEVICES"}
_AMD_MODEL = re.compile(r"(?i)\b(AMD|Radeon|Instinct|MI\d+X?)\b")
# PCI vendors, with the classes of their GPUs. AMD's plain displays are often part of a processor.
_ON_THE_BUS = {"0x10de": ("0x03",), "0x1002": ("0x0380", "0x1200")}


class Inventory:
    def __init__(self, config: ComputeConfig, state_dir: Path, root: Path = Path("/")) -> None:
        self.cards: list[LocalCard] = []
        self.vendor = self.fault = ""
        self.detected: list[LocalCard] = []  # also those that are not on offer
        chosen = config.gpus if config.gpus is not None else _confined_to()
        if config.gpu:
            self.cards = [
                LocalCard(id=card.id, name=card.id, model=card.model, memory=card.memory)
                for card in config.gpu
            ]
            is_amd = any(_AMD_MODEL.search(card.model) for card in self.cards)
            self.vendor = "amd" if is_amd else "nvidia"
        elif chosen != []:
            found = _detect(root)
            self.detected = found.cards
            if chosen:
                self.cards = _choose(chosen, found)
            else:
                self.cards = _with_missing(found, state_dir / "gpus.json") or _device_files(root)
            self.vendor = (found.vendor or "nvidia") if self.cards else ""
            self.fault = "" if chosen else _fault(found, self.cards, root)

    def described(self) -> tuple[Card, ...]:
        return tuple(Card(card.id, card.model, card.memory) for card in self.cards)

    def variables(self, numbers: tuple[int, ...]) -> dict[str, str]:
        """Only its own vendor's, since ROCm applies several one after another."""
        if not self.vendor:
            return dict.fromkeys(_VARIABLES.values(), "")  # It hides any that are not on offer.
        return {_VARIABLES[self.vendor]: ",".join(self.cards[n].name for n in numbers)}

    def read(self) -> list[Reading]:
        """It may wait for the driver."""
        return [self._read(card) for card in self.cards]

    def _read(self, card: LocalCard) -> Reading:
        if card.missing or not card.source:
            return Reading(fault=card.missing)
        if self.vendor == "amd":
            return amd.read(card)
        from hpcnode.compute.hardware import nvidia

        return nvidia.read(card)


def _confined_to() -> list[str] | None:
    """The cards that the daemon itself was given, if it was."""
    for variable in _VARIABLES.values():
        if variable in os.environ:
            return [name for name in os.environ[variable].split(",") if name not in ("", "-1")]
    return None


def _detect(root: Path) -> Detection:
    found = None
    if library := _load_nvml():  # Other nodes are spared loading its large binding.
        from hpcnode.compute.hardware import nvidia

        found = nvidia.detect(library, root)
    if found and found.cards:
        return found
    return amd.detect(root) or found or Detection()


def _load_nvml() -> ctypes.CDLL | None:
    """The daemon's Python may have been started without LD_LIBRARY_PATH, so that is searched."""
    folders = filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
    for folder in (*folders, ""):
        with suppress(OSError):
            return ctypes.CDLL(os.path.join(folder, "libnvidia-ml.so.1"))
    return None


def _device_files(root: Path) -> list[LocalCard]:
    """Without NVML, they can still be counted."""
    count = 0 if _load_nvml() else len(list(root.glob("dev/nvidia[0-9]*")))
    return [LocalCard(id=str(number), name=str(number)) for number in range(count)]


def _choose(names: list[str], found: Detection) -> list[LocalCard]:
    """By the driver's number or the start of a UUID. With no driver, they are taken on trust."""
    cards: list[LocalCard] = []
    for place, name in enumerate(names):
        card = LocalCard(id=name, name=name)
        if found.cards:
            matching = (c for c in found.cards if name == c.index or _is_short_for(name, c.id))
            reason = found.fault or "The driver does not list it."
            card = next(matching, replace(card, missing=reason))
        if any(card.id == other.id for other in cards):  # It is offered more than once.
            card = replace(card, id=f"{card.id}#{place}")
        cards.append(card)
    return cards


def _is_short_for(name: str, uuid: str) -> bool:
    return "-" in name and uuid.startswith(name)


def _with_missing(found: Detection, record: Path) -> list[LocalCard]:
    """Add the cards that earlier starts found and this one does not."""
    known: list[LocalCard] = []
    with suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(record.read_bytes(), type=list[LocalCard])
    # A card that has been divided anew is not missing.
    present = {card.parent or card.id for card in found.cards}
    gone = [card for card in known if (card.parent or card.id) not in present]
    if known != found.cards + gone:
        with suppress(OSError):
            record.write_bytes(msgspec.json.encode(found.cards + gone))
    cause = found.fault or "It was not found when the node started."
    reason = f"{cause} Restart the daemon when it is back; if it is gone for good, delete {record}."
    return found.cards + [replace(card, missing=reason, devices=()) for card in gone]


def _fault(found: Detection, cards: list[LocalCard], root: Path) -> str:
    """So that a machine with GPUs does not come up without them in silence."""
    if cards:
        return found.fault
    for device in root.glob("sys/bus/pci/devices/*"):
        with suppress(OSError):
            classes = _ON_THE_BUS.get((device / "vendor").read_text().strip(), ())
            if (device / "class").read_text().startswith(classes):
                cause = found.fault or "No driver lists it."
                remedy = "Repair the driver and restart the daemon, or set gpus = 0."
                return f"The GPU at {device.name} is not offered. {cause} {remedy}"
    return found.fault
