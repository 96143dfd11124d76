"""Requests about other sites, and from them."""

from functools import partial

import trio
from msgspec import structs

from hpcnode.head.api.nodes import certify
from hpcnode.head.api.output import peek_output
from hpcnode.head.auth.tokens import issue_token
from hpcnode.head.events.sites import SiteAdded, SiteCertificateRenewed, SiteJoined
from hpcnode.head.federation import dialling
from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.federation.site_views import site_views, virtual_jobs
from hpcnode.head.files import transfers
from hpcnode.head.runtime import known_heads
from hpcnode.head.runtime.registry import Then, TryAgain, handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller, Role
from hpcnode.head.state.parts.sites import DialledSite
from hpcnode.head.views import job_views, planning
from hpcnode.head.views.federation import sites
from hpcnode.head.views.keys import tokens
from hpcnode.model.errors import BadInput, NotFound, Refused, Unreachable
from hpcnode.model.settings import places
from hpcnode.model.settings.sites import check_site_name
from hpcnode.model.states import State
from hpcnode.model.text import quoted
from hpcnode.model.views import Output
from hpcnode.protocol import grid as m
from hpcnode.protocol import sites as wire
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.node import Certified
from hpcnode.scheduler.planner import explain
from hpcnode.security import certificates
from hpcnode.security.tokens import parse_token


@handles(wire.ListSites, Access.USER)
async def list_sites(head: Head, caller: Caller, request: wire.ListSites) -> list[wire.SiteView]:
    return list(site_views(head).values())


@handles(wire.ListVirtualJobs, Access.USER)
async def list_virtual_jobs(
    head: Head, caller: Caller, request: wire.ListVirtualJobs
) -> list[wire.VirtualJob]:
    state = head.state
    if request.site:
        sites.check_known(state, request.site)
    return virtual_jobs(state, request.site)


@handles(wire.MakeSiteToken, Access.ADMIN, writes=True, remembered=False)
async def make_site_token(head: Head, caller: Caller, request: wire.MakeSiteToken) -> str:
    check_site_name(head.state.site_name)
    return issue_token(head, caller.name, "site", request.seconds)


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
            sites.check_new(head.state, name)
            join = wire.JoinSite(token.secret, dialled.our_name, public_key)
            dialled = dialling.with_certificate(dialled, await dialling.call(link, join))
    except Unreachable as error:
        # It is not our own head that cannot be reached.
        raise Refused(error.cause, error.remedy) from None
    head.engine.apply(SiteAdded(name, dialled))
    await head.engine.settled()
    head.part(SiteLinks).dial_all()
    # The link is stored. Waiting a moment for its load only makes the answer more useful.
    with trio.move_on_after(3):
        while name in head.state.sites.links and not sites.is_ready(head.state, name):
            await trio.sleep(0.02)
    sites.check_known(head.state, name)
    return site_views(head)[name]


@handles(wire.MoveSite, Access.ADMIN, writes=True)
async def move_site(head: Head, caller: Caller, request: wire.MoveSite) -> list[str]:
    """Nothing is stored unless the same site answers there, and still knows this one."""
    name = request.name
    sites.check_known(head.state, name)
    before = head.state.sites.dialled.get(name)
    if before is None:
        remedy = f"Change [sites.{name}] in the configuration."
        if name in head.state.sites.links:
            remedy = "It dials this one. If this head has moved, run `hpcnode site move` there."
        raise Refused(f"This head keeps no address for site {name}.", remedy)
    try:
        moved = await dialling.renew(await _moved(before, request), dialling.own_key(head))
    except Unreachable as error:
        raise Refused(error.cause, error.remedy) from None
    if head.state.sites.dialled.get(name) != before:
        raise TryAgain
    head.engine.check_writable()
    head.engine.apply(SiteCertificateRenewed(name, before, moved))
    head.part(SiteLinks).redial(name)
    return list(moved.addresses)


async def _moved(site: DialledSite, request: wire.MoveSite) -> DialledSite:
    if request.token:
        token = parse_token(request.token, "site")
        authority = await dialling.fetch_authority(token)
        if not certificates.is_same_cluster(authority, site.authority):
            raise Refused(f"The token is not from site {request.name}.", "Ask that site for one.")
        return structs.replace(site, addresses=token.addresses, authority=authority, heads=Heads())
    if not 0 < len(request.addresses) <= dialling.MOST_ADDRESSES:
        raise BadInput(f"A site has 1 to {dialling.MOST_ADDRESSES} addresses.", "Write HOST:PORT.")
    addresses = []
    for address in request.addresses:
        host, port = places.parse_address(address)
        if not host:
            raise BadInput(f"{quoted(address)} names no host.", "Write HOST or HOST:PORT.")
        addresses.append(places.format_address(host, port))
    return structs.replace(site, addresses=addresses, heads=Heads())


@handles(wire.NameSite, Access.ANYONE)
async def name_site(head: Head, caller: Caller, request: wire.NameSite) -> str:
    tokens.check(head.state, "site", request.secret)
    return head.state.site_name


@handles(wire.JoinSite, Access.ANYONE, writes=True, remembered=False)
async def join_site(head: Head, caller: Caller, request: wire.JoinSite) -> Certified:
    tokens.check(head.state, "site", request.secret)
    check_site_name(request.name)
    certified = certify(head, Role.SITE, request.name, request.public_key)
    key_id = certificates.key_id(request.public_key)
    head.engine.apply(SiteJoined(request.name, key_id, tokens.key_of(request.secret)))
    return certified


@handles(wire.OpenSiteLink, Access.SITE)
async def open_site_link(head: Head, caller: Caller, request: wire.OpenSiteLink) -> Then:
    links = head.part(SiteLinks)
    links.check_term(caller.name, request.term)
    return Then(
        known_heads.current(head) if request.term else None,
        use=partial(links.run_link, caller.name, request.is_for_files, term=request.term),
    )


@handles(m.SendInputs, Access.SITE)
async def send_inputs(head: Head, caller: Caller, request: m.SendInputs) -> None:
    if not sites.find_forwarded(head.state, caller.name, request.job):
        raise NotFound(f"Job {request.job} was not sent there.")
    job = head.state.jobs.by_id[request.job]
    link = await head.part(SiteLinks).file_link(caller.name)
    owner = job.record.owner
    for files in dict.fromkeys(task.origin.value.files for task in job.tasks):
        await transfers.push_inputs(head, link, owner, files, request.owner)


@handles(m.WhyGuest, Access.SITE)
async def why_guest(head: Head, caller: Caller, request: m.WhyGuest) -> tuple[str, float | None]:
    """Only the short reason, since the long one names this site's users."""
    state = head.state
    guest = sites.find_guest(state, caller.name, request.job)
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
    guest = sites.find_guest(head.state, caller.name, request.peek.job)
    job = head.state.jobs.by_id.get(guest.job) if guest else None
    if job is None:
        return []
    owner = Caller(Role.USER, job.record.owner, is_guest=True)
    return await peek_output(head, owner, structs.replace(request.peek, job=job.id))
