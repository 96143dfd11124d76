"""Why a limit makes a job wait, or refuses it."""

from bisect import bisect_left
from math import inf

from hpcnode.model.errors import Refused
from hpcnode.model.states import Wait
from hpcnode.model.text import plural, printable
from hpcnode.model.units import format_duration, format_size
from hpcnode.scheduler.explaining.shortage import listed
from hpcnode.scheduler.limit_gate import LimitGate
from hpcnode.scheduler.rules.limit_set import Allowance, Bound, Charged
from hpcnode.scheduler.search.limit_sums import Room, bounds_of
from hpcnode.scheduler.types import Demand, Holding, InUse, Reason

_NOUNS = {
    "cores": "core",
    "gpus": "GPU",
    "nodes": "node",
    "running_jobs": "running job",
    "queued_jobs": "queued job",
}
_SEE_LIMITS = "`hpcnode limits` shows each limit with its use."
_WHOLE_NODES = "An exclusive job counts the whole of its nodes; --shared counts what it asks for."


def allows(allowance: Allowance, amount: str) -> str:
    """A sentence without its full stop."""
    limit = allowance.limit
    most = getattr(limit, amount)
    if amount == "memory":
        said = f"{format_size(most)} of memory"
    elif amount == "runtime":
        return printable(f"The limit {limit.name} allows a job {format_duration(most)} to run")
    elif amount in _NOUNS:
        said = plural(most, _NOUNS[amount])
    else:
        said = f"{most:,} {'core' if amount == 'core_hours' else 'GPU'} hours a {limit.period}"
    whom = f"{allowance.user} {said}" if allowance.user else f"{limit.who} {said} in all"
    return printable(f"The limit {limit.name} allows {whom}")


def _room_beside(gate: LimitGate, demand: Demand, bound: Bound, others: list[Holding]) -> Room:
    """As it would be with only those other jobs, and with no hours spent."""
    in_use = InUse(inf)
    for holding in others:
        in_use.put(holding)
    bounds = list(bounds_of(bound.allowance, in_use, Charged(), demand.runtime))
    return Room(demand, bounds, gate.cluster.nodes)


def reason_for(gate: LimitGate, demand: Demand) -> Reason | None:
    bound = gate.bound_passed(demand)
    if bound is None:
        return None
    limit = bound.allowance.limit
    reason = Reason(Wait.LIMIT, printable(f"limit {limit.name}: {bound.amount}"), "", _SEE_LIMITS)
    reason.sentence = allows(bound.allowance, bound.amount)
    if gate.bound_passed(demand, _room_beside(gate, demand, bound, [])):
        reason.sentence += ", and the job alone needs more."
        reason.advice = "Make it smaller with `hpcnode job modify`, or ask an administrator."
        if limit.borrow and demand.preemptible and not demand.reservation:
            reason.sentence += " So it runs only on what is idle, and waits to borrow that."
            reason.advice = "Within the limit it would wait its turn as any other job."
    elif bound.is_of_time:
        _explain_hours(gate, demand, bound, reason)
    else:
        _explain_holders(gate, demand, bound, reason)
    if limit.borrow and not (demand.preemptible or demand.reservation):
        reason.advice += " With --preemptible it may go past this one."
    return reason


def _explain_hours(gate: LimitGate, demand: Demand, bound: Bound, reason: Reason) -> None:
    ledger, field = gate.ledger, bound.amount.replace("hours", "seconds")
    used = getattr(ledger.charged(bound.allowance), field) / 3600
    kept = getattr(ledger.in_use(bound.allowance), field) / 3600
    reason.sentence += f". {used:,.4g} are used"
    if kept > 1e-6:
        reason.sentence += f", and {kept:,.4g} are kept for running jobs, which may need fewer"
    period = bound.allowance.limit.period
    reason.sentence += f". The count starts anew with the next {period}."
    reason.expected_start = ledger.in_force.period_ends.get(period)
    if demand.runtime and used + kept < getattr(bound.allowance.limit, bound.amount):
        reason.advice = "With a shorter --runtime it may fit in what is left."


def _explain_holders(gate: LimitGate, demand: Demand, bound: Bound, reason: Reason) -> None:
    holdings = gate.ledger.in_use(bound.allowance).holdings
    others = [holding for job, holding in holdings.items() if job != demand.id]
    others.sort(key=lambda holding: inf if holding.ends_at is None else holding.ends_at)
    ids = sorted(holding.demand.id for holding in others)
    reason.sentence += f", and job{'s' * (len(ids) > 1)} {listed(ids)} "
    reason.sentence += "leave too little." if len(ids) > 1 else "leaves too little."

    def fits_once_ended(last: int) -> bool:
        return not gate.bound_passed(demand, _room_beside(gate, demand, bound, others[last + 1 :]))

    last = others[bisect_left(range(len(others) - 1), True, key=fits_once_ended)]
    is_running = last.demand.id in gate.cluster.allocations  # or it is first in line
    reason.expected_start = last.ends_at if is_running else None
    if last.ends_at is None:
        reason.sentence += f" No start is known: job {last.demand.id} has no time limit."
    if demand.exclusive and bound.amount not in ("nodes", "running_jobs", "runtime"):
        reason.advice = _WHOLE_NODES


def refusal_for(bound: Bound, demand: Demand) -> Refused:
    """`bound` is passed though nothing runs and no hours are spent."""
    remedy = "Ask for less, or ask an administrator."
    if bound.amount == "runtime":
        remedy = "Give a shorter --runtime, or ask an administrator."
    elif bound.is_of_time:
        remedy = "Ask for less or for a shorter --runtime, or ask an administrator."
    if demand.exclusive and bound.amount not in ("nodes", "running_jobs", "runtime"):
        remedy += f" {_WHOLE_NODES}"
    if bound.amount == "memory":
        remedy += " Under the preset lab, a job with no --memory counts a share for each core."
    if bound.allowance.limit.borrow and not (demand.preemptible or demand.reservation):
        remedy += " With --preemptible it may go past this limit."
    return Refused(f"{allows(bound.allowance, bound.amount)}, and the job needs more.", remedy)
