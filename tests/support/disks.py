"""Disks that a test can fill."""

import errno
import subprocess

import pytest


class SmallDisk:
    def __init__(self, path, size):
        self.path = path
        path.mkdir(exist_ok=True)
        mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", str(path)]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("needs the right to mount")

    def fill(self):
        with open(self.path / "filler", "ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 16))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise

    def free(self):
        (self.path / "filler").unlink()


@pytest.fixture
def small_disk(folder):
    """Name it before `make_cluster`, so that the daemons are gone when it is unmounted."""
    disks = []

    def mount(path, size="4m"):
        disks.append(SmallDisk(path, size))
        return disks[-1]

    yield mount
    for disk in disks:
        subprocess.run(["umount", "--lazy", str(disk.path)], check=True)
