"""Making and removing the link with another head."""

from hpcnode.head.core.handlers import on, on_request
from hpcnode.head.events.sites import SiteAdded, SiteCertificateRenewed, SiteJoined, SiteKeyMade
from hpcnode.head.forwarding import batch, following, hosting, outbox, sending
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import HangUpOnSite, LinkRecord
from hpcnode.head.views.federation import sites
from hpcnode.model.errors import Refused
from hpcnode.model.text import plural
from hpcnode.protocol.sites import RemoveSite


@on(SiteKeyMade)
def _on_key_made(state: HeadState, event: SiteKeyMade) -> None:
    state.sites.identity.put("key", event.sealed_key)


@on(SiteAdded)
def _on_added(state: HeadState, event: SiteAdded) -> None:
    sites.check_new(state, event.site)
    state.sites.dialled.put(event.site, event.dialled)
    _add_link(state, event.site)


@on(SiteJoined)
def _on_joined(state: HeadState, event: SiteJoined) -> None:
    """A site whose answer was lost may join again, with the same token and key."""
    grant = state.access.tokens[event.token_key]
    if grant.subject not in ("", event.key_id):
        raise Refused(
            "The token has already linked another site.", "Make one with `hpcnode site token`."
        )
    if state.sites.keys.get(event.site) != event.key_id:
        remedy = "Make another with `hpcnode site token`."
        if grant.subject:
            raise Refused("The token has been used.", remedy)
        if event.site in grant.removed:
            raise Refused(f"Site {event.site} was removed after this token was made.", remedy)
        sites.check_new(state, event.site)
    grant.subject = event.key_id
    state.access.tokens.put(event.token_key, grant)
    state.sites.keys.put(event.site, event.key_id)
    state.access.behind.remove(f"site {event.site}")
    _add_link(state, event.site)


def _add_link(state: HeadState, site: str) -> None:
    """The epoch is the time, so that a link made anew outranks what one side has kept of it."""
    if site not in state.sites.links:
        state.sites.links.put(site, LinkRecord(int((state.now + state.skew) * 1000)))


@on(SiteCertificateRenewed)
def _on_renewed(state: HeadState, event: SiteCertificateRenewed) -> None:
    """The site may have been moved meanwhile, or removed and another added under its name."""
    stored, before = state.sites.dialled.get(event.site), event.before
    if stored and (stored.authority, stored.addresses) == (before.authority, before.addresses):
        state.sites.dialled.put(event.site, event.dialled)


@on_request(RemoveSite, Access.ADMIN)
def _on_remove(state: HeadState, caller: Caller, request: RemoveSite) -> None:
    site = request.name
    sites.check_known(state, site)
    if site not in state.sites.links:
        raise Refused(
            f"Site {site} comes from the head's configuration.",
            f"Remove [sites.{site}] there, and send the head SIGHUP.",
        )
    ours = sum(sent.site == site for sent in state.sites.forwarded.values())
    theirs = sum(guest.site == site for guest in state.sites.all_guests.values())
    if (ours or theirs) and not request.force:
        raise Refused(
            f"Site {site} has {plural(ours, 'job')} of ours, and we have {theirs:,} of its.",
            "Wait for them (see `hpcnode site jobs`), or end them with --force.",
        )
    remove_link(state, site)
    # No token made so far lets it back in.
    for key, grant in list(state.access.tokens.items()):
        if grant.purpose == "site" and grant.expires_at >= state.now and site not in grant.removed:
            grant.removed.append(site)
            state.access.tokens.put(key, grant)


def remove_link(state: HeadState, site: str) -> None:
    abandon_jobs(state, site, f"The link between {state.site_name} and {site} was removed.")
    state.sites.keys.remove(site)
    state.sites.dialled.remove(site)
    state.sites.apps.remove(site)
    following.note_shared_apps(state, site, {})
    state.sites.peers.pop(site, None)
    state.sites.must_route = True
    state.effects.append(HangUpOnSite(site))


def abandon_jobs(state: HeadState, site: str, message: str) -> None:
    """End all that is open across the link, and forget the messages about it."""
    batch.build_indexes(state)
    for sent in list(state.sites.forwarded.values()):
        if sent.site == site:
            sending.give_up(state, sent, f"{message} The job may have run there.")
    for guest in list(state.sites.all_guests.values()):
        if guest.site == site:
            hosting.evict(state, guest, message)
    outbox.empty(state, site)
