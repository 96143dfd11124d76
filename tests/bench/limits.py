"""CPU time in the head's core with 100,000 queued jobs of 200 users, with and without limits.

Run it with `python -m tests.bench.limits [JOBS]`.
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

JOBS, USERS, NODES = int(sys.argv[1]) if sys.argv[1:] else 100_000, 200, 51
LIMIT = SharingLimit(name="all", who=Who(("*",)), cores=8, queued_jobs=JOBS)
CASES = {
    "no limits": (),
    "8 cores each": (LIMIT,),
    "1,600 cores in all": (structs.replace(LIMIT, per="all", cores=1600),),
}


def fill(limits):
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
    for number in range(JOBS):
        apply(state, NewJob(callers[number % USERS], job, origin))
    return state, (time.process_time() - began) / JOBS


def one_pass(state, *, after_an_end):
    """After an end it starts one job."""
    if after_an_end:
        pool, lease = state.jobs.by_id[next(iter(state.queue.allocations))].leases()[0]
        result = Result(lease.id, 0, Cause.SUCCESS, 0, 0.0, 0.0)
        results.conclude(state, state.node(pool.record.node), pool, lease, [result], 0.0)
        cycle.advance_touched(state)
    state.queue.replan = True
    began = time.process_time()
    cycle.schedule(state)
    return time.process_time() - began


def main():
    gc.disable()
    for title, limits in CASES.items():
        gc.collect()
        state, submitting = fill(limits)
        cycle.schedule(state)
        plain, woken = (
            statistics.median(one_pass(state, after_an_end=ended) for _ in range(21))
            for ended in (False, True)
        )
        print(
            f"{title}: {submitting * 1e6:.0f} µs a submission; {plain * 1e3:.3f} ms a pass, and "
            f"{woken * 1e3:.3f} ms after a job's end; {len(state.queue.allocations):,} running"
        )


if __name__ == "__main__":
    main()
