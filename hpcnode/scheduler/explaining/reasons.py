"""Put into words why a pass left a job waiting."""

import re
from copy import copy
from dataclasses import replace
from functools import cache
from math import inf

from msgspec.structs import replace as vary

from hpcnode.model.states import Priority, Wait
from hpcnode.model.text import plural, printable
from hpcnode.model.units import format_duration
from hpcnode.scheduler.explaining.limit_waits import reason_for
from hpcnode.scheduler.explaining.loan_waits import owner_reason
from hpcnode.scheduler.explaining.reserved_waits import reserved_reason
from hpcnode.scheduler.explaining.shortage import (
    Shortage,
    is_candidate,
    jobs_named,
    listed,
    shortage_in,
)
from hpcnode.scheduler.passes import SchedulingPass, WaitCause
from hpcnode.scheduler.promise import could_use
from hpcnode.scheduler.search.availability import least_cores, more_licenses
from hpcnode.scheduler.search.eligibility import is_ready_for
from hpcnode.scheduler.search.placement import licenses_at_size
from hpcnode.scheduler.types import Demand, Reason

# A list of many unlike jobs on a large cluster says less about the later ones, to stay quick.
_NODES_EXPLAINED = 10_000


class Explainer:
    def __init__(self, scheduling: SchedulingPass, *, with_start: bool = True) -> None:
        self.scheduling, self.availability = scheduling, scheduling.availability
        self._with_start = with_start
        nodes = self.availability.nodes.values()
        self._once_awake = [replace(node, available=True) for node in nodes if node.is_asleep]
        self._known: dict[object, Reason] = {}
        self._by_limit: dict[object, Reason | None] = {}

    def reason(self, demand: Demand, cause: WaitCause | None = None) -> Reason:
        """The expected start is filled in for the head job only."""
        reason = self._reason(demand, cause)
        if reason.kind is Wait.RESOURCES and any(could_use(demand, m) for m in self._once_awake):
            reason.sentence += " Nodes that are asleep are started if that lets it run."
            if reason.expected_start is not None and reason.expected_start <= self.scheduling.now:
                reason.expected_start = None  # Nobody knows how long they take to boot.
                reason.advice = "It starts when they have booted."
        if sweeps := self.scheduling.plan.gives_way_to.get(demand.id):
            reason.sentence += f" It is given room as instances of {jobs_named(sweeps)} end."
        elif demand.id in self.scheduling.plan.outranked:
            reason.sentence += " By fair share, no sweep of another user gives way to it yet."
        return reason

    def _reason(self, demand: Demand, cause: WaitCause | None) -> Reason:
        scheduling = self.scheduling
        if demand is scheduling.head:
            if reason := reserved_reason(scheduling, demand):
                return reason
            reason = self._in_use(demand)
            if not self._with_start:
                return reason
            start = scheduling.promise.start
            reason.sentence += " It is next in line"
            if start == inf:
                reason.sentence += ", but no start is known: a job in its way has no time limit."
                return reason
            reason.sentence += "."
            return replace(reason, expected_start=start)
        if reason := self._limited(demand):
            return replace(reason)
        key: object = scheduling.kind_of(demand), cause
        if demand.id in scheduling.undersized:
            key = demand.id
        elif self.availability.reserved and not scheduling.fits_when_idle(demand):
            key = key, demand.runtime, demand.longest_attempt  # They decide which gap it fits.
        if key not in self._known:
            if (
                len(self._known) * len(self.availability.nodes) > _NODES_EXPLAINED
                and scheduling.head
            ):
                first = scheduling.head.id
                return Reason(
                    Wait.PRIORITY,
                    f"behind job {first}",
                    f"Job {first} is ahead of it in the queue.",
                )
            self._known[key] = reserved_reason(scheduling, demand) or self._words(demand, cause)
        return replace(self._known[key])

    def _limited(self, demand: Demand) -> Reason | None:
        gate = self.scheduling.gate
        if gate is None:
            return None
        key = gate.ledger.in_force.parking.lane_of.get(demand.id, demand.id), demand.runtime
        if key not in self._by_limit:
            reason = reason_for(gate, demand)
            self._by_limit[key] = reason and (self._kept_out(demand) or reason)
        return self._by_limit[key]

    def _kept_out(self, demand: Demand) -> Reason | None:
        """If owners would keep the job waiting even once its limits had room."""
        if demand.reservation or any(could_use(demand, node) for node in self._once_awake):
            return None
        idle = self.scheduling.when_idle.unreserved()
        return owner_reason(idle, replace(demand, borrows=demand.preemptible))

    def _words(self, demand: Demand, given: WaitCause | None) -> Reason:
        cause, head = self.scheduling.cause(demand), self.scheduling.head
        if cause is WaitCause.UNSCHEDULABLE or head is None:
            return self._unschedulable(demand)
        if cause is WaitCause.IN_USE:
            reason = self._in_use(demand)
            reason.sentence += f" Job {head.id} is ahead of it in the queue."
            if reason.kind is Wait.RESOURCES and self._compete(demand, head):
                reason.kind = Wait.PRIORITY
            return reason
        if cause is WaitCause.NOT_EXAMINED:
            return Reason(
                Wait.PRIORITY,
                f"behind job {head.id}",
                f"What it needs is free, but job {head.id} is first in line, and backfill gave up "
                "after trying many other jobs.",
                "Backfill tries the jobs with the shortest --runtime first.",
            )
        if given is WaitCause.NOT_EXAMINED or self.scheduling.mode == "fcfs":
            return Reason(
                Wait.PRIORITY,
                f"behind job {head.id}",
                f"What it needs is free, but job {head.id} is first in line, and backfill looks at "
                f"only {plural(max(self.scheduling.cluster.lookahead, 0), 'job')} behind that one.",
                "An administrator can raise backfill_lookahead.",
            )
        return self._promised(head)

    def _compete(self, one: Demand, other: Demand) -> bool:
        nodes = self.availability.nodes.values()
        return any(could_use(one, node) and could_use(other, node) for node in nodes)

    def _promised(self, head: Demand) -> Reason:
        promise = self.scheduling.promise
        sentence = f"What it needs is free, but is kept for job {head.id}, which is first in line."
        gap = promise.horizon - self.scheduling.now
        # Some margin, since the gap shrinks while the user types.
        limit = (gap - 10) // 60 * 60 if gap >= 130 else int(gap * 0.75)
        if limit >= 1:
            advice = f"With --runtime {format_duration(limit)} or less it would start now."
        elif promise.start == inf:
            sentence += " That job waits for one with no time limit, so it may start at any moment."
            advice = f"It could start now with a higher priority than job {head.id}'s."
        else:
            advice = f"Job {head.id} is about to start."
        return Reason(Wait.PRIORITY, f"kept for job {head.id}", sentence, advice)

    def _unschedulable(self, demand: Demand) -> Reason:
        nodes = self.availability.nodes.values()
        if not nodes:
            return Reason(
                Wait.NODES_NOT_READY,
                "no nodes",
                "The cluster has no approved node.",
                "Start `hpcnode compute` on a machine, and approve it with `hpcnode node approve`.",
            )
        idle = self.scheduling.when_idle.unreserved()  # It would wait even with no reservation.
        if reason := owner_reason(idle, demand):
            return reason
        shortage = shortage_in(idle, demand)
        if shortage is None:
            return self._licenses(demand) or Reason(
                Wait.TOO_LARGE, "too large", "No set of nodes suits its tasks."
            )
        if demand.uses_containers and not any(m.has_container_runtime for m in nodes):
            return Reason(
                Wait.NODES_NOT_READY,
                "needs a container runtime",
                "It runs in a container, and no node has Apptainer or Podman.",
                "An administrator can install either, and reload the node.",
            )
        away = [m for m in shortage.candidates if not is_ready_for(m, demand)]
        sentence = (
            f"It needs {shortage.asked}, which the nodes now Ready cannot give even when idle"
        )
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
        availability, allocation = self.availability, self.scheduling.undersized.get(demand.id)
        place = availability.find(replace(demand, licenses={}), allocation)
        if place is not None:
            asked = more_licenses(demand, allocation, place)
        elif allocation is None:
            asked = licenses_at_size(demand, least_cores(demand))
        else:
            return None
        for name in demand.licenses:
            count, free = asked.count(name), max(availability.licenses.count(name), 0)
            if count > free:
                return self._lacks_license(name, count, free)
        return None

    def _lacks_license(self, name: str, count: int, free: int) -> Reason:
        size, feature = self.scheduling.cluster.licenses.get(name, 0), printable(name)
        holders = [
            each.demand.id for each in self.scheduling.running() if each.licenses.count(name)
        ]
        if free:
            advice = f"With --license {feature}:{free} it would not wait for licences."
        elif holders:
            advice = "It needs no change: it starts once those licences come back."
        else:
            advice = "An administrator can enlarge the pool."
        return Reason(
            Wait.LICENSES,
            f"needs {plural(count, 'licence')} of {feature}",
            f"It needs {plural(count, 'licence')} of {feature}, but {free:,} of {size:,} "
            f"{_are(free)} free{_held_by(holders)}.",
            advice,
        )

    def _kept_for_gpus(self, demand: Demand) -> Reason | None:
        if not self.availability.cores_per_free_gpu:
            return None
        unkept = copy(self.availability)
        unkept.cores_per_free_gpu = 0
        place = unkept.find(demand, self.scheduling.undersized.get(demand.id))
        nodes = [name for name in place or () if unkept.state(unkept.nodes[name])[0].gpus]
        if not nodes:
            return None
        return Reason(
            Wait.RESOURCES,
            "kept for GPUs",
            f"What it needs is free only on {listed(nodes)}, where free GPUs keep some cores and "
            "memory for the jobs that use them.",
            "It starts when other cores come free. An administrator can lower cores_per_free_gpu.",
        )

    def _in_use(self, demand: Demand) -> Reason:
        reason = self._held_by_others(demand)
        if owned := owner_reason(self.availability, demand):
            reason.sentence += f" {owned.sentence}"
            reason.advice = owned.advice
        return reason

    def _held_by_others(self, demand: Demand) -> Reason:
        if demand.licenses and (reason := self._licenses(demand)):
            return reason
        availability, allocation = self.availability, self.scheduling.undersized.get(demand.id)
        if reason := self._kept_for_gpus(demand):
            return reason
        shortage = shortage_in(availability, demand, allocation)
        if shortage is None:
            return Reason(
                Wait.RESOURCES,
                "needs nodes that suit all its tasks",
                "Its tasks fit the free nodes only if the job holds more than its maximum.",
                "Raise the job's maximum with --cores or --nodes.",
            )
        nodes = availability.nodes

        @cache  # and only when asked, since one node settles it for a job that holds a thousand
        def is_usable(name: str) -> bool:
            node = nodes.get(name)
            return bool(
                node
                and is_candidate(shortage.requirement, demand, node)
                and could_use(demand, node)
            )

        holders = [
            other.demand.id
            for other in self.scheduling.running()
            if other.demand.id != demand.id
            and any(
                is_usable(name) and getattr(amount, _FIELD.get(shortage.resource, "cores"))
                for name, amount in other.held.items()
            )
        ]
        may_share = demand.exclusive and not any(
            requirement.exclusive for requirement in demand.requirements
        )
        if (
            may_share
            and availability.find(replace(demand, exclusive=False), allocation) is not None
        ):
            return Reason(
                Wait.RESOURCES,
                "needs a node to itself",
                f"It is exclusive, so it needs {shortage.asked} where no other job runs"
                f"{_held_by(holders, 'the nodes that it may use are held by')}.",
                "With --shared it would fit now.",
            )
        lacks_account = any(
            availability.lacks_account(demand, node) and is_usable(node.name)
            for node in nodes.values()
            if node.accounts
        )
        if lacks_account and availability.find(
            replace(demand, foreign=False, owner=""), allocation
        ):
            return Reason(
                Wait.RESOURCES,
                "needs a virtual account",
                f"It needs a virtual account, and all are in use{_held_by(holders)}.",
                "An administrator can add to a node's virtual_accounts.",
            )
        sentence = f"It needs {shortage.asked}, but {_what_is_free(shortage)}{_held_by(holders)}."
        exclusive = (other for other in self.scheduling.running() if other.demand.exclusive)
        if any(is_usable(name) for other in exclusive for name in other.held):
            sentence += " The nodes of an exclusive job count as full."
        return Reason(
            Wait.RESOURCES, f"needs {shortage.asked}", sentence, self._advice(demand, shortage)
        )

    def _advice(self, demand: Demand, shortage: Shortage) -> str:
        if demand.uses_containers and self.availability.find(
            replace(demand, uses_containers=False)
        ):
            return "It runs in a container, and the free nodes have neither Apptainer nor Podman."
        anywhere = replace(demand, nodes=type(demand.nodes)(arch=demand.nodes.arch))
        if demand.nodes.app == "" and self.availability.find(anywhere) is not None:
            return "It would fit now if it could use any node: drop its limits on nodes."
        is_per_node = shortage.resource == "memory" and shortage.requirement.per_node.memory
        if is_per_node and shortage.best[0] != "0" and not shortage.total:
            size = re.sub("[ ,]", "", shortage.best)
            return f"Submitted with --memory {size}, it would fit what is free."
        if shortage.resource == "GPUs" and shortage.best != "0" and not shortage.total:
            return f"Submitted with --gpus {shortage.best}, it would fit what is free."
        if shortage.resource in ("cores", "sockets", "nodes"):
            free = int(shortage.best.replace(",", "")) if shortage.on_one_node else shortage.total
            least = (
                shortage.requirement.min_nodes
                if shortage.resource == "nodes"
                else shortage.requirement.min_cores
            )
            field = "min_nodes" if shortage.resource == "nodes" else "min_cores"
            smaller = vary(shortage.requirement, **{field: free})
            if 0 < free < least and self.availability.sizing(demand).cover(smaller):
                return (
                    f"Submitted with --{shortage.resource} {free}-{least}, "
                    "it would fit what is free."
                )
        if demand is self.scheduling.head:
            return "It starts sooner only if it asks for less, or if what is in its way ends early."
        advice = "The shorter its --runtime, the sooner it can use a gap"
        may_rise = demand.rank < (Priority.HIGHEST if demand.admin else Priority.NORMAL).rank
        return f"{advice}; a higher --priority moves it up." if may_rise else f"{advice}."


_FIELD = {"memory": "memory", "GPUs": "gpus"}


def _are(count: int) -> str:
    return "is" if count == 1 else "are"


def _held_by(jobs: list[int], words: str = "what it waits for is held by") -> str:
    return f"; {words} {jobs_named(jobs)}" if jobs else ""


def _what_is_free(shortage: Shortage) -> str:
    if shortage.resource in _FIELD and shortage.total:
        return f"the {plural(shortage.total, 'node')} with that much free cannot give it all"
    if shortage.resource in _FIELD or (shortage.on_one_node and shortage.total):
        return f"the most free on any node that it may use is {shortage.best}"
    if not shortage.total:
        return "none is free"
    if shortage.total >= shortage.requirement.min_cores and shortage.resource == "cores":
        return f"the {shortage.total:,} that are free do not lie that way"
    return f"only {shortage.total:,} {_are(shortage.total)} free"
