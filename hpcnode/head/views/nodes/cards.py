"""Cards as the scheduler and users see them."""

from collections.abc import Iterator
from typing import NamedTuple

from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.model.gpus import WHOLE_CARD, Card, CardUse
from hpcnode.model.resources import NOTHING, Resources
from hpcnode.model.text import printable
from hpcnode.model.units import rough_duration
from hpcnode.model.views import GpuView


class CardSupply(NamedTuple):
    capacity: Resources  # of the whole node, without the cards that have failed
    cards: tuple[Card, ...]  # that may be chosen by id
    withheld: Resources  # in use outside the queue: jobs wait for these, as for another job


def supply_of(node: Node) -> CardSupply:
    facts = node.record.facts
    capacity, withheld, cards = facts.capacity, NOTHING, []
    for card in facts.cards:
        use = node.card_uses.get(card.id, CardUse(card.id))
        whole = Resources(gpus=1, cards=((card.id, WHOLE_CARD),))
        if use.fault:
            capacity -= whole
        elif use.is_held_by_count:
            capacity += Resources(gpus=1) - whole
        else:
            cards.append(card)
            if use.outside:
                withheld += whole
    return CardSupply(capacity, tuple(cards), withheld)


def why_withheld(use: CardUse) -> str:
    if use.fault or not use.outside:
        return printable(use.fault)
    named = (f"{p.name} (pid {p.pid}, user {p.user})" for p in use.outside)
    return printable(f"It is in use outside the queue by {', '.join(named)}.")


def card_faults(node: Node) -> list[str]:
    failed = (use for use in node.card_uses.values() if use.fault)
    return [printable(f"GPU {use.id} is out of service. {use.fault}") for use in failed]


class IdleCard(NamedTuple):
    seconds: float
    node: str
    card: str

    def __str__(self) -> str:
        return f"GPU {self.card} of {self.node} idle for {rough_duration(self.seconds)}"


def longest_idle(state: HeadState, job: JobEntry) -> IdleCard | None:
    found = []
    for name, held in job.run.allocation.held.items() if job.run else ():
        node = state.nodes.by_name[name]
        if (held.gpus or held.cards) and node.connected:
            for use in node.card_uses.values():
                found += [IdleCard(s, name, use.id) for other, s in use.idle if other == job.id]
    return max(found, default=None)


def _notice_after(state: HeadState) -> float:
    """Early enough that the owner can act before the limit. 0 is never."""
    notice, limit = state.params.gpu_idle_notice, state.params.gpu_idle_limit
    return min(notice or limit, limit / 2) if limit else notice


def idle_notice(state: HeadState, job: JobEntry) -> str:
    """For the owner, once the job has left a card idle for long."""
    idle, limit = longest_idle(state, job), state.params.gpu_idle_limit
    if idle is None or not 0 < _notice_after(state) <= idle.seconds:
        return ""
    return f"It has left {idle}" + (
        f", and is ended after {rough_duration(limit)}." if limit else "."
    )


def gpu_views(state: HeadState, node: Node) -> Iterator[GpuView]:
    facts = node.record.facts
    holders: dict[str, list[int]] = {}
    unnamed: list[int] = []  # a job for each card that is held only by count
    for job in sorted(node.info.jobs):
        run = state.jobs.by_id[job].run
        held = run.allocation.held[node.name] if run else NOTHING
        unnamed += [job] * held.unnamed_gpus
        for card_id, _ in held.cards:
            holders.setdefault(card_id, []).append(job)
    for card in facts.cards or [Card(str(number)) for number in range(facts.gpus)]:
        use, jobs = node.card_uses.get(card.id, CardUse(card.id)), holders.get(card.id, [])
        if unnamed and (use.is_held_by_count or not facts.cards):
            jobs = [unnamed.pop(0)]
        condition, message = _condition(state, node, use, jobs)
        yield GpuView(
            node=node.name,
            id=card.id,
            model=card.model,
            memory_bytes=card.memory or None,
            memory_used_bytes=use.memory,
            busy=use.busy,
            state=condition,
            jobs=jobs,
            message=message,
        )


def _condition(state: HeadState, node: Node, use: CardUse, jobs: list[int]) -> tuple[str, str]:
    if use.fault:
        return "Failed", why_withheld(use)
    if use.outside:
        return "Outside", why_withheld(use)
    if not jobs:
        if node.info.available and not node.info.paused:
            return "Free", ""
        return "Unavailable", f"Its node takes no work: see `hpcnode node view {node.name}`."
    idle = min((seconds for job, seconds in use.idle if job in jobs), default=0.0)
    if node.connected and 0 < _notice_after(state) <= idle:
        return "Idle", f"It has done nothing for {rough_duration(idle)}."
    return "Shared" if dict(node.info.free.cards).get(use.id, 0) > 0 else "Allocated", ""
