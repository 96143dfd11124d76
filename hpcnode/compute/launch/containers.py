"""Which container runtime this node has, and a task's container as its shepherd is told of it."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from hpcnode.compute.launch.commands import CommandCompiler
from hpcnode.compute.state.effects import Start
from hpcnode.installation import own_command
from hpcnode.launcher.containers.request import ContainerRequest
from hpcnode.model.containers import REGISTRY, read_mount
from hpcnode.model.text import native_bytes, quoted
from hpcnode.protocol.steps import StepContainer


@dataclass
class ContainerSupport:
    images_dir: str  # it has a folder for each job that fetches or unpacks images
    program: str = ""

    def find_runtime(self, configured: str) -> str:
        """Returns a fault for the administrator, if there is one."""
        names = [configured] if configured else ["apptainer", "podman"]
        found = (shutil.which(name) for name in names if name != "none")
        self.program = next(map(os.path.abspath, filter(None, found)), "")
        if self.program or configured in ("", "none"):
            return ""
        return (
            f"The container runtime {quoted(configured, 200)} is not a program on this node. "
            "Correct [containers] runtime in its configuration."
        )

    @property
    def runtime(self) -> str:
        """Empty if the node has none."""
        is_podman = "podman" in os.path.basename(self.program)
        return self.program and ("podman" if is_podman else "apptainer")

    def for_step(self, container: StepContainer, has_gpus: bool) -> list[str]:
        """The words to put before a step's command: see `launcher.containers.for_step`."""
        settings = {
            "runtime": self.runtime,
            "program": self.program,
            "image": os.fsdecode(native_bytes(container.image)),
            "is_in_registry": container.image.startswith(REGISTRY),
            "mounts": [read_mount(os.fsdecode(native_bytes(one))) for one in container.mounts],
            "explicit": container.explicit,
            "hpcnode": own_command(),
            "gpu_vendor": _loaded_driver() if has_gpus else "",
        }
        return [*own_command(), "__contain", json.dumps(settings)]

    def folder_of(self, start: Start) -> str:
        """Each job fetches for itself, so it sees what a tag means now, with its owner's logins."""
        account = quote(native_bytes(start.job.account))  # An overlay's path has no backslash.
        return f"{self.images_dir}/{start.job.id}.{account}"


class PreparedContainer:
    """`ours` names the variables that hpcnode gives all instances, which no image overrides."""

    def __init__(
        self, start: Start, compiler: CommandCompiler, support: ContainerSupport, ours: set[bytes]
    ) -> None:
        spec, job, self._support = start.lease.spec, start.job, support
        self._image = compiler.path(spec.container)
        self._is_in_registry = (spec.container or "").startswith(REGISTRY)
        self._mounts = [
            (compiler.path(mount.source), compiler.path(mount.target), mount.is_read_only)
            for mount in map(read_mount, spec.mount or ())
        ]
        self._hpcnode = list(map(os.fsencode, own_command()))
        named = (*job.env, *job.secrets, *(spec.env or ()), *(spec.unset_env or ()))
        self._explicit = ours.union(map(native_bytes, named))

    def request(self, start: Start, values: Mapping[bytes, Any], workdir: bytes) -> tuple[Any, ...]:
        """`values` are the instance's own variables, and its index."""
        support, image = self._support, self._image % values
        source = image if self._is_in_registry else os.path.join(workdir, image)
        key = hashlib.sha256(support.runtime.encode() + source).hexdigest()[:20]
        request = ContainerRequest(
            runtime=support.runtime,
            program=os.fsencode(support.program),
            image=image,
            is_in_registry=self._is_in_registry,
            cached=os.fsencode(f"{support.folder_of(start)}/{key}"),
            mounts=[(a % values, b % values, read_only) for a, b, read_only in self._mounts],
            explicit=self._explicit.union(values),
            hpcnode=self._hpcnode,
            gpu_vendor=_loaded_driver() if start.grant.gpus else "",
        )
        return tuple(request)


def _loaded_driver() -> str:
    """Cards may be declared with no driver, for which a runtime would find no libraries."""
    drivers = {"nvidia": "/dev/nvidiactl", "amd": "/dev/kfd"}
    return next((vendor for vendor, device in drivers.items() if os.path.exists(device)), "")
