"""What the terms `container` and `mount` may hold."""

import re
from typing import NamedTuple

from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted

REGISTRY = "docker://"
_LONGEST = 4096


class Mount(NamedTuple):
    source: str
    target: str  # empty for the source's own path
    is_read_only: bool


def read_mount(text: str) -> Mount:
    source, target, mode = [*text.split(":", 2), "", ""][:3]
    if not source or mode not in ("", "ro", "rw") or len(text) > _LONGEST:
        raise BadInput(
            f"{quoted(text)} is not a mount.",
            "Write SRC, SRC:DST or SRC:DST:ro, with one --mount for each.",
        )
    if target and not (target.startswith("/") and target.strip("/.")):
        raise BadInput(
            f"{quoted(target)} is no place for a mount.",
            "Write SRC:DST or SRC:DST:ro, with a full path below / as DST.",
        )
    return Mount(source, target, mode == "ro")


def _mount(value: object) -> str:
    text: str = kinds.PATH.read(value)
    read_mount(text)
    return text


def _image(value: object) -> str:
    text: str = kinds.PATH.read(value)
    is_named = re.fullmatch(rf"{REGISTRY}[\w\[{{][\w.:/@\[\]{{}}-]*", text, re.ASCII)
    if not 0 < len(text) <= _LONGEST or (re.match(r"[\w-]+://", text) and not is_named):
        raise BadInput(
            f"{quoted(text)} is not an image.",
            "Give an image file, an unpacked folder, or docker://NAME[:TAG].",
        )
    return text


IMAGE = kinds.Kind("IMAGE", _image)
MOUNTS = kinds.list_of("SRC[:DST[:ro]]", _mount, None)
