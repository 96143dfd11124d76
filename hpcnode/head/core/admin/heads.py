"""Which heads the cluster has, and the term of the one that is active."""

from hpcnode.head.core.handlers import on
from hpcnode.head.events.cluster import HeadsChanged, TermBegun
from hpcnode.head.state.commit import ItemRow
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.keys import tokens
from hpcnode.protocol.framing import encode


@on(TermBegun)
def _on_term_begun(state: HeadState, event: TermBegun) -> None:
    if state.counters.term != event.term:
        state.counters.term = event.term
        state.changes.items.append(ItemRow("counters", "", encode(state.counters)))


@on(HeadsChanged)
def _on_heads_changed(state: HeadState, event: HeadsChanged) -> None:
    heads = state.cluster.heads
    for head_id in heads.keys() - event.heads.keys():
        heads.remove(head_id)
    for head_id, record in event.heads.items():
        if heads.get(head_id) != record:
            heads.put(head_id, record)
    if event.spent_secret:
        state.access.tokens.remove(tokens.key_of(event.spent_secret))
