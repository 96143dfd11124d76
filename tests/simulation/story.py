"""A cluster for scripts: nothing goes wrong in it but what the script does."""

from hpcnode.model.resources import NodeFacts
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.units import Span
from hpcnode.version import PROTOCOL
from tests.simulation.cluster import SimCluster


class Story:
    def __init__(self, world, make=SimCluster, **params):
        world.is_faulty = False
        self.world, self.cluster = world, make(world, **params)
        self.ask = self.cluster.head.ask

    def add_node(self, cores, accounts=(), protocol=PROTOCOL, cards=()):
        return self.cluster.add_node(
            NodeFacts(
                cores=cores,
                memory=8,
                virtual_accounts=accounts,
                protocol=protocol,
                gpus=len(cards),
                cards=cards,
            )
        )

    def submit(self, owner, *tasks, **terms):
        users = self.cluster.users
        name = users.submit(owner, JobSpec(tasks=list(tasks), exclusive=False, **terms))
        self.run_until(lambda: name in users.jobs)
        return users.jobs[name]

    def run_for(self, seconds):
        self.world.run_until(self.world.now + seconds)

    def run_until(self, condition):
        assert self.world.run_until(self.world.now + 300, condition), "It never happens."

    def jobs_on(self, node):
        return {process.start.job.id for process in node.running}

    def state_of(self, job):
        return self.cluster.head.disk.record(job).state


def task(seconds, cores=1, **terms):
    return TaskSpec(command=["steady", str(seconds)], cores=Span(cores, cores), **terms)
