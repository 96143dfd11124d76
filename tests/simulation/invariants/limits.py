"""Invariant 10, as far as it concerns limits. It sums the allocations by itself."""

from collections import defaultdict

from tests.simulation.invariants import require


def _held_under(limit, state, allocation):
    """By node. What is borrowed past a limit that lends does not count."""
    held = allocation.held
    if allocation.loan and limit.borrow:
        held = {name: own & held[name] for name, own in allocation.loan.own.items() if name in held}
    if allocation.demand.exclusive:
        return {name: state.nodes.by_name[name].info.capacity for name in held}
    return held


def _check_kept_sums(state):
    """A change to an allocation that nobody noted would leave them wrong."""
    kept = state.queue.sums
    if kept.changed is None:
        return
    for job in (kept.counted.keys() | state.queue.allocations.keys()) - kept.changed:
        allocation = state.queue.allocations.get(job)
        require(allocation and job in kept.counted, 10, "the limits miss its start or end", job)
        for allowance in kept.counted[job]:
            holding = kept.in_use[allowance].holdings.get(job)
            held = _held_under(allowance.limit, state, allocation).values()
            counted = (
                (holding.amount.cores, holding.ends_at) if holding else (0, allocation.ends_at)
            )
            actual = sum(share.cores for share in held), allocation.ends_at
            require(counted == actual, 10, f"the limits count {counted} for {actual}", job)


def _gpus_granted(state, job, name, share, failed_cards):
    """A card that comes back under an exclusive job is no grant to it, and nothing is ended."""
    allocation = state.queue.allocations[job]
    if not (allocation.demand.exclusive and failed_cards[name]):
        return share.gpu_amount
    always_there = state.nodes.by_name[name].record.facts.gpus - len(failed_cards[name])
    return min(share.gpu_amount, max(always_there, allocation.held[name].gpu_amount))


def check_limits(state, failed_cards):
    _check_kept_sums(state)
    for limit in state.config.limits:
        by_user = defaultdict(dict)
        for job, allocation in state.queue.allocations.items():
            record = state.jobs.by_id[job].record
            if limit.who.matches(record.names) and (held := _held_under(limit, state, allocation)):
                by_user[record.owner if limit.per == "user" else ""][job] = held
        for jobs in by_user.values():
            shares = [share for held in jobs.values() for share in held.values()]
            gpus = [
                _gpus_granted(state, job, name, share, failed_cards)
                for job, held in jobs.items()
                for name, share in held.items()
            ]
            used = {
                "cores": sum(share.cores for share in shares),
                "memory": sum(share.memory for share in shares),
                "gpus": round(sum(gpus), 6),
                "nodes": len({name for held in jobs.values() for name in held}),
                "running_jobs": len(jobs),
            }
            for amount, count in used.items():
                most = getattr(limit, amount)
                text = f"jobs {sorted(jobs)} hold {count} {amount}, past {limit.name}'s {most}"
                require(most is None or count <= most, 10, text, max(jobs))
