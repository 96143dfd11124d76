"""System calls that Python lacks: always, or when built for an old C library, as conda's is."""

import ctypes
import errno
import os

_libc = ctypes.CDLL(None, use_errno=True)
# The same on x86, Arm, POWER, RISC-V and s390.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _PIDFD_GETFD = 424, 434, 438
_CLOSE_ON_EXEC = 1
_SETGROUPS = {  # by `uname -m`
    "x86_64": 116,
    "aarch64": 159,
    "riscv64": 159,
    "loongarch64": 159,
    "ppc64le": 81,
    "ppc64": 81,
    "s390x": 206,
}
_BPF = {
    "x86_64": 321,
    "aarch64": 280,
    "riscv64": 280,
    "loongarch64": 280,
    "ppc64le": 361,
    "ppc64": 361,
    "s390x": 351,
}


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def memfd_create(name: str) -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create(name)
    return _checked(_libc.memfd_create(name.encode(), _CLOSE_ON_EXEC))


def pidfd_open(pid: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0))))


def pidfd_getfd(handle: int, descriptor: int) -> int:
    return _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_GETFD, handle, descriptor, 0))))


def pidfd_send_signal(handle: int, number: int) -> None:
    _checked(_libc.syscall(*map(ctypes.c_long, (_PIDFD_SEND_SIGNAL, handle, number, 0, 0))))


def bpf(command: int, attributes: bytes) -> int:
    number = _BPF.get(os.uname().machine)
    if number is None or ctypes.sizeof(ctypes.c_long) != 8:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    size = ctypes.c_long(len(attributes))
    return _checked(_libc.syscall(ctypes.c_long(number), ctypes.c_long(command), attributes, size))


def set_thread_groups(groups: list[int]) -> None:
    """The C library's `setgroups` would change every thread of the process."""
    number = _SETGROUPS.get(os.uname().machine)
    if number is None or ctypes.sizeof(ctypes.c_long) != 8:
        raise OSError(errno.ENOSYS, "A user's groups cannot be taken on with this processor type")
    array = (ctypes.c_uint * len(groups))(*groups)
    _checked(_libc.syscall(ctypes.c_long(number), ctypes.c_long(len(groups)), array))
