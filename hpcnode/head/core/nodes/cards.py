"""What follows from a node's word on its cards: taking some out, and idle ones."""

from hpcnode.head.core import demands, notifications, transitions
from hpcnode.head.state.entities import JobEntry, Node
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.records import Ending
from hpcnode.head.views.nodes import cards
from hpcnode.model.gpus import CardUse
from hpcnode.model.states import Cause, State


def note_use(state: HeadState, node: Node, uses: tuple[CardUse, ...]) -> None:
    before, node.card_uses = node.card_uses, {use.id: use for use in uses}
    has_changed = False
    for card in node.record.facts.cards:
        old, new = (table.get(card.id, CardUse(card.id)) for table in (before, node.card_uses))
        if cards.why_withheld(old) != (reason := cards.why_withheld(new)):
            state.log(f"GPU {card.id} of node {node.name}: {reason or 'it is back in service.'}")
            has_changed = True
        has_changed |= old.is_held_by_count != new.is_held_by_count
    if has_changed:
        demands.node_changed(state, node)
    for job_id in sorted(node.info.jobs):
        _check_idle(state, state.jobs.by_id[job_id])


def _check_idle(state: HeadState, job: JobEntry) -> None:
    if job.run is None or not job.may_start_tasks or job.id in state.quarantine.aside:
        return
    idle, limit = cards.longest_idle(state, job), state.params.gpu_idle_limit
    if idle and limit and idle.seconds >= limit:
        message = f"It was ended because it left {idle}. That is the limit here (gpu_idle_limit)."
        state.log(f"Job {job.id} of {job.record.owner}: {message}")
        notifications.post(state, job.record, "idle_gpu", message)
        transitions.halt_soon(state, job, Ending(State.CANCELLED, Cause.CANCELLED, message))
        return
    notice = cards.idle_notice(state, job)
    if notice and not job.run.was_told_of_idle_card:
        state.log(f"Job {job.id} of {job.record.owner}: {notice}")
        transitions.tell_watchers(state, job.record, notice)
        notifications.post(state, job.record, "idle_gpu", notice)
    job.run.was_told_of_idle_card = bool(notice)
