"""An eBPF program that keeps a cgroup v2 from opening some character devices."""

import ctypes
import os
import struct
from collections.abc import Iterable

from hpcnode.launcher import syscalls

# From linux/bpf.h.
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_OVERRIDE = 1  # Attaching again then replaces it. Programs further up still apply.
_DEVCG_DEV_CHAR = 2
_LOAD_WORD, _AND, _MOVE, _JUMP_IF_OTHER, _EXIT = 0x61, 0x57, 0xB7, 0x55, 0x95


class _Instruction(ctypes.Structure):
    _fields_ = (
        ("code", ctypes.c_uint8),
        ("target", ctypes.c_uint8, 4),
        ("source", ctypes.c_uint8, 4),
        ("offset", ctypes.c_int16),
        ("constant", ctypes.c_int32),
    )


def _program(devices: Iterable[tuple[int, int]]) -> bytes:
    """It is given a device's kind, major and minor, and returns 1 to allow it."""
    code = [
        (_LOAD_WORD, 2, 1, 0, 0),
        (_AND, 2, 0, 0, 0xFFFF),
        (_LOAD_WORD, 3, 1, 4, 0),
        (_LOAD_WORD, 4, 1, 8, 0),
    ]
    for major, minor in devices:
        code += [
            (_JUMP_IF_OTHER, 2, 0, 4, _DEVCG_DEV_CHAR),
            (_JUMP_IF_OTHER, 3, 0, 3, major),
            (_JUMP_IF_OTHER, 4, 0, 2, minor),
            (_MOVE, 0, 0, 0, 0),
            (_EXIT, 0, 0, 0, 0),
        ]
    code += [(_MOVE, 0, 0, 0, 1), (_EXIT, 0, 0, 0, 0)]
    return b"".join(bytes(_Instruction(*fields)) for fields in code)


def deny(cgroup: str, devices: Iterable[tuple[int, int]]) -> None:
    """These, by major and minor, in place of any that were denied before. Raises `OSError`."""
    code = _program(sorted(devices))
    buffer, licence = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"")
    count = len(code) // ctypes.sizeof(_Instruction)
    addresses = ctypes.addressof(buffer), ctypes.addressof(licence)
    folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
    try:
        loading = struct.pack("=IIQQ", _PROG_TYPE_CGROUP_DEVICE, count, *addresses)
        program = syscalls.bpf(_PROG_LOAD, loading)
        try:
            attaching = struct.pack(
                "=IIII", folder, program, _ATTACH_CGROUP_DEVICE, _ALLOW_OVERRIDE
            )
            syscalls.bpf(_PROG_ATTACH, attaching)
        finally:
            os.close(program)
    finally:
        os.close(folder)
