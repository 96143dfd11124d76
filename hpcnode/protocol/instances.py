"""Changes to some instances of a job, where `ModifyJob` changes it as a whole."""

from hpcnode.model.views import JobView
from hpcnode.protocol.acts import Act
from hpcnode.protocol.requests import Instances, Request


class ModifyInstances(Request[JobView]):
    """A hold lets what runs go on, and keeps it from starting again."""

    target: Instances
    hold: bool | None = None
    runtime: float | None = None  # for those that still wait; 0 is no limit

    def act(self) -> Act:
        verb = {True: "hold", False: "release", None: "modify"}[self.hold]
        return self.target.act(verb, runtime=self.runtime)
