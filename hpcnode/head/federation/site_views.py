"""What users see of the other sites."""

from collections import Counter

from hpcnode.head.runtime.service import Head
from hpcnode.head.views import sites
from hpcnode.protocol.grid import SiteLoad
from hpcnode.protocol.sites import SiteView


def site_views(head: Head) -> dict[str, SiteView]:
    state, found = head.state, {}
    sent = Counter(each.site for each in sites.forwarded_jobs(state).values())
    received = Counter(each.site for each in sites.guest_jobs(state).values())
    for name in sites.site_names(state):
        peer = state.sites.peers.get(name)
        load = peer.load if peer else None
        message = head.sites.troubles.get(name, "" if load else "It has not been heard from yet.")
        if load and not load.cores:
            message = "It offers no cores now."
        is_queue, shown = sites.is_queue(state, name), load or SiteLoad()
        found[name] = SiteView(
            name=name,
            kind=head.sites.kinds.get(name, "") if is_queue else "hpcnode",
            state="Ready" if load else "Unreachable",
            cores=shown.cores,
            cores_free=shown.free_cores,
            jobs_waiting=shown.waiting,
            jobs_sent=sent[name],
            jobs_received=received[name],
            virtual_jobs=shown.virtual_jobs,
            max_virtual_jobs=shown.max_virtual_jobs,
            apps=shown.apps,
            message=message,
        )
    return found
