"""Which GPUs this machine has, and how busy they are."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

import trio

_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,utilization.gpu", "--format=csv,noheader,nounits")


def detect(root: Path = Path("/")) -> list[str]:
    """Those that the daemon was confined to, or else all NVIDIA's or all AMD's."""
    for variable in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        if variable in os.environ:
            return [name for name in os.environ[variable].split(",") if name not in ("", "-1")]
    count = len(list(root.glob("dev/nvidia[0-9]*")))
    if not count:
        for node in root.glob("sys/class/kfd/kfd/topology/nodes/*/gpu_id"):
            try:
                if node.read_text().strip() != "0":  # which a processor has
                    count += 1
            except OSError:
                pass
    return [str(number) for number in range(count)]


async def busy(offered: list[str], root: Path = Path("/")) -> float:
    """How many GPUs' worth of work is going on, as far as the driver says."""
    percents: list[str] = []
    with suppress(OSError), trio.move_on_after(10):
        said = await trio.run_process(
            _QUERY, capture_stdout=True, stderr=subprocess.DEVNULL, check=False
        )
        for line in said.stdout.decode(errors="replace").splitlines():
            *names, percent = line.split(", ")
            if any(name in offered for name in names):
                percents.append(percent)
    if not percents:
        for card in root.glob("sys/class/drm/renderD*/device/gpu_busy_percent"):
            with suppress(OSError):
                percents.append((await trio.Path(card).read_text()).strip())
    # A card that is divided, or faulty, gives words in place of a number.
    return min(sum(int(each) for each in percents if each.isdecimal()) / 100, len(offered))
