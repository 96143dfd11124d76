"""The PMIx library's server interface, in the binary layout that its versions 3 to 6 share."""

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int, c_size_t, c_uint16, c_uint32
from ctypes import c_void_p as pointer

from hpcnode.launcher import processes
from hpcnode.launcher.world.channel import WorldError

SUCCESS, NOT_SUPPORTED, DONE_AT_ONCE = 0, -47, -157
LAST_REAL_RANK = 2**32 - 52  # Higher ones stand for several, as the wildcard does.
BOOL, STRING, UINT16, UINT32, RANK, ARRAY = 1, 3, 13, 14, 40, 39
_INFO = 24
_SYSTEMS = "libpmix.so.2"
_MAPPED = re.compile(rb" (\d+) +(/.*/libpmix\.so[.\d]*)$", re.MULTILINE)

InfoEntry = tuple[str, int, "int | bytes | Sequence[InfoEntry]"]  # key, type and value


class PmixProcess(ctypes.Structure):
    _fields_ = (("namespace", c_char * 256), ("rank", c_uint32))


class _DataArray(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("size", c_size_t), ("array", pointer))


class _Data(ctypes.Union):
    _fields_ = (
        *(("flag", ctypes.c_bool), ("short", c_uint16), ("number", c_uint32)),
        *(("string", c_char_p), ("array", POINTER(_DataArray)), ("largest", pointer * 3)),
    )


class _Value(ctypes.Structure):
    _fields_ = (("type", c_uint16), ("data", _Data))


class _Info(ctypes.Structure):
    _fields_ = (("key", c_char * 512), ("flags", c_uint32), ("value", _Value))


_PROCESS = POINTER(PmixProcess)
Done = CFUNCTYPE(None, c_int, pointer)
Release = CFUNCTYPE(None, pointer)
Gathered = CFUNCTYPE(None, c_int, c_char_p, c_size_t, pointer, Release, pointer)
OnClient = CFUNCTYPE(c_int, _PROCESS, pointer, Done, pointer)
OnAbort = CFUNCTYPE(c_int, _PROCESS, pointer, c_int)
OnFence = CFUNCTYPE(
    c_int, _PROCESS, c_size_t, pointer, c_size_t, pointer, c_size_t, Gathered, pointer
)
OnOther = CFUNCTYPE(c_int)


class HostFunctions(ctypes.Structure):
    """`pmix_server_module_t`. The library refuses what would need one that is left out."""

    _fields_ = (
        *(("connected", OnClient), ("finalized", OnClient), ("abort", OnAbort)),
        *(("fence", OnFence), ("between", pointer * 15), ("job_control", OnOther)),
        ("later", pointer * 64),
    )


class InfoBuilder:
    """Owns the memory of the arrays that it makes."""

    def __init__(self) -> None:
        self._kept: list[object] = []

    def array(self, entries: Sequence[InfoEntry]) -> "tuple[ctypes.Array[_Info], c_size_t]":
        infos = (_Info * len(entries))()
        self._kept += (infos, entries)
        for info, (key, kind, value) in zip(infos, entries, strict=True):
            info.key, info.value.type, data = key.encode(), kind, info.value.data
            if isinstance(value, bytes):
                data.string = value
            elif isinstance(value, int):
                setattr(data, {BOOL: "flag", UINT16: "short"}.get(kind, "number"), value)
            else:
                inner = _DataArray(_INFO, len(value), ctypes.addressof(self.array(value)[0]))
                self._kept.append(inner)
                data.array = ctypes.pointer(inner)
        return infos, c_size_t(len(entries))


def load(world: str) -> ctypes.CDLL:
    """The library that the ranks have loaded suits them best. Any other speaks to them too."""
    for path in _candidates(world):
        with suppress(OSError):
            return ctypes.CDLL(path, os.RTLD_GLOBAL)  # Its plug-ins need its symbols.
    raise WorldError(
        f"The program needs a PMIx server, as Open MPI does, and {_SYSTEMS} cannot be loaded. "
        "Have the package libpmix2 (or pmix) installed there, or start the program with mpiexec."
    )


def _candidates(world: str) -> Iterator[str]:
    in_containers = []
    for process in processes.with_descendants([os.getppid()], processes.every_process()):
        folder = f"/proc/{process.pid}"
        found = _MAPPED.search(_read(f"{folder}/maps"))
        if found and world.encode() in _read(f"{folder}/environ"):
            path = os.fsdecode(found[2])
            with suppress(OSError):
                if os.stat(path).st_ino == int(found[1]):
                    yield path
            in_containers.append(f"{folder}/root{path}")
    yield _SYSTEMS
    yield from in_containers[:1]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
