"""The head's core and its SQL with nothing round them, and a count of the work that they do."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import trio

from hpcnode.head.apply import apply, job_from, prepare, recover
from hpcnode.head.core.nodes import results, sessions
from hpcnode.head.events.batches import BatchEnded, Committed
from hpcnode.head.events.jobs import AdmittedJob, CancelJob, NewJob, NewTasks, Parents, RequeueJob
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.state.records import NodeRecord, Stored
from hpcnode.head.store import reads, writes
from hpcnode.head.views import selection
from hpcnode.model.checks.checked import check_added, check_change, check_new
from hpcnode.model.resources import NodeFacts
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.model.states import Cause, NodeState
from hpcnode.protocol.node import Result
from hpcnode.protocol.requests import Cancel, Instances
from tests.support.memory_database import MemoryDatabase

OWNER = Caller(Role.USER, "ann")


@contextmanager
def counting():
    """Calls of Python's functions and built-in ones."""
    work = SimpleNamespace(calls=0)

    def note(frame, event, argument):
        work.calls += event in ("call", "c_call")

    sys.setprofile(note)
    try:
        yield work
    finally:
        sys.setprofile(None)


class BareHead:
    """It has one node, of 8 cores and 64 GiB."""

    def __init__(self):
        self.database, self.state = MemoryDatabase(), recover(HeadConfig(), Stored(), 0.0)
        facts = NodeFacts(cores=8, memory=64 << 30, protocol=2)
        record = NodeRecord(name="ash", key_id="", facts=facts, approval=NodeState.READY)
        sessions.enter(self.state, record)
        self._connect()

    def restart(self):
        self.state = recover(HeadConfig(), trio.run(reads.everything_live, self.database), 0.0)
        self.state.queue.plan_from = 0.0
        self._connect()

    def _connect(self):
        self.node = self.state.nodes.changed["ash"] = self.state.node("ash")
        self.node.connected = self.node.info.available = True
        self.commit()

    def commit(self):
        changes = apply(self.state, BatchEnded()).changes
        trio.run(writes.commit, self.database, changes)
        apply(self.state, Committed(changes))
        return changes

    def new_job(self, tasks, origin=None, **terms):
        """The event, with all done that is done beside the loop."""
        spec, origin = JobSpec(tasks=tasks, exclusive=False, **terms), origin or Origin()
        prepared = prepare(spec, tasks, self.state.origins.find(origin), 0, 1, compress=True)
        parents = Parents({n: self.state.jobs.by_id[n].record for n in spec.parent_ids})
        return NewJob(OWNER, AdmittedJob(check_new(spec)), origin, parents, prepared=prepared)

    def submit(self, tasks, origin=None, **terms):
        job_id = apply(self.state, self.new_job(tasks, origin, **terms)).job.id
        job = self.state.jobs.by_id[job_id]
        self.commit()
        return job

    def add(self, job, *tasks):
        checked = check_added(job.record.spec, list(tasks), Origin())
        apply(self.state, NewTasks(OWNER, job.id, AdmittedJob(checked), Origin()))

    def cancel(self, job, task=None, **options):
        apply(self.state, CancelJob(OWNER, Cancel(Instances(job.id, task), **options)))

    def requeuing(self, job, task=None):
        """The event. A job that is done is read from the store, as `loaded`."""
        job = self.state.jobs.by_id.get(job.id) or self.stored(job)
        admitted = AdmittedJob(check_change(job.record.spec, selection.task_specs(job)))
        return RequeueJob(OWNER, Instances(job.id, task), admitted, loaded=job)

    def requeue(self, job, task=None):
        event = self.requeuing(job, task)
        apply(self.state, event)
        return event.loaded

    def end_what_is_leased(self, most=None):
        for lease_id, pool in list(self.node.leases.items())[:most]:
            lease = pool.record.leases[lease_id]
            ended = [Result(lease_id, at, Cause.SUCCESS, 0, 0.0, 0.0) for at in lease.positions]
            results.conclude(self.state, self.node, pool, lease, ended, 0.0)
        self.commit()

    def run(self, job):
        while not job.is_done:
            assert self.node.leases, "It is stuck."
            self.end_what_is_leased()

    def stored(self, job, task=None):
        stored = trio.run(reads.job_with_tasks, self.database, job.id, task)
        return job_from(self.state.origins, stored.jobs[0], stored)
