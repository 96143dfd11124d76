"""Why a job waits for pre-empted jobs, or for nodes that have an owner."""

from dataclasses import replace

from hpcnode.model.states import Wait
from hpcnode.scheduler.explaining.shortage import jobs_named, listed
from hpcnode.scheduler.passes import SchedulingPass
from hpcnode.scheduler.search.availability import Availability
from hpcnode.scheduler.search.eligibility import is_anothers, matches
from hpcnode.scheduler.types import Claim, Demand, Reason


def claim_reason(scheduling: SchedulingPass, claim: Claim) -> Reason:
    cluster, jobs = scheduling.with_loans, jobs_named(claim.awaits)
    loans = [cluster.allocations[job].loan for job in claim.awaits]
    latest = scheduling.now + cluster.policy.preempt_grace
    due = max(latest if loan is None or loan.due is None else loan.due for loan in loans)
    verb = "is" if len(claim.awaits) == 1 else "are"
    return Reason(
        Wait.RESOURCES,
        f"pre-empting {jobs}",
        f"What it needs was lent to {jobs}, which {verb} being pre-empted. "
        "It starts once those processes are gone.",
        expected_start=due,
    )


def owner_reason(availability: Availability, demand: Demand) -> Reason | None:
    """If the job would fit `availability` but for the owners of nodes."""
    nodes = availability.nodes.values()
    if not availability.cluster.has_owners or availability.find(demand) is not None:
        return None
    required = {name for each in demand.requirements for name in each.required_nodes}
    theirs = [
        node
        for node in nodes
        if is_anothers(node, demand) and (node.name in required or matches(demand.nodes, node))
    ]
    names = demand.names.union(*(node.owner.who.names for node in theirs if node.owner))
    if not theirs:
        return None
    place = availability.find(replace(demand, borrows=True))
    place = place or availability.find(replace(demand, names=names))
    needed = [node for node in theirs if node.name in (place or ())]
    if not needed:
        return None
    owners = listed(dict.fromkeys(str(node.owner.who) for node in needed if node.owner))
    where = listed(node.name for node in needed)
    belong = f"{'belongs' if len(needed) == 1 else 'belong'} to {owners}"
    if availability.idle:
        sentence = f"It fits only on nodes that have an owner: {where} {belong}."
    else:
        sentence = f"It would fit on {where}, which {belong}."
    if not all(node.owner and node.owner.borrow for node in needed):
        advice = "Only the owner's jobs run there, unless an administrator sets borrow = true."
    elif demand.preemptible:
        advice = "It borrows there as soon as enough is idle."
    else:
        advice = "With --preemptible it could borrow there, while the owner has no need."
    return Reason(Wait.RESOURCES, f"nodes owned by {owners}", sentence, advice)
