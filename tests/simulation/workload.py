"""The jobs that users submit, drawn at random."""

from msgspec import structs

from hpcnode.head.core.sharing.checks import check_fits_limits
from hpcnode.head.views.nodes import node_owners
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.states import Priority, State, TaskKind
from hpcnode.model.sweep import parse_sweep
from hpcnode.model.units import Span
from hpcnode.protocol import requests as r
from hpcnode.protocol.instances import ModifyInstances
from tests.simulation.head import ADMIN
from tests.simulation.reserving import Reserver
from tests.simulation.users import USERS

TEMPLATE = "narrow"
SECRETS = {"TOKEN": "hush"}
_OPEN_TO_ALL = [each for each in Priority if each.rank <= Priority.NORMAL.rank]

_GPU_TERMS = (
    {"gpus": 1},
    {"gpus": 2},
    {"gpus": 1, "gpu_model": ["h100"]},
    {"gpus": 1, "gpu_memory": 5},
    {"gpus_per_rank": 1},
    {"gpu_share": 2},
    {"gpu_share": 3},
)
# Its nodes may each get another share.
_UNEVEN_TERMS = (
    {"nodes": Span(2, 2), "cores": Span(3, 3)},
    {"nodes": Span(2, 2), "cores": Span(6, 6), "cores_per_rank": 2, "launch": "per-rank"},
    {"nodes": Span(2, 2), "cores": Span(3, 3), "gpus_per_rank": 1},
    {"nodes": Span(2, 2), "cores": Span(2, 2), "total_gpus": 3},
    {"cores": Span(3, 5), "max_cores_per_node": 2},
)


