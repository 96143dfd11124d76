"""Requests about other sites, and from them."""

from functools import partial

import trio
from msgspec import structs

from hpcnode.head.api.nodes import certify
from hpcnode.head.api.output import peek_output
from hpcnode.head.auth import tokens
from hpcnode.head.federation import dialling
from hpcnode.head.federation.site_views import site_views
from hpcnode.head.forwarding import inbox
from hpcnode.head.runtime.registry import Then, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, Role
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.sites import DialledSite
from hpcnode.head.views import job_views, planning, sites
from hpcnode.model.errors import NotFound, Refused, Unreachable, suggest
from hpcnode.model.settings.sites import check_site_name
from hpcnode.model.states import State
from hpcnode.model.text import plural, quoted
from hpcnode.model.views import Output
from hpcnode.protocol import grid as m
from hpcnode.protocol import sites as wire
from hpcnode.protocol.node import Certified
from hpcnode.scheduler.planner import explain
from hpcnode.security import certificates
from hpcnode.security.tokens import parse_token


def _check_known(state: HeadState, name: str) -> None:
    if name not in (known := sites.site_names(state)):
        raise NotFound(f"There is no site {quoted(name)}.", suggest(name, known))


def _check_new(state: HeadState, name: str) -> None:
    check_site_name(name)
    if name == state.site_name:
        raise Refused(
            f"Both sites are called {name}.", "Set site_name in the configuration of one of them."
        )
    if name in sites.site_names(state):
        raise Refused(
            f"Site {state.site_name} already has a site called {name}.",
            f"To link them anew, first run `hpcnode site remove {name}` at {state.site_name}.",
        )


@handles(wire.ListSites, Access.USER)
async def list_sites(head: Head, caller: Caller, request: wire.ListSites) -> list[wire.SiteView]:
    return list(site_views(head).values())


@handles(wire.ListVirtualJobs, Access.USER)
async def list_virtual_jobs(
    head: Head, caller: Caller, request: wire.ListVirtualJobs
) -> list[wire.VirtualJob]:
    state = head.state
    if request.site:
        _check_known(state, request.site)
    accounts: dict[int, list[str]] = {}
    for node in state.nodes.by_name.values():
        for job_id in node.info.jobs if node.record.tenants else ():
            if account := node.record.tenants.get(state.jobs.by_id[job_id].record.owner):
                accounts.setdefault(job_id, []).append(f"{account}@{node.name}")
    ways = {job_id: ("", "local", job_id) for job_id in accounts}
    ways |= {s.job: (s.site, "sent", s.job) for s in sites.forwarded_jobs(state).values()}
    ways |= {g.job: (g.site, "received", g.home_job) for g in state.sites.guests.values()}
    return [
        wire.VirtualJob(
            job_views.job_view(state, state.jobs.by_id[n].record), *way, accounts.get(n, [])
        )
        for n, way in sorted(ways.items())
        if request.site in ("", way[0])
    ]


@handles(wire.MakeSiteToken, Access.ADMIN, writes=True, remembered=False)
async def make_site_token(head: Head, caller: Caller, request: wire.MakeSiteToken) -> str:
    check_site_name(head.state.site_name)
    return str(tokens.issue(head, "site", request.seconds))


@handles(wire.AddSite, Access.ADMIN, writes=True)
async def add_site(head: Head, caller: Caller, request: wire.AddSite) -> wire.SiteView:
    token = parse_token(request.token, "site")
    if token.fingerprint == head.authority.fingerprint:
        raise Refused("This site made that token.", "Run `hpcnode site add` on the other head.")
    public_key = certificates.public_key_of(dialling.own_key(head))
    await head.engine.settled()
    try:
        authority = await dialling.fetch_authority(token)
        dialled = DialledSite(token.addresses, authority, head.state.site_name)
        async with dialling.connect(dialled) as link:
            name = await dialling.call(link, wire.NameSite(token.secret))
            _check_new(head.state, name)
            join = wire.JoinSite(token.secret, dialled.our_name, public_key)
            dialling.take_certificate(dialled, await dialling.call(link, join))
    except Unreachable as error:
        # It is not our own head that cannot be reached.
        raise Refused(error.cause, error.remedy) from None
    _check_new(head.state, name)
    head.state.sites.dialled.put(name, dialled)
    inbox.add_link(head.state, name)
    await head.engine.settled()
    head.sites.dial_all()
    # The link is stored. Waiting a moment for its load only makes the answer more useful.
    with trio.move_on_after(3):
        while (view := site_views(head).get(name)) and view.state != "Ready":
            await trio.sleep(0.02)
    _check_known(head.state, name)
    return site_views(head)[name]


