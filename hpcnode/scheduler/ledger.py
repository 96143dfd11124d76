"""A pretended cluster that carries out plans, for replay and for forecasts."""

from dataclasses import replace

from hpcnode.scheduler.availability import merged
from hpcnode.scheduler.eligibility import is_guest
from hpcnode.scheduler.types import Allocation, Cluster, Demand, Grant, Holding, without


class Ledger:
    """Works on its own copy of `cluster`."""

    def __init__(self, cluster: Cluster) -> None:
        self.machines = {
            name: replace(m, jobs=set(m.jobs), account_holders=set(m.account_holders))
            for name, m in cluster.machines.items()
        }
        self.holdings = {job: replace(holding) for job, holding in cluster.holdings.items()}
        self.cluster = replace(cluster, machines=self.machines, holdings=self.holdings, hungry=())

    def grant(self, demand: Demand, grant: Grant, now: float) -> Holding:
        holding = self.holdings.get(demand.id)
        if holding is None:
            ends_at = now + demand.runtime if demand.runtime else None
            holding = self.holdings[demand.id] = Holding(demand, {}, ends_at)
        holding.allocation = merged(holding.allocation, grant.allocation)
        holding.spare = merged(holding.spare, grant.allocation)
        if grant.licenses:
            more = {name: holding.licenses.get(name, 0) + n for name, n in grant.licenses.items()}
            holding.licenses = holding.licenses | more
        for name, share in grant.allocation.items():
            machine = self.machines[name]
            machine.free -= share
            machine.jobs.add(demand.id)
            machine.exclusive |= demand.exclusive
            if is_guest(demand, machine) and demand.owner not in machine.account_holders:
                machine.account_holders.add(demand.owner)
                machine.spare_accounts -= 1
        return holding

    def give_back(self, job: int, part: Allocation) -> None:
        holding = self.holdings[job]
        holding.allocation = without(holding.allocation, part)
        holding.spare = without(holding.spare, part) if holding.allocation else {}
        owner = holding.demand.owner
        for name, share in part.items():
            machine = self.machines.get(name)
            if machine is None:
                continue
            machine.free += share
            if name not in holding.allocation:
                machine.jobs.discard(job)
                machine.exclusive &= bool(machine.jobs)
                if owner in machine.account_holders and not any(
                    self.holdings[other].demand.owner == owner
                    for other in machine.jobs
                    if other in self.holdings
                ):
                    machine.account_holders.remove(owner)
                    machine.spare_accounts += 1

    def end(self, job: int) -> None:
        self.give_back(job, self.holdings[job].allocation)
        del self.holdings[job]