class Workload:
    def __init__(self, cluster):
        self.world, self.head, self.users = cluster.world, cluster.head, cluster.users
        self.node_names = [node.name for node in cluster.nodes]
        self.pick = self.world.random.choice
        self.reserver = Reserver(self.world, self.head, self.users, self.node_names)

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
            **(maybe(0.15, *_GPU_TERMS) or {}),
            runtime=maybe(0.15, 2.0, 10.0),
            exclusive=maybe(0.05, True),
            required_nodes=maybe(0.05, [self.pick(self.node_names)]),
            rerunnable=maybe(0.25, False),
            checkpointable=maybe(0.1, True),
            sweep=maybe(0.45, *map(parse_sweep, ("1-2", "1-5", "0-30:5", "1-24"))),
            max_parallel=maybe(0.08, 2),
        )
        if self.world.chance(0.06):
            gpu_terms = (name for terms in _GPU_TERMS for name in terms)
            plain = dict.fromkeys(("nodes", *gpu_terms))
            task = structs.replace(task, **plain | self.pick(_UNEVEN_TERMS))
        if self.world.has_short_tasks and task.sweep:
            task.command[1] = self.pick(("0.002", "0.002", "0.01"))
            task.sweep = parse_sweep(self.pick(("1-30", "1-80")))
        task.retries = maybe(0.2, 1, 2) if task.rerunnable is None else None
        names = [other.name for other in earlier if other.name and other.name < task.name]
        task.depend = maybe(0.6, *([name] for name in names), names) if names else None
        sweeps = [other for other in earlier if other.name in names and other.sweep]
        if sweeps and not task.depend:
            other = self.pick(sweeps)
            task.depend_each, task.sweep = [other.name], other.sweep
        return task

    def job(self, priorities):
        maybe, tasks = self.maybe, []
        for _ in range(self.pick((1, 1, 2, 3, 4))):
            tasks.append(self.task(tasks))
        if self.world.has_short_tasks and self.world.chance(0.25):
            commands = ([self.pick(("true",) * 9 + ("flaky",)), "0.002"] for _ in range(24))
            tasks += [TaskSpec(name="short", command=command) for command in commands]
        for kind in (TaskKind.NODE_PREP, TaskKind.NODE_RELEASE):
            if self.world.chance(0.08):
                tasks.append(TaskSpec(kind=kind, command=[self.pick(("true", "flaky")), "0.5"]))
        others = [[job] for job in self.users.jobs.values()]
        return JobSpec(
            tasks=tasks,
            exclusive=maybe(0.7, False),
            cores=maybe(0.2, Span(2, 2), Span(1, 4), Span(3, None), Span(None, 3)),
            priority=maybe(0.3, *priorities),
            runtime=maybe(0.5, 3.0, 15.0, 60.0),
            license=maybe(0.15, {"tool": 1}, {"tool": 2}, {"tool": 0}),
            run_until_canceled=maybe(0.04, True),
            fail_dependent_tasks=maybe(0.2, False),
            fail_on_task_failure=maybe(0.08, True),
            template=maybe(0.05, TEMPLATE),
            secret=maybe(0.08, list(SECRETS)),
            after=maybe(0.1, *others) if others else None,
            after_end=maybe(0.05, *others) if others else None,
        )

    def _instance_waits(self):
        live = self.head.state.jobs.by_id.values() if self.head.state else ()
        until = self.pick(("", "", ":end", ":failure", ":start"))
        index = self.pick((1, 2, 5))
        return [
            [f"{job.id}.{task.id}.{index}{until}"]
            for job in live
            for task in job.tasks
            if task.spec.sweep and job.id in self.users.owners
        ]

    def _plain_job(self):
        """Most of the others are refused or fail early, and so seldom compete for a loan."""
        cores = self.pick((1, 1, 2, 3, 4))
        task = TaskSpec(
            command=["true", "5"],
            cores=Span(cores, cores),
            sweep=self.maybe(0.3, parse_sweep("1-4")),
        )
        return JobSpec(
            tasks=[task], exclusive=self.maybe(0.8, False), runtime=self.maybe(0.6, 60.0)
        )

    def submit(self):
        owner = self.pick(USERS)
        if self.world.chance(0.08):
            specs = [self.pick((self._plain_job, self._pipeline))() for _ in range(3)]
            self.users.submit_all(owner, specs)
            return
        spec = self.job(list(Priority) if owner.admin else _OPEN_TO_ALL)
        if self.reserver.names:
            spec.reservation = self.maybe(0.3, *self.reserver.names)
            if self.world.chance(0.3):
                for task in spec.tasks:
                    task.runtime = task.runtime or 6.0
        if self.world.has_loans and self.world.chance(0.6):
            spec = self._plain_job()
        if self.world.has_loans and self.world.chance(0.55):
            spec.preemptible = True
            for task in spec.tasks:
                task.rerunnable = None
                if task.kind is None and not task.sweep:  # long enough to be in somebody's way
                    task.command[1] = self.pick(("5", "20"))
        if not spec.preemptible and self.world.chance(0.12):
            spec = self._pipeline()
        if (waits := self._instance_waits()) and self.world.chance(0.25):
            spec = self.pick((spec, self._plain_job()))
            spec.after_instances = self.pick(waits)
        secrets = SECRETS if spec.secret else {}
        self.users.submit(owner, spec, submit=self.world.chance(0.92), secrets=secrets)

    def _pipeline(self):
        """Sweeps whose instances wait for their counterparts, also in another job."""
        live = self.head.state.jobs.by_id.values() if self.head.state else ()
        others = [([job.id], t.spec.sweep) for job in live for t in job.tasks[:1] if t.spec.sweep]
        after_each, sweep = self.pick([*others, (None, parse_sweep("1-5"))])
        tasks = [
            TaskSpec(
                name=name,
                command=[self.pick(("true", "flaky")), self.pick(("0.01", "1"))],
                sweep=sweep,
                depend_each=[before] if before else None,
            )
            for before, name in [(None, "a"), ("a", "b"), ("b", "c")][: self.pick((1, 2, 3))]
        ]
        return JobSpec(
            tasks=tasks,
            after_each=after_each,
            exclusive=self.maybe(0.7, False),
            fail_dependent_tasks=self.maybe(0.2, False),
        )

    def tidy_up(self):
        """Let go of all that would rightly wait for ever."""
        self.users.send(ADMIN, r.ChangeNodes(self.node_names, "resume"))
        self.reserver.remove_all()
        live = {each.id: each for each in self.head.disk.records() if not each.state.has_ended}
        for job, record in live.items():
            is_orphan = any(other not in live for other, _ in record.waits_for or ())
            is_held = record.spec.hold or record.state is State.NOT_SUBMITTED
            if is_orphan or is_held or record.spec.run_until_canceled or self._is_shut_out(job):
                self.users.send(ADMIN, r.Cancel(r.Instances(job)), job=job)
            elif any(self.head.disk.progress(job, task).held for task in self.head.disk.specs(job)):
                self.users.send(ADMIN, ModifyInstances(r.Instances(job), hold=False), job=job)

    def _is_shut_out(self, job):
        state = self.head.state
        entry = state and state.jobs.by_id.get(job)
        if entry and state.config.limits and entry.record.state is State.QUEUED:
            # As when it must avoid the only nodes that are small enough for its limit.
            try:
                check_fits_limits(state, entry.record, entry.demand)
            except Refused:
                return True
        return entry and state.config.owners and node_owners.warnings_for(state, entry.demand)
