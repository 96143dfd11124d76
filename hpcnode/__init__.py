"""A batch scheduler for Linux clusters. `hpcnode.connect()` is the way in from Python."""

# Every command and role imports this package, so the names below are loaded on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcnode.client.cluster import Cluster, connect
    from hpcnode.client.jobs import Job, Task
    from hpcnode.model.errors import (
        BadInput,
        HpcnodeError,
        LoginNeeded,
        NotFound,
        NotPermitted,
        Refused,
        TimedOut,
        Unreachable,
    )
    from hpcnode.model.states import State
    from hpcnode.model.views import GpuView, JobEvent, JobStats, JobView, NodeView, Output, TaskView
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name == "__version__":
            return import_module("hpcnode.version").VERSION
        if name in __all__:
            for home in _HOMES:
                if found := getattr(import_module(f"hpcnode.{home}"), name, None):
                    return found
        raise AttributeError(f"module 'hpcnode' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__


_HOMES = ("model.errors", "model.states", "model.views", "client.jobs", "client.cluster")

__all__ = [
    "BadInput",
    "Cluster",
    "GpuView",
    "HpcnodeError",
    "Job",
    "JobEvent",
    "JobStats",
    "JobView",
    "LoginNeeded",
    "NodeView",
    "NotFound",
    "NotPermitted",
    "Output",
    "Refused",
    "State",
    "Task",
    "TaskView",
    "TimedOut",
    "Unreachable",
    "connect",
]
