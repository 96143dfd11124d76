"""What users see of the other sites."""

from collections import Counter

from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views import job_views
from hpcnode.head.views.federation import sites
from hpcnode.model.settings.sites import terms_for
from hpcnode.protocol.grid import SiteLoad
from hpcnode.protocol.sites import SiteView, VirtualJob


def site_views(head: Head) -> dict[str, SiteView]:
    state, found = head.state, {}
    sent = Counter(each.site for each in state.sites.forwarded.values())
    received = Counter(each.site for each in state.sites.all_guests.values())
    for name in sites.site_names(state):
        peer = state.sites.peers.get(name)
        load = peer.load if peer else None
        message = head.part(SiteLinks).troubles.get(
            name, "" if load else "It has not been heard from yet."
        )
        if load and not load.cores:
            message = "It offers no cores now."
        if load and terms_for(state.config, name).follow_apps and not load.shared_apps:
            message = f"{message} It shares no applications to follow: see share_apps.".lstrip()
        is_queue, shown = sites.is_queue(state, name), load or SiteLoad()
        found[name] = SiteView(
            name=name,
            kind=head.part(SiteLinks).kinds.get(name, "") if is_queue else "hpcnode",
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
            systems=shown.systems,
        )
    return found


def virtual_jobs(state: HeadState, site: str) -> list[VirtualJob]:
    """Jobs under virtual accounts here, and those exchanged with `site`, or with any if empty."""
    accounts: dict[int, list[str]] = {}
    for node in state.nodes.by_name.values():
        if not node.record.tenants:
            continue
        for job_id in node.info.jobs:
            if account := node.record.tenants.get(state.jobs.by_id[job_id].record.owner):
                accounts.setdefault(job_id, []).append(f"{account}@{node.name}")
    # For each job: the other site, the direction, and its id at home.
    routes = {job_id: ("", "local", job_id) for job_id in accounts}
    for sent in state.sites.forwarded.values():
        routes[sent.job] = sent.site, "sent", sent.job
    for guest in state.sites.guests.values():
        routes[guest.job] = guest.site, "received", guest.home_job
    found = []
    for job_id, (other, direction, home_job) in sorted(routes.items()):
        if site in ("", other):
            view = job_views.job_view(state, state.jobs.by_id[job_id].record)
            found.append(VirtualJob(view, other, direction, home_job, accounts.get(job_id, [])))
    return found
