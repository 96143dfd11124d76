"""What each token that the head has handed out allows, and until when."""

from hpcnode.head.core.handlers import on
from hpcnode.head.events.access import KeyIssued, TokenIssued, TokenRevoked
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import API_KEY, PORTAL, TokenGrant
from hpcnode.head.state.records import NodeRecord
from hpcnode.head.views.keys.tokens import check_link, id_of, key_of
from hpcnode.model.errors import BadInput, Refused

# An expired token is remembered this long, so that its refusal can say so.
_REMEMBERED_SECONDS = 30 * 86400.0
_MOST_OF_A_KIND = 100  # of one user's API keys, links, sessions or portals


@on(TokenIssued)
def _on_issued(state: HeadState, event: TokenIssued) -> None:
    if not 0 < event.seconds < float("inf"):
        raise BadInput("A token must last some time.", "Give a duration such as 1h.")
    for key, old in list(state.access.tokens.items()):
        if old.expires_at < state.now - _REMEMBERED_SECONDS:
            state.access.tokens.remove(key)
    grant = TokenGrant(event.purpose, state.now + event.seconds, event.approve, event.subject)
    grant.by, grant.issued_at = event.by, state.now
    state.access.tokens.put(key_of(event.secret), grant)
    if event.purpose == "login":
        state.log(f"{event.by} made a login token for {event.subject}.")


@on(KeyIssued)
def _on_key_issued(state: HeadState, event: KeyIssued) -> None:
    """At the limit the oldest makes room, unless it is an API key, which a script may rely on."""
    tokens, new = state.access.tokens, event.grant
    if event.spent_link:
        check_link(state, event.spent_link)  # Someone may have used it meanwhile.
    alike = {key: old for key, old in tokens.items() if old.purpose == new.purpose}
    stale = {
        key
        for key, old in alike.items()
        if old.expires_at < state.now
        or (new.purpose == PORTAL and (old.subject, old.address) == (new.subject, new.address))
    }
    own = [key for key, old in alike.items() if old.subject == new.subject and key not in stale]
    if len(own) >= _MOST_OF_A_KIND:
        if new.purpose == API_KEY:
            raise Refused(
                f"You have {_MOST_OF_A_KIND} API keys, which is the limit.",
                "Revoke one with `hpcnode apikey revoke ID`.",
            )
        stale.add(min(own, key=lambda key: alike[key].expires_at))
    if event.spent_link:
        stale.add(key_of(event.spent_link))
    for key in sorted(stale):
        tokens.remove(key)
    tokens.put(key_of(event.secret), new)


@on(TokenRevoked)
def _on_revoked(state: HeadState, event: TokenRevoked) -> None:
    for key in [key for key in state.access.tokens if id_of(key) == event.id]:
        state.access.tokens.remove(key)
    if login := state.access.logins.get(event.id):
        login.is_revoked = True
        state.access.logins.put(event.id, login)
    state.log(f"{event.by} revoked the token or login {event.id}.")


def note_node_removed(state: HeadState, record: NodeRecord) -> None:
    """No token made so far approves that node again.

    The machine knows the token that it joined with, and could bring it under another name, so
    that one approves nobody. Where the record does not say which it was, none does.
    """
    for key, grant in list(state.access.tokens.items()):
        if grant.purpose == "node" and grant.approve and grant.expires_at >= state.now:
            if record.token in ("", key):
                grant.approve = False
            elif record.name not in grant.removed:
                grant.removed.append(record.name)
            state.access.tokens.put(key, grant)
