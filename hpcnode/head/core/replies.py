"""The replies that are kept, so that a repeated request is answered and not done again."""

from hpcnode.head.core.handlers import on
from hpcnode.head.events.requests import RequestAnswered
from hpcnode.head.state.commit import ReplyRow
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import MOST_REPLIES, replies_kept_since


@on(RequestAnswered)
def remember(state: HeadState, event: RequestAnswered) -> None:
    state.access.replies[event.key] = (state.now, event.reply)
    state.changes.replies.append(ReplyRow(event.key, state.now, event.reply))


def forget_old(state: HeadState) -> None:
    replies, since = state.access.replies, replies_kept_since(state.access, state.now)
    old: list[str] = []
    for key, (at, _) in replies.items():
        if at > since and len(replies) - len(old) <= MOST_REPLIES:
            break
        old.append(key)
    for key in old:
        del replies[key]
