"""Operating systems, written `ID:VERSION` with the `ID` and `VERSION_ID` of os-release(5)."""

import re
from functools import lru_cache

from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted

ANY_SYSTEM = "any"

_WORD = "[a-z0-9][a-z0-9._-]{0,63}"


def system_of(name: str, version: str) -> str:
    """A machine's system. What cannot be asked for is left out."""
    if not re.fullmatch(_WORD, name := name.lower()):
        return ""
    return f"{name}:{version}" if re.fullmatch(_WORD, version := version.lower()) else name


def _read(value: object) -> str:
    text: str = kinds.NAME.read(value).strip().lower()
    if not re.fullmatch(rf"{_WORD}(:{_WORD}\+?)?", text) or text.startswith(f"{ANY_SYSTEM}:"):
        raise BadInput(
            f"{quoted(value)} is not an operating system.",
            "Write it like debian, ubuntu:24.04, or rocky:8.6+ for that version or a later one.",
        )
    return text


SYSTEM = kinds.Kind("NAME[:VERSION[+]]", _read)


def _parts(version: str) -> list[tuple[int, str]]:
    """In an order where 8.10 follows 8.9."""
    parts = [part.lstrip("0") for part in re.split("[._-]", version)]
    return [(len(part), part) for part in parts]


@lru_cache(maxsize=1024)
def satisfies(system: str, wanted: str) -> bool:
    """`rocky:9` takes in 9.4. A machine that does not tell its system satisfies no wish."""
    if wanted in ("", ANY_SYSTEM):
        return True
    name, _, version = system.partition(":")
    wanted_name, _, wanted_version = wanted.partition(":")
    if name != wanted_name or not wanted_version:
        return name == wanted_name
    if not version:
        return False
    has, asked = _parts(version), _parts(wanted_version.removesuffix("+"))
    return has >= asked if wanted_version.endswith("+") else has[: len(asked)] == asked
