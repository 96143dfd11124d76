"""Users of the simulated cluster: what they submit, and how they meddle."""

from msgspec import structs

from hpcnode.head.core import nodes
from hpcnode.head.core.jobs import modifying, requeuing, stopping, submitting
from hpcnode.head.views import job_views
from hpcnode.head.views.task_views import TaskViewer
from hpcnode.model.checks.validation import check_job
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import Priority, TaskKind
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.protocol.requests import Cancel, Instances
from tests.simulation.world import Violation

OWNERS = ("root", "ann", "bo", "cy")


class Workload:
    def __init__(self, world, head, names):
        self.world, self.head, self.names = world, head, names
        self.pick = world.random.choice
        self.acknowledged = {}  # job id by request key, which is also the job's name
        self.requeued = set()
        self.open_requests = 0
        self._keys = 0

    def ask(self, what, action, answered=lambda key, value: None, job=None):
        """Repeat a request with the same key until its reply comes."""
        self._keys += 1
        self.open_requests += 1
        key, is_open = f"{what} {self._keys}", [True]

        def act(head):
            value = action(head, key)
            self.world.note(f"{key} is done for job {job or value}", job or value)
            return value

        def answer(value):
            if is_open and not (self.world.is_faulty and self.world.chance(0.1)):
                is_open.clear()
                self.open_requests -= 1
                answered(key, value)

        def send():
            if is_open:
                self.head.request(key, act, answer)
                self.world.later(3, send)

        send()

    def maybe(self, probability, *values):
        return self.pick(values) if self.world.chance(probability) else None

    def task(self, earlier):
        maybe = self.maybe
        command = self.pick(("true",) * 8 + ("flaky", "flaky", "false", "missing"))
        task = TaskSpec(
            name=self.pick("abcdef"),
            command=[command, str(self.pick((0.01, 0.1, 1, 5)))],
            cores=maybe(0.3, Span(2, 2), Span(1, 3), Span(3, 3), Span(5, 5)),
            nodes=maybe(0.1, Span(2, 2), Span(1, 2)),
            memory=maybe(0.15, 1, 3, 6),
            gpus=maybe(0.08, 1),
            runtime=maybe(0.15, 2.0, 10.0),
            exclusive=maybe(0.05, True),
            required_nodes=maybe(0.05, [self.pick(self.names)]),
            rerunnable=maybe(0.25, False),
            checkpointable=maybe(0.1, True),
            sweep=maybe(0.45, *map(parse_sweep, ("1-2", "1-5", "0-30:5", "1-24"))),
            max_parallel=maybe(0.08, 2),
        )
        if self.world.is_brisk and task.sweep:
            task.command[1] = self.pick(("0.002", "0.002", "0.01"))
            task.sweep = parse_sweep(self.pick(("1-30", "1-80")))
        task.retries = maybe(0.2, 1, 2) if task.rerunnable is None else None
        names = [name for name in earlier if name and name < task.name]
        task.depend = maybe(0.6, *([name] for name in names), names) if names else None
        return task

    def job(self):
        maybe, tasks = self.maybe, []
        for _ in range(self.pick((1, 1, 2, 3, 4))):
            tasks.append(self.task([task.name for task in tasks]))
        for kind in (TaskKind.NODE_PREP, TaskKind.NODE_RELEASE):
            if self.world.chance(0.08):
                tasks.append(TaskSpec(kind=kind, command=[self.pick(("true", "flaky")), "0.5"]))
        others = [[job] for job in self.acknowledged.values()]
        return JobSpec(
            tasks=tasks,
            exclusive=maybe(0.7, False),
            cores=maybe(0.2, Span(2, 2), Span(1, 4), Span(3, None), Span(None, 3)),
            priority=maybe(0.3, *Priority),
            runtime=maybe(0.5, 3.0, 15.0, 60.0),
            license=maybe(0.15, {"tool": 1}, {"tool": 2}, {"tool": 0}),
            run_until_canceled=maybe(0.04, True),
            fail_dependent_tasks=maybe(0.2, False),
            fail_on_task_failure=maybe(0.08, True),
            after=maybe(0.1, *others) if others else None,
            after_end=maybe(0.05, *others) if others else None,
        )

    def submit(self):
        spec, owner = self.job(), self.pick(OWNERS)

        def create(head, key):
            named = structs.replace(spec, name=key)
            check_job(named)
            self.world.note(f"{key} asks for {named}", head.state.counters.job + 1)
            return submitting.create(
                head.state, named, Origin(), owner, admin=owner == "root", submit=True,
                parents=parents_of(head, spec),
            ).id  # fmt: skip

        self.ask("submit", create, lambda key, job: job and self.acknowledged.update({key: job}))

    def meddle(self):
        if not self.acknowledged:
            return
        number = self.pick(list(self.acknowledged.values()))
        verb = self.pick(
            (self.cancel, self.requeue, self.requeue, self.modify, self.add, self.look)
        )
        action = verb(number)
        self.ask(verb.__name__, lambda head, _: action(head, head.job(number)) or 0, job=number)

    def _target(self, number):
        task = self.maybe(0.5, 1, 2)
        return Instances(number, task, self.maybe(0.4, parse_sweep("1-5:2")) if task else None)

    def cancel(self, number):
        flags = {flag: self.world.chance(0.12) for flag in ("force", "graceful", "finish")}
        request = Cancel(self._target(number), **flags)
        self.world.note(str(request), number)
        return lambda head, job: stopping.cancel(head.state, job, request, "a user")

    def requeue(self, number):
        target, failed_only = self._target(number), self.world.chance(0.2)

        def act(head, job):
            parents = parents_of(head, job.record.spec)
            requeuing.requeue(head.state, job, target, failed_only=failed_only, parents=parents)
            self.requeued.add(number)

        return act

    def modify(self, number):
        change = self.pick(
            (
                {"priority": self.pick(list(Priority))},
                {"runtime": self.pick((1.0, 30.0, 0.0))},
                {"hold": self.pick((True, False))},
                {"cores": self.pick((Span(1, 2), Span(4, 4)))},
                {"excluded_nodes": [self.pick(self.names)]},
            )
        )
        self.world.note(f"wants {change}", number)

        def act(head, job):
            spec = structs.replace(job.record.spec, **change)
            modifying.modify(head.state, job, spec, parents_of(head, spec))

        return act

    def add(self, number):
        task = self.task("ab")
        self.world.note(f"wants to add {task}", number)

        def act(head, job):
            check_job(JobSpec(tasks=[structs.replace(task, depend=None)]))
            submitting.add_tasks(head.state, job, [task], Origin())

        return act

    def look(self, number):
        def act(head, job):
            view = job_views.job_view(head.state, job.record)
            job_views.why(head.state, job.record)
            viewer = TaskViewer(head.state, job)
            times = [t for t in (view.submitted_at, view.started_at, view.ended_at) if t]
            counts = [n for v in (view, *map(viewer.whole, job.tasks)) for n in v.counts.values()]
            if times != sorted(times) or min(counts) < 0:
                raise Violation(2, f"job {number} is shown as {view}", number)

        return act

    def change_node(self, name, action):
        self.ask(
            f"{action} {name}",
            lambda head, _: (
                nodes.change(head.state, [head.state.nodes.by_name[name]], action, "") or 0
            ),
        )

    def tidy_up(self):
        """Let go of all that would rightly wait for ever."""

        def act(head, _):
            state = head.state
            nodes.change(state, list(state.nodes.by_name.values()), "resume", "")
            for job in list(state.jobs.by_id.values()):
                record, spec = job.record, job.record.spec
                is_orphan = any(
                    other not in state.jobs.by_id for other, _ in record.waits_for or ()
                )
                if not record.state.has_ended and (
                    spec.run_until_canceled or spec.hold or is_orphan
                ):
                    stopping.cancel(state, job, Cancel(Instances(job.id)), "the simulator")
            return 0

        self.ask("tidy up", act)


def parents_of(head, spec):
    live = head.state.jobs.by_id
    found = {n: live[n].record if n in live else head.disk.record(n) for n in spec.parent_ids}
    if None in found.values():
        raise BadInput("A job that was acknowledged is gone.")
    return found
