"""The container options, which are those of Slurm itself and of its plug-in Pyxis."""

import hashlib
import os
import re
from pathlib import Path

from hpcnode.cli.compat.slurm.options import Given
from hpcnode.model import containers
from hpcnode.model.errors import BadInput
from hpcnode.model.text import portable, quoted


def image_of(given: Given) -> str | None:
    name = given.last_of("container", "container-image") or ""
    return given.read(name, _registry_or_path if name == "container-image" else _path)


def _path(text: str) -> str:
    image: str = containers.IMAGE.read(portable(text))
    return image


def _registry_or_path(text: str) -> str:
    """For Pyxis, what is no path is `[REGISTRY#]IMAGE[:TAG]`."""
    is_file = text.startswith(("/", ".")) or text.endswith((".sif", ".sqsh", ".tar"))
    if is_file or os.path.exists(text):
        return _path(text)
    return _path(containers.REGISTRY + text.removeprefix(containers.REGISTRY).replace("#", "/", 1))


def mounts_of(given: Given) -> list[str] | None:
    return given.read("container-mounts", _mounts)


def _mounts(text: str) -> list[str]:
    mounts = []
    for entry in portable(text).split(","):
        # Of Pyxis's flags, as in ro+rprivate, only one decides what a program may do.
        if found := re.fullmatch(r"([^:]*:[^:]*):([\w+-]+)", entry):
            entry = found[1] + (":ro" if "ro" in found[2].split("+") else "")
        mounts.append(entry)
    checked: list[str] = containers.MOUNTS.read(mounts)
    return checked


def image_of_step(given: Given, scratch: str) -> str | None:
    """A later step may give only the --container-name of an earlier one."""
    image, name = image_of(given), given.get("container-name")
    if not name:
        return image
    note = Path(scratch, f"slurm_image_{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}")
    if scratch and note.exists():
        return note.read_text(errors="surrogateescape")
    if not image:
        raise BadInput(f"No earlier step has named a container {quoted(name)}.", "Give its image.")
    if scratch:  # Steps may start side by side.
        new = note.with_suffix(f".{os.getpid()}")
        new.write_text(
            image if "://" in image else os.path.abspath(image), errors="surrogateescape"
        )
        new.replace(note)
    return image
