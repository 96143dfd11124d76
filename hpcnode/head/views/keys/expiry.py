"""Warnings of what expires within a month. They give dates, so their words stay the same."""

from collections.abc import Iterator

from hpcnode.head.state.callers import Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import API_KEY, AUTHORITY_KEY, SERVER_KEY, TokenGrant
from hpcnode.head.views.keys import authorities, tokens
from hpcnode.model.text import plural
from hpcnode.security.certificates import identity_of

_MONTH = 31 * 86400.0
_MOST_SHOWN = 20


def cluster_warnings(state: HeadState) -> list[str]:
    """Without those of logins and API keys, which their users renew."""
    return [*_of_keys(state), *_of_nodes(state), *_of_tokens(state)]


def all_warnings(state: HeadState) -> list[str]:
    return [*cluster_warnings(state), *(warning for _, warning in _of_logins(state))]


def warnings_for(state: HeadState, caller: Caller) -> list[str]:
    if caller.admin:
        found = all_warnings(state)
    else:
        found = [warning for user, warning in _of_logins(state) if tokens.is_own(caller, user)]
    if more := found[_MOST_SHOWN:]:
        return [*found[:_MOST_SHOWN], f"The head's log has {plural(len(more), 'more warning')}."]
    return found


def _when(state: HeadState, moment: float) -> str:
    verb = "expires" if moment >= state.now else "expired"
    return f"{verb} on {state.wall(moment):%Y-%m-%d} (UTC)"


def _of_keys(state: HeadState) -> Iterator[str]:
    for name, what in ((AUTHORITY_KEY, "cluster's authority"), (SERVER_KEY, "head's certificate")):
        if pair := state.access.keys.get(name):
            end = identity_of(pair).expires_at - state.skew
            if end < state.now + _MONTH:
                yield f"The {what} {_when(state, end)}. Run `hpcnode authority rotate`."
    former = authorities.former(state)
    if former and former[0].replaced_at < state.now - _MONTH:
        yield "A former authority still counts. Run `hpcnode authority retire`."


def _of_nodes(state: HeadState) -> Iterator[str]:
    # A node renews at half of the lifetime, so until after that there is nothing to say.
    soon = state.now + min(_MONTH, state.params.certificate_lifetime / 3)
    for name, end in sorted(state.access.certified_until.items()):
        node = state.nodes.by_name.get(name)
        if end < soon and not (node and node.record.power):  # One that sleeps renews as it wakes.
            yield (
                f"The certificate of node {name} {_when(state, end)}. "
                "Start the node, which then renews it, or remove it."
            )


def _ending_tokens(state: HeadState) -> Iterator[tuple[str, TokenGrant]]:
    """One that was made to last under a month was meant to be used at once."""
    for token_id, grant in tokens.live_tokens(state).items():
        end = grant.expires_at
        if grant.issued_at is not None and grant.issued_at + _MONTH < end < state.now + _MONTH:
            yield token_id, grant


def _of_tokens(state: HeadState) -> Iterator[str]:
    for token_id, grant in _ending_tokens(state):
        if grant.purpose != API_KEY:
            yield (
                f"The {grant.purpose} token {token_id} {_when(state, grant.expires_at)}. "
                "Make another if it is still in use."
            )


def _of_logins(state: HeadState) -> Iterator[tuple[str, str]]:
    """Each with its user. A later login from the same machine has replaced an earlier one."""
    in_order = sorted(tokens.live_logins(state).values(), key=lambda login: login.issued_at)
    for login in {(login.user, login.address): login for login in in_order}.values():
        end = tokens.end_of(state, login)
        if end < state.now + _MONTH:
            whose = f"The login of {login.user} from {login.address or 'the head'}"
            yield login.user, f"{whose} {_when(state, end)}. `hpcnode cluscfg setcreds` renews it."
    for key_id, grant in _ending_tokens(state):
        if grant.purpose == API_KEY:
            whose = f"The API key {key_id} of {grant.subject}"
            yield grant.subject, f"{whose} {_when(state, grant.expires_at)}. Make another in time."
