"""The cluster's authority, those before it, and who has yet to catch up."""

from datetime import UTC, datetime

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import AUTHORITY_KEY, LOGIN_KEY, SEALING_KEY, FormerAuthority
from hpcnode.head.views.keys import tokens
from hpcnode.protocol.admin.authority import AuthorityView, Straggler
from hpcnode.security import certificates
from hpcnode.security.tls import show_fingerprint


def former(state: HeadState) -> list[FormerAuthority]:
    """The oldest first."""
    return sorted(state.access.former.values(), key=lambda each: each.number)


def endorsements(state: HeadState) -> bytes:
    """What follows a certificate, so that those who trust a former authority accept it."""
    return b"".join(each.endorsement for each in reversed(former(state)))


def login_key(state: HeadState) -> bytes:
    return state.access.keys.get(LOGIN_KEY) or state.access.keys[SEALING_KEY]


def stragglers(state: HeadState) -> list[Straggler]:
    found, logins = [], tokens.live_logins(state)
    for key in sorted(state.access.behind):
        kind, name = key.split(" ", 1)
        if kind == "node" and (node := state.nodes.by_name.get(name)):
            detail = "connected" if node.connected else "not connected"
            if node.record.facts.protocol < 2:
                detail = "it has release 0.1.0, and must be upgraded"
        elif kind == "site" and name in state.sites.keys:
            is_up = name in state.sites.peers
            detail = "connected; it may have release 0.1.0" if is_up else "not connected"
        elif kind == "session" and name in logins:
            detail = f"{logins[name].user} from {logins[name].address or 'the head'}"
        else:
            continue
        found.append(Straggler(kind, name, detail))
    return found


def view(state: HeadState) -> AuthorityView:
    pair, old = state.access.keys[AUTHORITY_KEY], state.access.former
    identity = certificates.identity_of(pair)
    return AuthorityView(
        fingerprint=show_fingerprint(certificates.Authority(pair).fingerprint),
        created_at=datetime.fromtimestamp(identity.issued_at, UTC),
        expires_at=datetime.fromtimestamp(identity.expires_at, UTC),
        former=sorted(old, key=lambda fingerprint: old[fingerprint].number),
        behind=stragglers(state),
    )
