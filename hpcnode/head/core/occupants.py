"""Telling a node that has hooks, or an ssh gate, which jobs hold part of it."""

from hpcnode.head.core import pools
from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.states import State
from hpcnode.protocol import node as wire

_LONGEST_VARIABLE = 100_000


def tell_arrival(state: HeadState, job: JobEntry, node: Node) -> None:
    state.send(node, wire.Occupants([_occupant(state, job, node)], [], state.config.admin_group))


def tell_departure(state: HeadState, job: JobEntry, node: Node) -> None:
    state.send(node, wire.Occupants([], [job.id], state.config.admin_group))


def tell_all(state: HeadState, node: Node) -> None:
    jobs = [state.jobs.by_id[job_id] for job_id in sorted(node.info.jobs)]
    # One that is still queued holds it only until the activation filter answers.
    here = [_occupant(state, job, node) for job in jobs if job.record.state is not State.QUEUED]
    state.send(node, wire.Occupants(here, [], state.config.admin_group, is_whole=True))


def _occupant(state: HeadState, job: JobEntry, node: Node) -> wire.Occupant:
    """None of the variables that its owner set, since the hooks may run as root."""
    record, held = job.record, pools.run_of(job).allocation.held
    account = node.record.tenants.get(record.owner, record.owner)
    nodes = ",".join(f"{name}:{share.cores}" for name, share in held.items())
    env = {
        "HPCNODE_JOB_ID": str(job.id),
        "HPCNODE_JOB_OWNER": record.owner,
        "HPCNODE_JOB_ACCOUNT": account,
        "HPCNODE_NODE": node.name,
        "HPCNODE_NODES": nodes if len(nodes) <= _LONGEST_VARIABLE else "Overflow",
        "HPCNODE_CORES": str(held[node.name].cores),
        "CUDA_VISIBLE_DEVICES": ",".join(card for card, _ in held[node.name].cards),
        "CCP_JOBID": str(job.id),
        "CCP_JOBNAME": record.spec.name or "",
        "CCP_JOBTEMPLATE": record.spec.template or "Default",
        "CCP_CLUSTER_NAME": state.site_name,
    }
    return wire.Occupant(job.id, account, env)
