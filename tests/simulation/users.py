"""The clients of one head. They speak only by requests, and repeat each until it is answered."""

from collections import Counter
from itertools import count

from msgspec import msgpack, structs

from hpcnode.head.state.callers import Caller, Role
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.specs import Origin
from hpcnode.protocol import requests as r
from hpcnode.protocol.framing import encode
from tests.simulation.head import ADMIN

USERS = (ADMIN, *(Caller(Role.USER, name) for name in ("ann", "bo", "cy")))
_PATIENCE_SECONDS = 3


class Users:
    def __init__(self, world, head):
        self.world, self.head = world, head
        self.jobs = {}  # the acknowledged ones, by name
        self.owners = {}  # by job
        self.on_acknowledged = []
        self.open_requests = 0
        self.refused = set()  # types of request
        self._requeues = Counter()  # that were sent and not refused, by job
        self._keys = count(1)

    def may_have_requeued(self, job):
        return self._requeues[job] > 0

    def send(self, caller, request, on_result=lambda value: None, *, job=None):
        world, call = self.world, request.as_call(key=f"key {next(self._keys)}")
        world.note(f"{caller.name} sends {call.key}: {_in_brief(request)}", job)
        is_requeue, is_open = isinstance(request, r.Requeue), True
        self.open_requests += 1

        def take(reply):
            nonlocal is_open
            if reply.error and is_requeue:
                self._requeues[request.target.job] -= 1
            is_lost = world.is_faulty and world.chance(0.1)
            if is_lost or not is_open:
                return
            is_open = False
            self.open_requests -= 1
            try:
                value = reply.result(request.reply_type())
            except HpcnodeError as refusal:
                self.refused.add(type(request))
                world.note(f"{call.key} is refused: {refusal.cause}", job)
            else:
                world.note(f"{call.key} is done", job)
                on_result(value)

        def attempt():
            if is_open:
                if is_requeue:
                    self._requeues[request.target.job] += 1
                world.later(world.delay(), self.head.request, caller, call, take)
                world.later(_PATIENCE_SECONDS, attempt)

        attempt()

    def submit(self, caller, spec, **options):
        """Returns the job's name, which is its key in `jobs` once it is acknowledged."""
        name = f"job-{next(self._keys)}"
        request = r.CreateJob(structs.replace(spec, name=name), Origin(), **options)
        self.send(caller, request, lambda reply: self._acknowledged(caller, name, reply.job.id))
        return name

    def submit_all(self, caller, specs):
        """In one request, and then again those that the head did not come to."""

        def send(rest):
            def take(made):
                for spec, (job, _) in zip(rest, made, strict=False):
                    self._acknowledged(caller, spec.name, job)
                send(rest[len(made) :])

            if rest:
                self.send(caller, r.CreateJobs(rest, Origin()), take)

        send([structs.replace(spec, name=f"job-{next(self._keys)}") for spec in specs])

    def _acknowledged(self, caller, name, job):
        self.jobs[name], self.owners[job] = job, caller
        self.world.note(f"{name} is job {job}", job)
        for listener in self.on_acknowledged:
            listener(name, job)


def _in_brief(request):
    return f"{type(request).__name__} {msgpack.decode(encode(request))}"
