"""CPU time in the head's core with 100,000 queued jobs of 200 users, with and without limits.

Run it alone, at any size, with `python -m tests.bench.limits JOBS`.
"""

import gc
import statistics
import sys
import time

from msgspec import structs

from hpcnode.head.apply import apply, recover
from hpcnode.head.core.nodes import results, sessions
from hpcnode.head.core.scheduling import cycle
from hpcnode.head.events.jobs import AdmittedJob, NewJob
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.state.records import NodeRecord, Stored
from hpcnode.model.checks.checked import check_new
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.sharing import SharingLimit
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Cause, NodeState
from hpcnode.model.who import Who
from hpcnode.protocol.node import Result
from tests.bench import report
from tests.bench.rig import Finding

USERS, NODES = 200, 51
_EACH = SharingLimit(name="all", who=Who(("*",)), cores=8, queued_jobs=1_000_000)
_CASES = {
    "no limits": (),
    "8 cores each": (_EACH,),
    "1,600 cores in all": (structs.replace(_EACH, per="all", cores=1600),),
}


def fill(limits, jobs):
    """The state, and the seconds that each submission took."""
    state = recover(HeadConfig(limits=limits), Stored(), 0.0)
    for number in range(NODES):
        facts = NodeFacts(cores=32, memory=64 << 30)
        record = NodeRecord(name=f"n{number}", key_id="", facts=facts, approval=NodeState.READY)
        sessions.enter(state, record)
        node = state.nodes.by_name[record.name]
        node.connected = node.info.available = True
    spec = JobSpec(tasks=[TaskSpec(command=["true"])], exclusive=False, runtime=3600.0)
    job, origin = AdmittedJob(check_new(spec, Origin())), Origin()
    callers = [Caller(Role.USER, f"user{number}") for number in range(USERS)]
    began = time.process_time()
    for number in range(jobs):
        apply(state, NewJob(callers[number % USERS], job, origin))
    return state, (time.process_time() - began) / jobs


def one_pass(state):
    """After a job's end, so that it starts one."""
    pool, lease = state.jobs.by_id[next(iter(state.queue.allocations))].leases()[0]
    result = Result(lease.id, 0, Cause.SUCCESS, 0, 0.0, 0.0)
    results.conclude(state, state.node(pool.record.node), pool, lease, [result], 0.0)
    cycle.advance_touched(state)
    state.queue.replan = True
    began = time.process_time()
    cycle.schedule(state)
    return time.process_time() - began


def measure(limits, jobs, rounds):
    """The seconds of a submission, and of the pass after a job's end."""
    gc.collect()
    gc.disable()
    try:
        state, submitting = fill(limits, jobs)
        cycle.schedule(state)
        passes = [one_pass(state) for _ in range(4 * rounds + 1)]
    finally:
        gc.enable()
    return submitting, statistics.median(passes)


def under_limits(rounds, jobs=100_000):
    figures = {title: measure(limits, jobs, rounds) for title, limits in _CASES.items()}
    plain = figures["no limits"]
    worst = max(each[at] / plain[at] for each in figures.values() for at in (0, 1))
    measured = "; ".join(
        f"{title}: submit {submitting * 1e6:.0f} µs, pass {passing * 1e3:.2f} ms"
        for title, (submitting, passing) in figures.items()
    )
    work = "100,000 jobs of 200 users under limits, CPU time in the core"
    yield Finding(work, measured, "2 times no limits", worst <= 2)


if __name__ == "__main__":
    print(*map(report.row, under_limits(5, int(sys.argv[1]))))
