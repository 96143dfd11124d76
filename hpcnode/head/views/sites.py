"""What the head knows of other sites, and of the jobs that it has exchanged with them."""

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sites import Guest, LinkRecord, Sent
from hpcnode.model.settings.sites import read_sites, terms_for


def links(state: HeadState) -> dict[str, LinkRecord]:
    return state.table("mailboxes", LinkRecord)


def site_names(state: HeadState) -> list[str]:
    queues = [name for name, terms in read_sites(state.config).items() if terms.profile]
    return sorted({*links(state), *queues})


def is_queue(state: HeadState, site: str) -> bool:
    """Whether it is another queuing system, and not a linked head."""
    return bool(terms_for(state.config, site).profile) and site not in links(state)


def all_sent(state: HeadState) -> dict[str, Sent]:
    return state.table("sent", Sent)


def find_sent(state: HeadState, site: str, job_id: int) -> Sent | None:
    """A site is listened to only about the jobs that it was given."""
    sent = all_sent(state).get(str(job_id))
    return sent if sent and sent.site == site else None


def all_guests(state: HeadState) -> dict[str, Guest]:
    return state.table("guests", Guest)


def is_being_admitted(state: HeadState, guest: Guest) -> bool:
    """Whether a guest that was being admitted still is, after an `await`."""
    return state.sites.admitting.get(guest.key) is guest
