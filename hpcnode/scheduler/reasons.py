"""Put a pass's verdicts into words."""

import re
from collections.abc import Iterable
from dataclasses import replace
from math import inf

from msgspec.structs import replace as vary

from hpcnode.model.states import Priority, Wait
from hpcnode.model.text import plural, printable
from hpcnode.model.units import format_duration
from hpcnode.scheduler.availability import least_cores, more_licenses
from hpcnode.scheduler.eligibility import is_ready_for
from hpcnode.scheduler.passes import Pass, Verdict, shape_of
from hpcnode.scheduler.reservation import could_use
from hpcnode.scheduler.shortage import Shortage, listed, shortage_in
from hpcnode.scheduler.types import Demand, Reason

# A list of many unlike jobs on a large cluster says less about the later ones, to stay quick.
_NODES_EXPLAINED = 10_000


def jobs_named(jobs: Iterable[int]) -> str:
    ids = sorted(jobs)
    return f"job{'s' if len(ids) > 1 else ''} {listed(ids)}"


class Explainer:
    def __init__(self, decision: Pass) -> None:
        self.decision, self.room = decision, decision.room
        self._known: dict[object, Reason] = {}

    def reason(self, demand: Demand, verdict: Verdict | None = None) -> Reason:
        """The expected start is filled in for the head job only."""
        decision = self.decision
        if demand is decision.head:
            reason = self._short(demand)
            start = decision.reservation.start
            reason.sentence += " It is next in line"
            if start == inf:
                reason.sentence += ", but no start is known: a job in its way has no time limit."
                return reason
            reason.sentence += "."
            return replace(reason, expected_start=start)
        key = demand.id if demand.id in decision.short else (shape_of(demand), verdict)
        if key not in self._known:
            if len(self._known) * len(self.room.machines) > _NODES_EXPLAINED and decision.head:
                first = decision.head.id
                return Reason(
                    Wait.PRIORITY,
                    f"behind job {first}",
                    f"Job {first} is ahead of it in the queue.",
                )
            self._known[key] = self._words(demand, verdict)
        return replace(self._known[key])

    def _words(self, demand: Demand, given: Verdict | None) -> Reason:
        verdict, head = self.decision.verdict(demand), self.decision.head
        if verdict is Verdict.UNFIT or head is None:
            return self._unfit(demand)
        if verdict is Verdict.SHORT:
            reason = self._short(demand)
            reason.sentence += f" Job {head.id} is ahead of it in the queue."
            if reason.kind is Wait.RESOURCES and self._compete(demand, head):
                reason.kind = Wait.PRIORITY
            return reason
        if verdict is Verdict.UNSEEN:
            return Reason(
                Wait.PRIORITY,
                f"behind job {head.id}",
                f"What it needs is free, but job {head.id} is first in line, and backfill gave up "
                "after trying many other jobs.",
                "Backfill tries the jobs with the shortest --runtime first.",
            )
        if given is Verdict.UNSEEN or self.decision.mode == "fcfs":
            return Reason(
                Wait.PRIORITY,
                f"behind job {head.id}",
                f"What it needs is free, but job {head.id} is first in line, and backfill looks at "
                f"only {plural(max(self.decision.cluster.lookahead, 0), 'job')} behind that one.",
                "An administrator can raise backfill_lookahead.",
            )
        return self._reserved(head)

    def _compete(self, one: Demand, other: Demand) -> bool:
        machines = self.room.machines.values()
        return any(could_use(one, machine) and could_use(other, machine) for machine in machines)

    def _reserved(self, head: Demand) -> Reason:
        reservation = self.decision.reservation
        sentence = f"What it needs is free, but is kept for job {head.id}, which is first in line."
        gap = reservation.horizon - self.decision.now
        # Some margin, since the gap shrinks while the user types.
        limit = (gap - 10) // 60 * 60 if gap >= 130 else int(gap * 0.75)
        if limit >= 1:
            advice = f"With --runtime {format_duration(limit)} or less it would start now."
        elif reservation.start == inf:
            sentence += " That job waits for one with no time limit, so it may start at any moment."
            advice = f"It could start now with a higher priority than job {head.id}'s."
        else:
            advice = f"Job {head.id} is about to start."
        return Reason(Wait.PRIORITY, f"reserved for job {head.id}", sentence, advice)

    def _unfit(self, demand: Demand) -> Reason:
        machines = self.room.machines.values()
        if not machines:
            return Reason(
                Wait.NODES_NOT_READY,
                "no nodes",
                "The cluster has no approved node.",
                "Start `hpcnode compute` on a machine, and approve it with `hpcnode node approve`.",
            )
        short = shortage_in(self.decision.idle_room, demand)
        if short is None:
            return self._licenses(demand) or Reason(
                Wait.TOO_LARGE, "too large", "No set of nodes suits its tasks."
            )
        away = [m for m in short.candidates if not is_ready_for(m, demand)]
        sentence = f"It needs {short.asked}, which the nodes now Ready cannot give even when idle"
        if not away:
            return Reason(
                Wait.TOO_LARGE, "too large", f"{sentence}.", "Ask for less, or have nodes added."
            )
        states = listed(
            f"{m.name} is {'Paused' if m.available else 'out of service'}" for m in away
        )
        return Reason(
            Wait.NODES_NOT_READY,
            "nodes not ready",
            f"{sentence}: {states}. It holds up no other job.",
            "It starts when they are Ready again, or if it asks for less.",
        )

    def _licenses(self, demand: Demand) -> Reason | None:
        room, holding = self.room, self.decision.short.get(demand.id)
        place = room.find(replace(demand, licenses={}), holding)
        if place is None:
            asked = {name: n or least_cores(demand) for name, n in demand.licenses.items()}
            asked = {} if holding else asked
        else:
            asked = more_licenses(demand, holding, place)
        for name, count in asked.items():
            free, size = max(room.licenses.get(name, 0), 0), room.cluster.licenses.get(name, 0)
            if count > free:
                holders = [h.demand.id for h in self.decision.running() if h.licenses.get(name)]
                feature = printable(name)
                return Reason(
                    Wait.LICENSES,
                    f"needs {plural(count, 'licence')} of {feature}",
                    f"It needs {plural(count, 'licence')} of {feature}, but {free:,} of {size:,} "
                    f"{_are(free)} free{_held_by(holders)}.",
                    f"With --license {feature}:{free} it would not wait for licences."
                    if free
                    else "It needs no change: it starts once those licences come back."
                    if holders
                    else "An administrator can enlarge the pool.",
                )
        return None

    def _short(self, demand: Demand) -> Reason:
        if demand.licenses and (reason := self._licenses(demand)):
            return reason
        room, holding = self.room, self.decision.short.get(demand.id)
        short = shortage_in(room, demand, holding)
        if short is None:
            return Reason(
                Wait.RESOURCES,
                "needs nodes that suit all its tasks",
                "Its tasks fit the free nodes only if the job holds more than its maximum.",
                "Raise the job's maximum with --cores or --nodes.",
            )
        usable = {m.name for m in short.candidates if could_use(demand, m)}
        holders = [
            other.demand.id
            for other in self.decision.running()
            if other.demand.id != demand.id
            and any(
                name in usable and getattr(share, _FIELD.get(short.resource, "cores"))
                for name, share in other.allocation.items()
            )
        ]
        may_share = demand.exclusive and not any(need.alone for need in demand.needs)
        if may_share and room.find(replace(demand, exclusive=False), holding) is not None:
            return Reason(
                Wait.RESOURCES,
                "needs a node to itself",
                f"It is exclusive, so it needs {short.asked} where no other job runs"
                f"{_held_by(holders, 'the nodes that it may use are held by')}.",
                "With --shared it would fit now.",
            )
        lacks_account = any(room.lacks_account(demand, room.machines[name]) for name in usable)
        if lacks_account and room.find(replace(demand, foreign=False, owner=""), holding):
            return Reason(
                Wait.RESOURCES,
                "needs a virtual account",
                f"It needs a virtual account, and all are in use{_held_by(holders)}.",
                "An administrator can add to a node's virtual_accounts.",
            )
        sentence = f"It needs {short.asked}, but {_what_is_free(short)}{_held_by(holders)}."
        if any(room.state(room.machines[name])[2] for name in usable):
            sentence += " The nodes of an exclusive job count as full."
        return Reason(Wait.RESOURCES, f"needs {short.asked}", sentence, self._advice(demand, short))

    def _advice(self, demand: Demand, short: Shortage) -> str:
        anywhere = replace(demand, nodes=type(demand.nodes)(arch=demand.nodes.arch))
        if demand.nodes.app == "" and self.room.find(anywhere) is not None:
            return "It would fit now if it could use any node: drop its limits on nodes."
        is_per_node = short.resource == "memory" and short.need.memory
        if is_per_node and short.best[0] != "0" and not short.total:
            size = re.sub("[ ,]", "", short.best)
            return f"Submitted with --memory {size}, it would fit what is free."
        if short.resource == "GPUs" and short.best != "0" and not short.total:
            return f"Submitted with --gpus {short.best}, it would fit what is free."
        if short.resource in ("cores", "sockets", "nodes"):
            free = int(short.best.replace(",", "")) if short.on_one_node else short.total
            least = short.need.min_nodes if short.resource == "nodes" else short.need.min_cores
            field = "min_nodes" if short.resource == "nodes" else "min_cores"
            smaller = vary(short.need, **{field: free})
            if 0 < free < least and self.room.sizing(demand).cover(smaller):
                return (
                    f"Submitted with --{short.resource} {free}-{least}, it would fit what is free."
                )
        if demand is self.decision.head:
            return "It starts sooner only if it asks for less, or if what is in its way ends early."
        advice = "The shorter its --runtime, the sooner it can use a gap"
        may_rise = demand.rank < (Priority.HIGHEST if demand.admin else Priority.NORMAL).rank
        return f"{advice}; a higher --priority moves it up." if may_rise else f"{advice}."


_FIELD = {"memory": "memory", "GPUs": "gpus"}


def _are(count: int) -> str:
    return "is" if count == 1 else "are"


def _held_by(jobs: list[int], words: str = "what it waits for is held by") -> str:
    return f"; {words} {jobs_named(jobs)}" if jobs else ""


def _what_is_free(short: Shortage) -> str:
    if short.resource in _FIELD and short.total:
        return f"the {plural(short.total, 'node')} with that much free cannot give it all"
    if short.resource in _FIELD or (short.on_one_node and short.total):
        return f"the most free on any node that it may use is {short.best}"
    if not short.total:
        return "none is free"
    if short.total >= short.need.min_cores and short.resource == "cores":
        return f"the {short.total:,} that are free do not lie that way"
    return f"only {short.total:,} {_are(short.total)} free"
