"""When a job that is not in the queue would start, if it joined it now."""

from collections import Counter
from dataclasses import replace
from itertools import islice

from hpcnode.head.state.callers import Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import planning
from hpcnode.model.settings.sites import LOCAL
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import TaskKind
from hpcnode.model.units import rough_duration
from hpcnode.model.who import names_of
from hpcnode.protocol.portal import Forecast
from hpcnode.scheduler import planner
from hpcnode.scheduler.demands import demand_of, requirement_of
from hpcnode.scheduler.types import Demand, Requirement

_MOST_AHEAD = 200


def forecast(state: HeadState, caller: Caller, spec: JobSpec, arch: str) -> Forecast:
    if spec.immediate or spec.site not in (None, LOCAL):
        return Forecast(message="Its start does not depend on this queue alone.")
    demand = _demand(state, caller, spec, arch)
    planner.check_fits(demand, state.nodes.approved, state.config.licenses)
    if spec.hold or spec.hold_until or spec.parent_ids or spec.reservation:
        return Forecast(message="It first waits for its hold, its reservation or other jobs.")
    queue = list(islice(planning.waiting(state), _MOST_AHEAD))
    place = sum(other.rank >= demand.rank for other in queue)
    if place == _MOST_AHEAD:
        return Forecast(message=f"{_MOST_AHEAD} or more jobs wait ahead of it.")
    queue.insert(place, demand)
    reason = planner.explain(planning.cluster(state), queue, demand.id, state.now)
    if reason is None:
        return Forecast(message="It should start at once.", expected_start=state.wall(state.now))
    if reason.expected_start is None:
        return Forecast(message=f"{reason.sentence} {reason.advice}".rstrip())
    left = max(0.0, reason.expected_start - state.now)
    message = f"{reason.sentence} It is expected to start in {rough_duration(left)}."
    return Forecast(
        message=f"{message} {reason.advice}".rstrip(), expected_start=state.wall(state.now + left)
    )


def _demand(state: HeadState, caller: Caller, spec: JobSpec, arch: str) -> Demand:
    memory_share = state.nodes.memory_per_core if state.params.reserve_memory else 0
    ready: Counter[Requirement] = Counter()  # instances that wait for no other
    for task in spec.tasks:
        if task.kind in (None, TaskKind.BASIC):
            size = len(task.instances) if task.instances else 1
            count = 0 if task.depend or task.depend_each else min(size, task.max_parallel or size)
            ready[requirement_of(task, memory_share)] += count
    demand = demand_of(
        state.counters.job + 1,
        spec.terms,
        ready,
        owner=caller.name,
        admin=caller.admin,
        foreign=False,
        arch=spec.arch or ("" if spec.app else arch),
    )
    names = names_of(caller.name, tuple(caller.groups), spec.project or "", False)
    wants = tuple((+ready).items())
    return replace(demand, wants=wants, names=names, sharer=caller.name, queued_at=state.now)
