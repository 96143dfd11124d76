"""Who has lately used how much. A sharer is a user, alone or within one declared project."""

from collections import Counter

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import JobRecord
from hpcnode.scheduler.queue import decayed
from hpcnode.scheduler.types import Standing

_IN_PROJECT = ":"  # which no account's name may hold


def sharer_of(state: HeadState, record: JobRecord) -> str:
    """Other projects are only labels, or a new label would buy a new share."""
    project = record.spec.project
    if project in state.config.projects:
        return f"{record.owner}{_IN_PROJECT}{project}"
    return record.owner


def recent_core_seconds(state: HeadState, sharer: str) -> float:
    recent = state.usage.recent.get(sharer)
    if recent is None:
        return 0.0
    age = max(0.0, state.now - recent.at)
    return decayed(recent.core_seconds, age, state.params.fair_share_half_life)


def recent_by_project(state: HeadState) -> dict[str, dict[str, float]]:
    """Each user's recent core seconds, by project. The empty name is for use outside them."""
    found: dict[str, dict[str, float]] = {name: {} for name in ("", *sorted(state.config.projects))}
    for sharer in state.usage.recent:
        user, _, project = sharer.partition(_IN_PROJECT)
        if project in found:
            found[project][user] = recent_core_seconds(state, sharer)
    return found


def standings(state: HeadState) -> dict[str, Standing]:
    """Of all whose jobs run or wait. Those in one project divide its share evenly."""
    used = dict.fromkeys(state.queue.waiting.sharers(), 0.0)
    for job_id, allocation in state.queue.allocations.items():
        job, sharer = state.jobs.by_id[job_id], allocation.demand.sharer
        # What runs now is not charged yet, but counts.
        used[sharer] = used.get(sharer, 0.0) + job.unsettled(state.now + 1)[0]
    project_of = {sharer: sharer.partition(_IN_PROJECT)[2] for sharer in used}
    members = Counter(project_of.values())
    found = {}
    for sharer, name in project_of.items():
        project = state.config.projects.get(name)
        weight = project.share / members[name] if project else 1.0
        found[sharer] = Standing(
            weight, (recent_core_seconds(state, sharer) + used[sharer]) / weight
        )
    return found


def recent_usage(state: HeadState) -> dict[str, float] | None:
    """What orders the queue, if fair share is on."""
    if not state.params.fair_share:
        return None
    return {sharer: standing.usage for sharer, standing in standings(state).items()}
