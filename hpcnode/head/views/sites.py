"""What the head knows of other sites, and of the jobs that it has exchanged with them."""

from collections.abc import Mapping

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sites import ForwardedJob, GuestJob, LinkRecord
from hpcnode.model.settings.sites import read_sites, terms_for


def links(state: HeadState) -> Mapping[str, LinkRecord]:
    return state.sites.links


def site_names(state: HeadState) -> list[str]:
    queues = [name for name, terms in read_sites(state.config).items() if terms.profile]
    return sorted({*links(state), *queues})


def is_queue(state: HeadState, site: str) -> bool:
    """Whether it is another queuing system, and not a linked head."""
    return bool(terms_for(state.config, site).profile) and site not in links(state)


def forwarded_jobs(state: HeadState) -> Mapping[str, ForwardedJob]:
    return state.sites.forwarded


def find_forwarded(state: HeadState, site: str, job_id: int) -> ForwardedJob | None:
    """A site is listened to only about the jobs that it was given."""
    sent = forwarded_jobs(state).get(str(job_id))
    return sent if sent and sent.site == site else None


def guest_jobs(state: HeadState) -> Mapping[str, GuestJob]:
    return state.sites.all_guests


def is_being_admitted(state: HeadState, guest: GuestJob) -> bool:
    """Whether a guest that was being admitted still is, after an `await`."""
    return state.sites.admitting.get(guest.key) is guest
