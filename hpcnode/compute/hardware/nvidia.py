"""NVIDIA's cards, through NVML."""

import ctypes
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pynvml

from hpcnode.compute.hardware.gpu_drivers import Detection, DeviceNumber, LocalCard, Reading

_MAJOR = 195  # of /dev/nvidiaN
_BROKEN = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)


def detect(library: ctypes.CDLL, root: Path) -> Detection:
    """A card in MIG mode gives its instances."""
    found = Detection("nvidia")
    pynvml.nvmlLib = library
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        return Detection("nvidia", fault=f"NVIDIA's driver does not answer: {error}.")
    for index in range(count):
        try:
            found.cards += _cards_at(index, root)
        except pynvml.NVMLError as error:
            found.fault = f"NVIDIA's driver cannot reach its card {index}: {error}."
    return found


def _optional(query: Callable[..., Any], *arguments: object) -> Any:
    """None for what this card, driver or user has no answer to."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value in _BROKEN:
            raise
        return None


def _cards_at(index: int, root: Path) -> list[LocalCard]:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    minor = _optional(pynvml.nvmlDeviceGetMinorNumber, handle)
    devices = () if minor is None else ((_MAJOR, minor),)
    mode = _optional(pynvml.nvmlDeviceGetMigMode, handle)
    if not mode or mode[0] != pynvml.NVML_DEVICE_MIG_ENABLE:
        return [_card(handle, str(index), devices)]
    parent, instances = pynvml.nvmlDeviceGetUUID(handle), []
    for place in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        if instance := _optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, place):
            own = _capabilities(instance, minor, root)
            instances.append(_card(instance, f"{index}:{place}", own and devices + own, parent))
    if not instances:
        reason = "It is in MIG mode and has no instances."
        return [LocalCard(id=parent, name=parent, index=str(index), missing=reason)]
    return instances


def _card(
    handle: object, index: str, devices: tuple[DeviceNumber, ...], parent: str = ""
) -> LocalCard:
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
    return LocalCard(
        id=uuid,
        name=uuid,
        model=pynvml.nvmlDeviceGetName(handle),
        memory=memory.total if memory else 0,
        index=index,
        source=uuid,
        parent=parent,
        devices=devices,
    )


def _capabilities(instance: object, minor: int | None, root: Path) -> tuple[DeviceNumber, ...]:
    """The two files of /dev/nvidia-caps that open a MIG instance; none if they are not found."""
    gpu = pynvml.nvmlDeviceGetGpuInstanceId(instance)
    compute = pynvml.nvmlDeviceGetComputeInstanceId(instance)
    folder = root / f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{gpu}"
    with suppress(OSError, IndexError):
        major = re.findall(r"(?m)^ *(\d+) nvidia-caps$", (root / "proc/devices").read_text())[0]
        texts = [(folder / name).read_text() for name in ("access", f"ci{compute}/access")]
        minors = [re.findall(r"DeviceFileMinor: *(\d+)", text)[0] for text in texts]
        return tuple((int(major), int(each)) for each in minors)
    return ()


def read(card: LocalCard) -> Reading:
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(card.source)
        whole = pynvml.nvmlDeviceGetHandleByUUID(card.parent) if card.parent else handle
        rates = _optional(pynvml.nvmlDeviceGetUtilizationRates, handle)
        memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        # Those that only draw, as a desktop does, do not keep a card from jobs.
        running = _optional(pynvml.nvmlDeviceGetComputeRunningProcesses, handle) or ()
        return Reading(
            busy=rates.gpu / 100 if rates else None,
            memory=memory.used if memory else None,
            processes={process.pid: process.usedGpuMemory or 0 for process in running},
            fault=_memory_fault(whole),
        )
    except pynvml.NVMLError as error:
        return Reading(fault=f"The driver says: {error}.")


def _memory_fault(handle: object) -> str:
    rows = _optional(pynvml.nvmlDeviceGetRemappedRows, handle)
    if rows and rows[3]:
        return "A faulty row of its memory could not be replaced."
    kind, since_reset = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
    if errors := _optional(pynvml.nvmlDeviceGetTotalEccErrors, handle, kind, since_reset):
        return f"Its memory has had uncorrected errors ({errors}). Reset it."
    return ""
