"""Paths that mean another file to each process that opens them."""

import re

_NAMED = {"/dev/stdin": 0, "/dev/stdout": 1, "/dev/stderr": 2}


def descriptor_in(path: str) -> int | None:
    """The descriptor that a path such as /dev/stdout or /dev/fd/63 stands for."""
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/([0-9]{1,9})", path)
    return int(numbered[1]) if numbered else _NAMED.get(path)
