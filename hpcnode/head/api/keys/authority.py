"""Rotating this cluster's authority, and following another site's."""

from hpcnode.head.auth import keys
from hpcnode.head.events.sites import SiteCertificateRenewed
from hpcnode.head.federation import catching_up, dialling
from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views.keys import authorities
from hpcnode.model.errors import NotFound
from hpcnode.protocol.admin import authority as wire
from hpcnode.protocol.connections.dialling import fingerprint_of


@handles(wire.ViewAuthority, Access.ADMIN)
async def view(head: Head, caller: Caller, request: wire.ViewAuthority) -> wire.AuthorityView:
    return authorities.view(head.state)


@handles(wire.RotateAuthority, Access.ADMIN, writes=True)
async def rotate(head: Head, caller: Caller, request: wire.RotateAuthority) -> wire.AuthorityView:
    head.engine.apply(keys.rotation(head.authority, caller.name))
    catching_up.start(head)
    return authorities.view(head.state)


@handles(wire.CatchUp, Access.SITE, writes=True, remembered=False)
async def catch_up(head: Head, caller: Caller, request: wire.CatchUp) -> bytes:
    site = caller.name
    if before := head.state.sites.dialled.get(site):
        renewed = await dialling.renew(before, dialling.own_key(head))
        head.engine.check_writable()
        head.engine.apply(SiteCertificateRenewed(site, before, renewed))
    if site not in head.state.sites.dialled:
        raise NotFound(f"This head holds no certificate from site {site}.")
    return fingerprint_of(head.state.sites.dialled[site].authority)
