"""Signing in and out, API keys, and tokens."""

from functools import partial
from typing import Annotated

import msgspec
from msgspec import UNSET, Struct, UnsetType, structs
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from hpcnode.model import kinds
from hpcnode.model.errors import HpcnodeError, LoginNeeded, NotPermitted, Refused
from hpcnode.portal.errors import HttpError, error_response
from hpcnode.portal.head_access import UserConnection as Head
from hpcnode.portal.head_access import in_thread
from hpcnode.portal.pages import has_vendor_scripts
from hpcnode.portal.route import Duration, Name, Shown
from hpcnode.portal.state import Portal
from hpcnode.protocol import admission, sites
from hpcnode.protocol import portal as wire
from hpcnode.protocol.admin.tokens import ListTokens, RevokeToken, TokenView
from hpcnode.protocol.requests import MakeNodeToken


class SignedIn(wire.KeyHolder, kw_only=True):
    """Who you are. `csrf` is given once, at sign-in, to be sent as X-CSRF-Token."""

    has_vendor_scripts: bool
    csrf: str | UnsetType = UNSET


def _session(holder: wire.KeyHolder) -> SignedIn:
    return SignedIn(**structs.asdict(holder), has_vendor_scripts=has_vendor_scripts())


def view_session(head: Head) -> SignedIn:
    head.check()
    return _session(head.holder)


class Password(Struct, forbid_unknown_fields=True):
    """With neither, a trusted proxy's word is taken."""

    user: Name = ""
    password: Name = ""


async def _open_session(portal: Portal, request: Request, asked: wire.OpenSession | None) -> str:
    """Its key. With nothing `asked`, it is for the user whom the proxy names."""
    head = portal.as_stranger(request)

    def vouched_for() -> wire.OpenSession:
        header = head.call(head.visit) if head.visit.proxy_secret else ""
        names = request.headers.getlist(header) if header else []
        if len(names) != 1:
            raise LoginNeeded("You are not signed in.", "Give your user name and password.")
        user = names[0].encode("latin-1").decode(errors="replace")
        return wire.OpenSession(user, proxy_secret=head.visit.proxy_secret)

    def open_it() -> str:
        with head:
            return head.call(asked or vouched_for()).key

    async with portal.access.turn(f"signing in from {head.visit.address}"):
        return await in_thread(open_it)


async def sign_in(
    portal: Portal, request: Request, body: Password
) -> Annotated[Response, Shown(SignedIn)]:
    asked = wire.OpenSession(body.user, body.password) if body.user or body.password else None
    try:
        key = await _open_session(portal, request, asked)
    except NotPermitted as refusal:
        raise LoginNeeded(refusal.cause, refusal.remedy) from None
    except Refused as refusal:
        if refusal.cause != admission.TOO_MANY_LOGINS:
            raise
        raise HttpError(429, refusal.cause, refusal.remedy) from None
    head = await portal.access.connect(key, portal.as_stranger(request).visit)
    session = structs.replace(_session(head.holder), csrf=key)
    response = Response(msgspec.json.encode(session), media_type="application/json")
    portal.cookie.give(response, key)
    return response


async def follow_link(portal: Portal, request: Request) -> Response:
    """The key goes after the #, which a browser keeps to itself."""
    try:
        asked = wire.OpenSession(link=request.path_params["secret"][:256])
        key = await _open_session(portal, request, asked)
    except HpcnodeError as error:
        is_browser = "text/html" in request.headers.get("accept", "")
        if is_browser and isinstance(error, NotPermitted):
            return RedirectResponse("/#/sign-in/spent", 303)
        return error_response(error)
    response = RedirectResponse(f"/#/signed-in/{key}", 303, {"Cache-Control": "no-store"})
    portal.cookie.give(response, key)
    return response


async def sign_out(head: Head, portal: Portal) -> Annotated[Response, Shown(None)]:
    await revoke_token(head, portal, head.holder.id)
    response = Response(status_code=204)
    portal.cookie.take_back(response)
    return response


def list_tokens(head: Head) -> list[TokenView]:
    return head.call(ListTokens())


async def revoke_token(head: Head, portal: Portal, id: Name) -> TokenView:
    revoked = await in_thread(partial(head.call, RevokeToken(id)))
    portal.access.forget_keys()
    return revoked


async def revoke_user(head: Head, portal: Portal, user: Name) -> admission.Revocation:
    revocation = await in_thread(partial(head.call, admission.RevokeLogins(user)))
    portal.access.forget_keys()
    return revocation


class NewApiKey(Struct, forbid_unknown_fields=True):
    ttl: Duration = "90d"
    read_only: bool = False


def make_api_key(head: Head, body: NewApiKey) -> wire.NewKey:
    return head.call(wire.MakeApiKey(kinds.DURATION.read(body.ttl), body.read_only))


class MadeToken(Struct):
    token: str


class NewToken(Struct, forbid_unknown_fields=True, kw_only=True):
    ttl: Duration = "1d"


class NewNodeToken(NewToken):
    approve: bool = False


class NewLoginToken(NewToken):
    user: Name


def make_node_token(head: Head, body: NewNodeToken) -> MadeToken:
    return MadeToken(head.call(MakeNodeToken(body.approve, kinds.DURATION.read(body.ttl))))


def make_site_token(head: Head, body: NewToken) -> MadeToken:
    return MadeToken(head.call(sites.MakeSiteToken(kinds.DURATION.read(body.ttl))))


def make_login_token(head: Head, body: NewLoginToken) -> MadeToken:
    return MadeToken(head.call(admission.MakeLoginToken(body.user, kinds.DURATION.read(body.ttl))))
