"""Adding to the audit trail."""

from hpcnode.head.core.handlers import on
from hpcnode.head.events.requests import Audited
from hpcnode.head.state.commit import AuditKind, AuditRow
from hpcnode.head.state.head_state import HeadState

_LONGEST_NAME, _LONGEST_TEXT, _LONGEST_STAFF_TEXT = 100, 300, 8000


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


@on(Audited)
def _on_audited(state: HeadState, event: Audited) -> None:
    act = event.act
    most = _LONGEST_STAFF_TEXT if event.kind is AuditKind.STAFF else _LONGEST_TEXT
    state.changes.audit.append(
        AuditRow(
            state.now,
            state.now + state.skew,
            event.kind.value,
            event.user,
            event.source,
            _cut(act.action, _LONGEST_NAME),
            _cut(act.target, most),
            _cut(act.detail, most),
        )
    )
