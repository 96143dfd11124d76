"""Requests about the cluster as a whole."""

from collections import Counter
from typing import Any

from hpcnode.head.callers import Caller
from hpcnode.head.core import settings, views
from hpcnode.head.handlers.registry import Access, handles
from hpcnode.head.service import Head
from hpcnode.head.store import reads
from hpcnode.model.states import NodeState, State
from hpcnode.model.terms import write_terms
from hpcnode.model.views import ClusterView
from hpcnode.security.tls import show_fingerprint
from hpcnode.version import VERSION
from hpcnode.wire import requests as r


@handles(r.ViewCluster, Access.USER)
async def view_cluster(head: Head, caller: Caller, request: r.ViewCluster) -> ClusterView:
    await head.engine.settled()
    jobs = await reads.job_counts(head.database)
    state = head.state
    nodes = Counter(node.state for node in state.nodes.values())
    machines = state.machines.values()
    held: Counter[str] = Counter()
    for holding in state.holdings.values():
        held.update(holding.licenses)
    now = state.wall(state.now)
    assert now is not None
    return ClusterView(
        name=state.site_name,
        release=VERSION,
        address=head.addresses[0],
        fingerprint=show_fingerprint(head.authority.fingerprint),
        time=now,
        nodes={each.value: nodes[each] for each in NodeState},
        cores=sum(m.capacity.cores for m in machines),
        cores_used=sum(m.capacity.cores - (0 if m.exclusive else m.free.cores) for m in machines),
        jobs={each.value: jobs.get(each, 0) for each in State},
        licenses={n: {"total": size, "used": held[n]} for n, size in state.config.licenses.items()},
        faults=[
            *filter(None, (head.engine.fault, *head.faults.values())),
            *views.node_faults(state),
        ],
        user=caller.name,
        is_admin=caller.admin,
    )


@handles(r.ListParams, Access.USER)
async def list_params(head: Head, caller: Caller, request: r.ListParams) -> dict[str, Any]:
    return write_terms(head.state.params)


@handles(r.SetParams, Access.ADMIN, writes=True)
async def set_params(head: Head, caller: Caller, request: r.SetParams) -> dict[str, Any]:
    settings.set_params(head.state, request.values)
    return write_terms(head.state.params)


@handles(r.ListEnv, Access.USER)
async def list_env(head: Head, caller: Caller, request: r.ListEnv) -> dict[str, str]:
    return dict(head.state.table("env", str))


@handles(r.SetEnv, Access.ADMIN, writes=True)
async def set_env(head: Head, caller: Caller, request: r.SetEnv) -> dict[str, str]:
    settings.set_env(head.state, request.values)
    return dict(head.state.table("env", str))
