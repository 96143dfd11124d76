"""The files and variables that make `mpiexec` use a task's nodes."""

from hpcnode.wire.node import Lease

VARIABLES: frozenset[bytes] = frozenset()


class Setup:
    def __init__(self, lease: Lease, cores: int, users: dict[bytes, bytes]) -> None:
        self.files: dict[bytes, bytes] = {}

    def variables(self, home: bytes) -> dict[bytes, bytes]:
        return {}

    def binding(self, cpus: tuple[int, ...]) -> dict[bytes, bytes]:
        return {}
