"""Deciding to notify a job's owner. A notification is stored in the commit of its event."""

from hpcnode.head.core.handlers import on
from hpcnode.head.events.notifications import NotificationsSettled
from hpcnode.head.state.effects import DeliverNotifications
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.notifications import Medium, Notification, media_of
from hpcnode.head.state.records import JobRecord
from hpcnode.model.states import Cause, State

MOST_OF_OWNER = 1_000  # for each medium
MOST_IN_ALL = 50_000
_MESSAGE_LENGTH = 500


def on_new_state(state: HeadState, record: JobRecord) -> None:
    """An end gives one notification, even if both `end` and `fail` are asked for."""
    wanted = record.spec.notify or ()
    if record.state is State.RUNNING and "start" in wanted and not record.was_start_notified:
        record.was_start_notified = True  # A pre-emptible job may start many times.
        post(state, record, "start", "")
    elif record.state.has_ended and (ending := record.ending):
        record.was_start_notified = False
        is_failure = record.state is not State.FINISHED and ending.cause is not Cause.CANCELLED
        event = "fail" if is_failure and "fail" in wanted else "end"
        if event in wanted:
            post(state, record, event, ending.message)


def post(state: HeadState, record: JobRecord, event: str, message: str) -> None:
    pending = state.notifications
    for medium in media_of(state.config.notify):
        if medium is Medium.MAIL and record.is_guest:
            continue  # A guest has no mailbox at our domain.
        key = f"{medium} {record.owner}"
        count = pending.counts.get(key, 0)
        if count >= MOST_OF_OWNER or len(pending.by_id) >= MOST_IN_ALL:
            state.log(f"Too many notifications wait, so one of job {record.id} is dropped.")
            continue
        state.counters.sequence += 1
        notification = Notification(
            id=state.counters.sequence,
            medium=medium,
            event=event,
            at=state.now,
            job_id=record.id,
            name=record.spec.name or record.title,
            owner=record.owner,
            state=record.state,
            message=message[:_MESSAGE_LENGTH],
        )
        pending.by_id.put(str(notification.id), notification)
        pending.counts.put(key, count + 1)
        state.effects.append(DeliverNotifications())


@on(NotificationsSettled)
def _on_settled(state: HeadState, event: NotificationsSettled) -> None:
    pending = state.notifications
    for id in event.ids:
        if notification := pending.by_id.get(str(id)):
            pending.by_id.remove(str(id))
            key = f"{notification.medium} {notification.owner}"
            if pending.counts[key] > 1:
                pending.counts.put(key, pending.counts[key] - 1)
            else:
                pending.counts.remove(key)
