import os
import select
import signal
import subprocess

import pytest

from hpcnode.launcher import syscalls


def test_a_process_is_signalled_and_awaited_through_its_handle():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        handle = syscalls.pidfd_open(process.pid)
        syscalls.pidfd_send_signal(handle, signal.SIGTERM)
        assert select.select([handle], [], [])[0] == [handle]
        assert process.wait() == -signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        syscalls.pidfd_send_signal(handle, signal.SIGTERM)
    os.close(handle)


def test_a_file_in_memory_needs_no_help_from_python(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(syscalls.memfd_create("key"), "wb", buffering=0) as file:
        assert file.write(b"secret") == 6 and not os.get_inheritable(file.fileno())
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:key")
