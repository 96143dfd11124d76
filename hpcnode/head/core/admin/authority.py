"""The cluster's authority is replaced, members catch up, and the former ones are retired."""

from hpcnode.head.core.handlers import on, on_request
from hpcnode.head.events.access import AuthorityRotated, MemberCaughtUp, NodeCertified
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.access import PORTAL, FormerAuthority
from hpcnode.head.views.keys import authorities, tokens
from hpcnode.model.errors import Refused
from hpcnode.model.text import first_few
from hpcnode.protocol.admin.authority import RetireAuthority, Straggler

_MOST_FORMER = 8  # Each adds a certificate to every handshake.
_MOST_NAMED = 5


@on(AuthorityRotated)
def _on_rotated(state: HeadState, event: AuthorityRotated) -> None:
    access = state.access
    if len(access.former) >= _MOST_FORMER:
        raise Refused(
            f"{_MOST_FORMER} former authorities still count, which is the limit.",
            "Run `hpcnode authority retire` first.",
        )
    old = FormerAuthority(
        number=len(access.former),
        certificate=event.old_certificate,
        endorsement=event.endorsement,
        login_key=authorities.login_key(state),
        replaced_at=state.now,
    )
    access.former.put(event.old_fingerprint, old)
    for name, value in event.keys.items():
        access.keys.put(name, value)
    # Tokens carry the old fingerprint, and whoever had the old keys could have made API keys.
    for key in [key for key, grant in access.tokens.items() if grant.purpose != PORTAL]:
        access.tokens.remove(key)
    for kind, names in (
        ("node", state.nodes.by_name.keys()),
        ("site", state.sites.keys.keys()),
        ("session", tokens.live_logins(state).keys()),
    ):
        for name in names:
            access.behind.put(f"{kind} {name}", True)
    state.log(f"{event.by} rotated the cluster's authority.")


@on(MemberCaughtUp)
def _on_caught_up(state: HeadState, event: MemberCaughtUp) -> None:
    state.access.behind.remove(f"{event.role} {event.name}")


@on(NodeCertified)
def _on_certified(state: HeadState, event: NodeCertified) -> None:
    state.access.certified_until.put(event.name, state.now + state.params.certificate_lifetime)


@on_request(RetireAuthority, Access.ADMIN)
def _retire(state: HeadState, caller: Caller, request: RetireAuthority) -> list[Straggler]:
    if not state.access.former:
        raise Refused("There is no former authority.", "`hpcnode authority rotate` comes first.")
    behind = authorities.stragglers(state)
    if behind and not request.force:
        names = first_few([f"{each.kind} {each.name}" for each in behind], _MOST_NAMED)
        raise Refused(
            f"Not all have caught up: {names}.",
            "Wait for them (see `hpcnode authority view`), or shut them out with --force.",
        )
    for each in behind:
        if each.kind == "session":
            login = state.access.logins[each.name]
            login.is_revoked = True
            state.access.logins.put(each.name, login)
    for table in (state.access.former, state.access.behind):
        for key in list(table):
            table.remove(key)
    state.log(f"{caller.name} retired the former authority.")
    return behind
