"""What the daemon tells a shepherd of an attempt's container."""

from typing import NamedTuple

MountRequest = tuple[bytes, bytes, bool]  # source, target (or empty), and whether it is read-only


class ContainerRequest(NamedTuple):
    runtime: str  # apptainer or podman
    program: bytes
    image: bytes
    is_in_registry: bool
    cached: bytes  # where the image is unpacked, if it has to be
    mounts: list[MountRequest]
    explicit: set[bytes]  # the variables that were set or unset on purpose
    hpcnode: list[bytes]  # the words that start it on this node
    gpu_vendor: str  # empty if the task has no GPU
