"""How busy a site is, and how soon a job should start there."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from math import inf
from operator import or_

from msgspec import convert

from hpcnode.head.forwarding import hosting
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.federation import followed_apps
from hpcnode.head.views.federation.sites import GUESSED_SECONDS
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.settings.sites import is_listed, terms_for
from hpcnode.model.systems import satisfies
from hpcnode.protocol.grid import AppFiles, FreeNode, SiteLoad
from hpcnode.scheduler.search.availability import least_cores
from hpcnode.scheduler.search.eligibility import resources_of
from hpcnode.scheduler.types import Demand, NodeInfo, cores_in
from hpcnode.version import PROTOCOL

_COUNTED_JOBS = 256
_MOST_WORK = 1e12


def work_of(demand: Demand) -> float:
    return max(1, least_cores(demand)) * (demand.runtime or GUESSED_SECONDS)


def is_usable(info: NodeInfo) -> bool:
    return info.available and not info.paused


def running_work(state: HeadState) -> float:
    work = 0.0
    for allocation in state.queue.allocations.values():
        cores = cores_in(allocation.held)
        if allocation.demand.exclusive:
            cores = sum(state.nodes.by_name[name].info.capacity.cores for name in allocation.held)
        left = GUESSED_SECONDS if allocation.ends_at is None else allocation.ends_at - state.now
        work += cores * max(left, 1.0)
    return work


def measure(state: HeadState, site: str) -> SiteLoad:
    """This site, as far as it is open to that one."""
    terms = terms_for(state.config, site)
    infos = [m for m in state.nodes.approved.values() if m.accounts and is_usable(m)]
    front = [work_of(demand) for demand in islice(state.queue.waiting.ordered(), _COUNTED_JOBS)]
    admitting = sum(guest.site == site for guest in state.sites.admitting.values())
    waiting = len(state.queue.waiting) + admitting + len(state.sites.arrivals.get(site, ()))
    mean_work = sum(front) / len(front) if front else GUESSED_SECONDS
    cores = cores_left = sum(info.capacity.cores for info in infos)
    if terms.cores is not None:
        cores, cores_left = min(cores, terms.cores), terms.cores - hosting.cores_taken(state, site)
    free_nodes = []
    for info in sorted(infos, key=lambda info: -info.free.cores)[:256]:
        free = min(cores_left, 0 if info.exclusive else info.free.cores)
        holds = any(owner.endswith(f"@{site}") for owner in info.account_holders)
        if free > 0 and (info.spare_accounts or holds):
            cores_left -= free
            # Under a limit of cores, guests share nodes.
            is_idle = not info.jobs or terms.cores is not None
            rest = info.free | NOTHING
            apps = sorted(info.dedicated_to)
            free_nodes.append(
                FreeNode(info.arch, free, rest.memory, rest.gpus, is_idle, apps, info.os)
            )
    virtual, most = virtual_jobs(state)
    offered = [app for app in sorted(state.config.apps) if is_listed(app, terms.apps)][:1024]
    return SiteLoad(
        protocol=PROTOCOL,
        cores=cores,
        free_cores=sum(free_node.cores for free_node in free_nodes),
        free_nodes=free_nodes,
        archs=sorted({info.arch for info in infos})[:64],
        systems=sorted({info.os for info in infos if info.os})[:64],
        waiting=waiting,
        running_work=_rough(running_work(state)),
        waiting_work=_rough(waiting * mean_work),
        apps=offered,
        app_files={app: convert(state.config.apps[app], AppFiles) for app in offered},
        virtual_jobs=virtual,
        max_virtual_jobs=most,
        shared_apps=followed_apps.shared_with(state, site) if terms.share_apps else {},
    )


def has_system(load: SiteLoad, wanted: str) -> bool:
    return not wanted or any(satisfies(system, wanted) for system in load.systems)


def _rough(work: float) -> float:
    """Two digits, so that the mere passing of time is seldom news."""
    return float(f"{min(work, _MOST_WORK):.2g}")


def virtual_jobs(state: HeadState) -> tuple[int, int]:
    """Jobs that run under virtual accounts now, and the size of all the pools."""
    jobs = {
        job_id
        for node in state.nodes.by_name.values()
        if node.record.tenants
        for job_id in node.info.jobs
        if state.jobs.by_id[job_id].record.owner in node.record.tenants
    }
    return len(jobs), sum(info.accounts for info in state.nodes.approved.values())


@dataclass(slots=True)
class _EstimatedNode:
    arch: str
    os: str
    dedicated_to: list[str]
    free: Resources
    is_idle: bool


@dataclass(slots=True)
class LoadEstimate:
    """A site's last word on its load, with the jobs that have been sent there since."""

    load: SiteLoad
    nodes: list[_EstimatedNode]
    waiting_work: float

    @classmethod
    def of(cls, load: SiteLoad) -> "LoadEstimate":
        nodes = []
        for node in load.free_nodes:
            free = Resources(node.cores, node.memory, node.gpus)
            nodes.append(_EstimatedNode(node.arch, node.os, node.dedicated_to, free, node.is_idle))
        return cls(load, nodes, load.waiting_work)

    @property
    def free_cores(self) -> int:
        return sum(node.free.cores for node in self.nodes)

    def wait(self, demand: Demand) -> float:
        """Seconds until the job should start; infinite if it never would."""
        load, wanted = self.load, demand.nodes
        if not load.cores or least_cores(demand) > load.cores:
            return inf
        if wanted.app and wanted.app not in load.apps:
            return inf
        if wanted.arch and wanted.arch not in load.archs:
            return inf
        if not has_system(load, wanted.os):
            return inf
        ahead = 0.0 if self._places(demand) else max(load.running_work, GUESSED_SECONDS / 60)
        return (ahead + self.waiting_work) / load.cores

    def add(self, demand: Demand) -> None:
        places, cores = self._places(demand), least_cores(demand)
        per_node = _most(requirement.per_node for requirement in demand.requirements)
        for place in places:
            taken = place.free.cores if demand.exclusive else min(place.free.cores, cores)
            place.free -= Resources(taken) + per_node
            place.is_idle = False
            cores -= taken
        if not places:
            self.waiting_work += work_of(demand)

    def _places(self, demand: Demand) -> list[_EstimatedNode]:
        if not demand.requirements:
            return []
        cores, wanted = least_cores(demand), demand.nodes
        nodes = max(requirement.min_nodes for requirement in demand.requirements)
        smallest = _most(resources_of(requirement, 1) for requirement in demand.requirements)
        found = []
        for place in self.nodes:
            if (
                place.free.contains(smallest)
                and (place.is_idle or not demand.exclusive)
                and wanted.arch in ("", place.arch)
                and satisfies(place.os, wanted.os)
                and (not place.dedicated_to or wanted.app in place.dedicated_to)
            ):
                found.append(place)
                cores -= place.free.cores
                if cores <= 0 and len(found) >= nodes:
                    return found
        return []


def _most(amounts: Iterable[Resources]) -> Resources:
    return reduce(or_, amounts, NOTHING)