@handles(wire.RemoveSite, Access.ADMIN, writes=True)
async def remove_site(head: Head, caller: Caller, request: wire.RemoveSite) -> None:
    state, name = head.state, request.name
    _check_known(state, name)
    if name not in sites.links(state):
        raise Refused(
            f"Site {name} comes from the head's configuration.",
            f"Remove [sites.{name}] there, and send the head SIGHUP.",
        )
    view = site_views(head)[name]
    if (view.jobs_sent or view.jobs_received) and not request.force:
        raise Refused(
            f"Site {name} has {plural(view.jobs_sent, 'job')} of ours, "
            f"and we have {view.jobs_received:,} of its.",
            "Wait for them (see `hpcnode site jobs`), or end them with --force.",
        )
    inbox.remove_link(state, name)
    tokens.note_site_removed(state, name)
    head.sites.hang_up(name)


@handles(wire.NameSite, Access.ANYONE)
async def name_site(head: Head, caller: Caller, request: wire.NameSite) -> str:
    tokens.check(head.state, "site", request.secret)
    return head.state.site_name


@handles(wire.JoinSite, Access.ANYONE, writes=True, remembered=False)
async def join_site(head: Head, caller: Caller, request: wire.JoinSite) -> Certified:
    state, key = head.state, certificates.key_id(request.public_key)
    grant = tokens.check(state, "site", request.secret)
    if grant.subject not in ("", key):
        raise Refused(
            "The token has already linked another site.", "Make one with `hpcnode site token`."
        )
    if state.sites.keys.get(request.name) != key:
        if grant.subject:
            raise Refused("The token has been used.", "Make another with `hpcnode site token`.")
        if request.name in grant.removed:
            raise Refused(
                f"Site {request.name} was removed after this token was made.",
                "Make another with `hpcnode site token`.",
            )
        _check_new(state, request.name)
    certified = certify(head, Role.SITE, request.name, request.public_key)
    tokens.bind(state, request.secret, key)
    state.sites.keys.put(request.name, key)
    inbox.add_link(state, request.name)
    return certified


@handles(wire.OpenSiteLink, Access.SITE)
async def open_site_link(head: Head, caller: Caller, request: wire.OpenSiteLink) -> Then:
    return Then(use=partial(head.sites.run_link, caller.name, request.is_for_files))


@handles(m.SendInputs, Access.SITE)
async def send_inputs(head: Head, caller: Caller, request: m.SendInputs) -> None:
    from hpcnode.head.files import carrying

    if not sites.find_forwarded(head.state, caller.name, request.job):
        raise NotFound(f"Job {request.job} was not sent there.")
    job = head.state.jobs.by_id[request.job]
    link = await head.sites.file_link(caller.name)
    owner = job.record.owner
    for files in dict.fromkeys(task.origin.value.files for task in job.tasks):
        await carrying.push_inputs(head, link, owner, files, request.owner)


@handles(m.WhyGuest, Access.SITE)
async def why_guest(head: Head, caller: Caller, request: m.WhyGuest) -> tuple[str, float | None]:
    """Only the short reason, since the long one names this site's users."""
    state = head.state
    guest = sites.guest_jobs(state).get(f"{caller.name} {request.job}")
    if guest and guest.offer:
        if guest.key in state.sites.admitting:
            return "for its files and for admission", None
        return "behind earlier jobs, within the cores that are offered to us", None
    job = state.jobs.by_id.get(guest.job) if guest else None
    if job is None or job.record.state is not State.QUEUED:
        return "", None
    reason = explain(planning.cluster(state), planning.waiting(state), job.id, state.now)
    if reason is None:
        return job_views.job_view(state, job.record).message[:1000], None
    start = reason.expected_start
    return reason.short[:1000], None if start is None else max(0.0, start - state.now)


@handles(m.PeekGuest, Access.SITE)
async def peek_guest(head: Head, caller: Caller, request: m.PeekGuest) -> list[Output]:
    guest = sites.guest_jobs(head.state).get(f"{caller.name} {request.peek.job}")
    job = head.state.jobs.by_id.get(guest.job) if guest else None
    if job is None:
        return []
    owner = Caller(Role.USER, job.record.owner, is_guest=True)
    return await peek_output(head, owner, structs.replace(request.peek, job=job.id))
