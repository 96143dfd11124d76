"""Each limit with its use."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import chain

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import planning
from hpcnode.head.views.sharing import hours
from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.settings.sharing import AMOUNTS
from hpcnode.model.who import PROJECT, JobNames
from hpcnode.protocol.admin.limit_views import LimitView
from hpcnode.scheduler.rules.limit_set import Allowance
from hpcnode.scheduler.search.limit_sums import Ledger
from hpcnode.scheduler.types import Demand


def limit_views(state: HeadState, user: str, names: JobNames, *, only: bool) -> list[LimitView]:
    """A row for each user who has any use, and for `user`. With `only`, for no other."""
    cluster = planning.cluster(state)
    if cluster.limits is None:
        return []
    ledger, views = Ledger(cluster, cluster.limits), []
    active = set(state.usage.queued)
    for allocation in cluster.allocations.values():
        active.update(ledger.allowances(allocation.demand))
    for limit in state.config.limits:
        users = {each.user for each in active if each.limit == limit}
        if limit.counts_hours:
            shared = Allowance(limit, "").key
            users |= {key[len(shared) :] for key in state.usage.hours if key.startswith(shared)}
        binds = limit.who.matches(names) or any(
            _may_charge(state, name.removeprefix(PROJECT), names)
            for name in limit.who.names
            if name.startswith(PROJECT)
        )
        if only and not binds:
            continue
        users = {user} if only else (users | {user} if binds else users) - {""}
        if limit.per == "all" or not users:
            users = {""}
        views += [_view(state, ledger, Allowance(limit, name)) for name in sorted(users)]
    return views


def limits_on(state: HeadState, jobs: Mapping[str, Iterable[Demand]]) -> dict[str, list[LimitView]]:
    """By owner, the limits that bind any of those jobs."""
    cluster = planning.cluster(state)
    if cluster.limits is None:
        return {}
    ledger = Ledger(cluster, cluster.limits)
    view = cache(partial(_view, state, ledger))
    return {
        owner: [view(each) for each in dict.fromkeys(chain(*map(ledger.allowances, demands)))]
        for owner, demands in jobs.items()
    }


def _may_charge(state: HeadState, name: str, names: JobNames) -> bool:
    project = state.config.projects.get(name)
    return project is None or project.members is None or project.members.matches(names)


def _view(state: HeadState, ledger: Ledger, allowance: Allowance) -> LimitView:
    limit, in_use, charged = allowance.limit, ledger.in_use(allowance), ledger.charged(allowance)
    gpus = in_use.amount.gpus / WHOLE_CARD
    used = {
        "cores": in_use.amount.cores,
        "gpus": int(gpus) if gpus.is_integer() else gpus,
        "memory": in_use.amount.memory,
        "nodes": len(in_use.nodes()),
        "running_jobs": len(in_use.holdings),
        "queued_jobs": state.usage.queued[allowance],
        "core_hours": charged.core_seconds / 3600,
        "gpu_hours": charged.gpu_seconds / 3600,
    }
    most = {name: value for name in AMOUNTS if (value := getattr(limit, name)) is not None}
    ends = hours.period_of(state, limit.period).ends - state.skew if limit.counts_hours else None
    return LimitView(
        name=limit.name,
        who=list(limit.who.names),
        per=limit.per,
        user=allowance.user or None,
        borrow=limit.borrow,
        limits=most,
        used={name: value for name, value in used.items() if name in most},
        period=limit.period if limit.counts_hours else None,
        period_ends=state.wall(ends),
    )
