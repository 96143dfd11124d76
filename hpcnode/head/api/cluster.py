"""Requests about the cluster as a whole."""

import shutil
from collections import Counter
from typing import Any

from hpcnode.head.admission import filters
from hpcnode.head.events.cluster import ParamsSet
from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.runtime import known_heads
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.parts.notifications import media_of
from hpcnode.head.store import reads
from hpcnode.head.views import job_views, lost_jobs
from hpcnode.head.views.keys import expiry
from hpcnode.head.views.nodes import node_owners
from hpcnode.model.errors import Refused
from hpcnode.model.settings.params import Params, filter_programs
from hpcnode.model.states import NodeState, State
from hpcnode.model.terms import find_term, write_terms
from hpcnode.model.text import quoted
from hpcnode.model.views import ClusterView
from hpcnode.protocol import requests as r
from hpcnode.security.tls import show_fingerprint
from hpcnode.version import VERSION


@handles(r.ViewCluster, Access.USER)
async def view_cluster(head: Head, caller: Caller, request: r.ViewCluster) -> ClusterView:
    await head.engine.settled()
    jobs = await reads.job_counts(head.database)
    state = head.state
    nodes = Counter(node.state for node in state.nodes.by_name.values())
    infos = state.nodes.approved.values()
    held: Counter[str] = Counter()
    for allocation in state.queue.allocations.values():
        held.update(dict(allocation.licenses.named))
    now = state.wall(state.now)
    assert now is not None
    own_faults = [*head.engine.all_faults(), *head.part(SiteLinks).faults()]
    own_faults += node_owners.faults(state)
    notices = lost_jobs.notices(state)
    return ClusterView(
        name=state.site_name,
        release=VERSION,
        address=head.addresses[0],
        fingerprint=show_fingerprint(head.authority.fingerprint),
        time=now,
        nodes={each.value: nodes[each] for each in NodeState},
        cores=sum(m.capacity.cores for m in infos),
        cores_used=sum(m.capacity.cores - (0 if m.exclusive else m.free.cores) for m in infos),
        jobs={each.value: jobs.get(each, 0) for each in State},
        licenses={n: {"total": size, "used": held[n]} for n, size in state.config.licenses.items()},
        faults=[*own_faults, *job_views.node_faults(state), *notices],
        head_faults=[*own_faults, *notices],
        last_backup_at=state.wall(state.cluster.last_backup.get("")),
        warnings=expiry.warnings_for(state, caller)
        + (known_heads.warnings(head) if caller.admin else []),
        user=caller.name,
        is_admin=caller.admin,
        is_operator=caller.operator,
        notifies=bool(media_of(state.config.notify)),
        notice=state.cluster.notice.get("", ""),
    )


@handles(r.ListParams, Access.USER)
async def list_params(head: Head, caller: Caller, request: r.ListParams) -> dict[str, Any]:
    return write_terms(head.state.params)


@handles(r.SetParams, Access.ADMIN, writes=True)
async def set_params(head: Head, caller: Caller, request: r.SetParams) -> dict[str, Any]:
    for key, setting in request.values.items():
        if (name := find_term(Params, key).name) in filters.PARAMETERS:
            _check_programs(filter_programs(name, setting))
    head.engine.apply(ParamsSet(request.values))
    changed = {find_term(Params, key).name for key in request.values}
    filters.check_programs(head, changed.intersection(filters.PARAMETERS))
    return write_terms(head.state.params)


def _check_programs(paths: list[str]) -> None:
    for path in paths:
        if not shutil.which(path):
            raise Refused(
                f"{quoted(path)} is not a program on the head, so it cannot be a filter.",
                "Give the full path of an executable file.",
            )


@handles(r.ListEnv, Access.USER)
async def list_env(head: Head, caller: Caller, request: r.ListEnv) -> dict[str, str]:
    return dict(head.state.cluster.env)
