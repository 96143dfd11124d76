"""The caller's environment, as it was before our own shell and interpreter changed it."""

import os
from binascii import a2b_base64

_SAVED = b"_HPCNODE_SAVED"  # by start.sh: the pid, and how many numbered parts there are
_AT_START = dict(os.environb)


def restore() -> None:
    """Make `os.environ` the caller's, byte for byte."""
    pid, _, count = os.environb.get(_SAVED, b"").partition(b":")
    if pid == b"%d" % os.getpid() and count.isdigit() and int(count):
        parts = (os.environb[b"%s_%d" % (_SAVED, n)] for n in range(int(count)))
        callers = _parse(a2b_base64(b"".join(parts)))
    else:
        callers = {n: v for n, v in os.environb.items() if not n.startswith(_SAVED)}
        if b"LC_CTYPE" in callers:
            _undo_locale_coercion(callers)
    for name in os.environb.keys() - callers.keys() - {b""}:
        del os.environb[name]
    os.environb.update(callers)


def of_interpreter(name: str) -> str | None:
    """A variable as this interpreter was given it, which may not be as the caller has it."""
    value = _AT_START.get(os.fsencode(name))
    return None if value is None else os.fsdecode(value)


def _undo_locale_coercion(env: dict[bytes, bytes]) -> None:
    """Where it finds the C locale, Python sets LC_CTYPE for itself."""
    try:
        with open("/proc/self/environ", "rb") as file:
            given = _parse(file.read())
    except OSError:
        return
    if b"LC_CTYPE" in given:
        env[b"LC_CTYPE"] = given[b"LC_CTYPE"]
    else:
        del env[b"LC_CTYPE"]


def _parse(block: bytes) -> dict[bytes, bytes]:
    env: dict[bytes, bytes] = {}
    for entry in block.split(b"\0"):
        name, has_value, value = entry.partition(b"=")
        if name and has_value:
            env.setdefault(name, value)
    return env
