"""Invariant 6: each plan is compared with one that leaves the later jobs out."""

from dataclasses import replace
from math import inf

from hpcnode.model.resources import NOTHING
from hpcnode.scheduler.passes import place_of_undersized
from hpcnode.scheduler.planner import plan
from hpcnode.scheduler.search.placement import is_undersized
from hpcnode.scheduler.types import Allocation
from tests.simulation.invariants import require
from tests.simulation.invariants.loans import as_if_nothing_were_lent


def checked_plan(decide):
    """Wrap the policy: what it gives to later jobs must not put off the first that waits."""

    def checked(cluster, waiting, now):
        waiting = list(waiting)
        decided = decide(cluster, waiting, now)
        cluster, waiting, grants = as_if_nothing_were_lent(cluster, waiting, decided, now)
        granted = {grant.job for grant in grants}
        for place, demand in enumerate(waiting if granted else ()):
            if demand.id not in granted and _is_under_a_limit(cluster, demand):
                break  # It may have stepped aside, or be the head with fewer places to go.
            if demand.id in granted or _waits_aside(cluster, demand, now):
                continue
            later = {other.id for other in waiting[place:] if not other.reservation} & granted
            if not later:
                break
            # A running job that cannot hold one of its tasks queues too, and may be the head.
            if any(
                job not in granted
                and is_undersized(cluster.allocations[job], cluster.nodes)
                and place_of_undersized(cluster.allocations[job]) < (-demand.rank, demand.id)
                for job in cluster.wants_more
            ):
                break
            earlier = [grant for grant in grants if grant.job not in later]
            promised = _earliest_start(cluster, waiting, earlier, demand, now)
            if promised is not None:
                start = _earliest_start(cluster, waiting, grants, demand, now)
                require(
                    start <= promised, 6, f"jobs {later} delay it by {start - promised}", demand.id
                )
                break
            if _earliest_start(_with_all_accounts(cluster), waiting, earlier, demand, now):
                break  # It is the head, but has no promised time while it waits for orphans.
        return decided

    return checked


def _is_under_a_limit(cluster, demand):
    return cluster.limits and cluster.limits.limits.allowances(demand.owner, demand.names)


def _waits_aside(cluster, demand, now):
    """For its own reservation, or for one that would keep it off even idle nodes."""
    if cluster.timeline is None:
        return False
    return demand.reservation or not _starts_beside(cluster, {}, demand, now)


def _starts_beside(cluster, running, demand, now):
    infos = {name: _node_under(m, running) for name, m in cluster.nodes.items()}
    alone = replace(cluster, nodes=infos, allocations=running, wants_more=(), in_reservations=tuple)
    return plan(alone, [demand], now).assignments


def _with_all_accounts(cluster):
    infos = {
        name: replace(info, spare_accounts=info.accounts - len(info.account_holders))
        for name, info in cluster.nodes.items()
    }
    return replace(cluster, nodes=infos)


def _earliest_start(cluster, waiting, grants, demand, now):
    """By trying each moment at which a limit ends. None if it fits no node that is Ready."""
    demands = {each.id: each for each in waiting}
    allocations = {
        job: replace(held, held=dict(held.held)) for job, held in cluster.allocations.items()
    }
    for grant in grants:
        if grant.job not in allocations:
            new = demands[grant.job]
            allocations[grant.job] = Allocation(new, {}, new.runtime and now + new.runtime)
        held = allocations[grant.job]
        held.licenses += grant.licenses
        for name, share in grant.placement.items():
            held.held[name] = held.held.get(name, NOTHING) + share
    ends = {
        job: (h.ends_at or inf) if h.demand.requirements else now for job, h in allocations.items()
    }
    timeline = cluster.timeline
    for job, held in allocations.items():
        if held.demand.reservation and (period := timeline.period_of(held.demand.reservation, now)):
            ends[job] = min(ends[job], period.end)
    period_ends = timeline.ends(now) if timeline else ()
    for moment in sorted({now, *period_ends, *(max(end, now) for end in ends.values())}):
        left = {job: held for job, held in allocations.items() if ends[job] > moment}
        if _starts_beside(cluster, left, demand, moment if timeline and moment < inf else now):
            return moment
    return None


def _node_under(info, allocations):
    here = {job: held for job, held in allocations.items() if info.name in held.held}
    guests = {held.demand.owner for held in here.values()} & info.unknown_users
    # Accounts that are withheld while orphans die have no known end, like a job with no limit.
    accounts = info.spare_accounts + len(info.account_holders)
    return replace(
        info,
        free=info.capacity - sum((h.held[info.name] for h in here.values()), NOTHING),
        available=info.available or info.reconnecting,
        reconnecting=False,
        jobs=set(here),
        exclusive=any(held.demand.exclusive for held in here.values()),
        account_holders=guests,
        spare_accounts=max(0, accounts - len(guests)),
    )
