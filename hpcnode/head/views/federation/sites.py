"""What the head knows of other sites, and of the jobs that it has exchanged with them."""

from hpcnode.head.state.entities import TaskEntry
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import ForwardedJob, GuestJob
from hpcnode.model.errors import NotFound, Refused, suggest
from hpcnode.model.settings.sites import check_site_name, read_sites, terms_for
from hpcnode.model.text import quoted

# A job with no time limit is taken to need this long, or this much longer.
GUESSED_SECONDS = 3600.0


def site_names(state: HeadState) -> list[str]:
    queues = [name for name, terms in read_sites(state.config).items() if terms.profile]
    return sorted({*state.sites.links, *queues})


def check_known(state: HeadState, site: str) -> None:
    if site not in (known := site_names(state)):
        raise NotFound(f"There is no site {quoted(site)}.", suggest(site, known))


def check_new(state: HeadState, site: str) -> None:
    check_site_name(site)
    if site == state.site_name:
        raise Refused(
            f"Both sites are called {site}.", "Set site_name in the configuration of one of them."
        )
    if site in site_names(state):
        raise Refused(
            f"Site {state.site_name} already has a site called {site}.",
            f"To link them anew, first run `hpcnode site remove {site}` at {state.site_name}.",
        )


def queue_cores(task: TaskEntry) -> int:
    """What one instance is given at another queuing system."""
    return task.slot_type.requirement.min_cores


def is_ready(state: HeadState, site: str) -> bool:
    """Whether it is connected and has told its load."""
    peer = state.sites.peers.get(site)
    return peer is not None and peer.load is not None


def is_queue(state: HeadState, site: str) -> bool:
    """Whether it is another queuing system, and not a linked head."""
    return bool(terms_for(state.config, site).profile) and site not in state.sites.links


def find_forwarded(state: HeadState, site: str, job_id: int) -> ForwardedJob | None:
    """A site is listened to only about the jobs that it was given."""
    sent = state.sites.forwarded.get(str(job_id))
    return sent if sent and sent.site == site else None


def find_guest(state: HeadState, site: str, home_job: int) -> GuestJob | None:
    return state.sites.all_guests.get(f"{site} {home_job}")


def is_being_admitted(state: HeadState, guest: GuestJob) -> bool:
    """Whether a guest that was being admitted still is, after an `await`."""
    return state.sites.admitting.get(guest.key) is guest


def is_open(state: HeadState, sent: ForwardedJob) -> bool:
    """Whether this very record of a forwarded job still stands, after an `await`."""
    return state.sites.forwarded.get(str(sent.job)) is sent
