"""`python defective_head.py PLACE HPCNODE head ...` runs a head with a bug planted at PLACE.

It bites on whatever is called "cursed" (in planning, job 1), while `curse` lies beside the socket.
"""

import os
import runpy
import sys
from pathlib import Path

from hpcnode.head.auth import sealed
from hpcnode.head.core.nodes import results, sessions
from hpcnode.head.core.scheduling import dispatch
from hpcnode.scheduler.passes import SchedulingPass

PLACES = {
    "planning": (
        SchedulingPass,
        "assign",
        lambda _, demand, *rest: "cursed" if demand.id == 1 else "",
    ),
    "dispatch": (dispatch, "fill", lambda state, job: job.record.spec.name),
    "sending": (sealed, "for_dispatch", lambda head, job: job.name),
    "result": (results, "conclude", lambda state, node, pool, *_: pool.job.record.spec.name),
    "report": (results, "on_report", lambda state, node, report: node.name),
    "greeting": (sessions, "_stop_orphans", lambda state, node, held: node.name),
}


def plant(module, function, name_of):
    sound, curse = getattr(module, function), Path(os.environ["HPCNODE_SCHEDULER"]).parent / "curse"

    def defective(first, second, *rest, **options):
        if name_of(first, second, *rest) == "cursed" and curse.exists():
            raise ZeroDivisionError
        return sound(first, second, *rest, **options)

    setattr(module, function, defective)


if __name__ == "__main__":
    plant(*PLACES[sys.argv[1]])
    del sys.argv[:2]
    runpy.run_module("hpcnode", run_name="__main__")
