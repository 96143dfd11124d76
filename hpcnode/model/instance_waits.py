"""The entries of `after_instances`, such as `7.1.3` and `7.1.3:end`."""

import re
from typing import NamedTuple

from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted


class InstanceWait(NamedTuple):
    job: int
    task: int
    at_index: int
    until: str = ""  # end, failure or start; by default until it has Finished

    @classmethod
    def parse(cls, value: object) -> "InstanceWait":
        form = r"([0-9]{1,18})\.([0-9]{1,9})\.([0-9]{1,18})(?::(end|failure|start))?"
        if not (found := re.fullmatch(form, str(value))):
            raise BadInput(
                f"{quoted(value)} does not name an instance.",
                "Write 7.1.20 for index 20 of task 1 of job 7. Add :end, :failure or :start.",
            )
        return cls(int(found[1]), int(found[2]), int(found[3]), found[4] or "")

    @property
    def instance(self) -> str:
        return f"{self.job}.{self.task}.{self.at_index}"

    def __str__(self) -> str:
        return f"{self.instance}:{self.until}" if self.until else self.instance


INSTANCE_WAITS = kinds.list_of("JOB.TASK.INDEX", lambda value: str(InstanceWait.parse(value)), ",")
