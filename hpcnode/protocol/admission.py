"""Requests about job templates and logins."""

from msgspec import Struct

from hpcnode.model.checks.templates import Template
from hpcnode.protocol.requests import Request


class TemplateChange(Struct):
    template: Template
    replaced: bool = False
    warnings: list[str] = []


class ListTemplates(Request[list[Template]]):
    """Those named, or else all, with Default first. An unknown name is NotFound."""

    names: list[str] = []


class PutTemplate(Request[TemplateChange]):
    """Add or replace. One that says nothing about access keeps the old one's entries."""

    template: Template


class DeleteTemplate(Request[None]):
    name: str


class ChangeAccess(Request[TemplateChange]):
    """`action` is grant, deny or remove. `who` holds users, `@group` or `*`."""

    name: str
    who: list[str]
    action: str
    permission: str = "submit"
    replace: bool = False  # first drop all their entries


class Login(Struct):
    user: str
    credential: bytes  # sealed; only the head can read it


class CheckPassword(Request[Login]):
    user: str
    password: str


class RedeemToken(Request[Login]):
    secret: str


class SignIn(Request[None]):
    """The first request on a remote connection. Later ones come from the credential's user."""

    credential: bytes


class MakeLoginToken(Request[str]):
    """With no user, the token only names the head and its authority."""

    user: str = ""
    seconds: float = 86400.0


class Revocation(Struct):
    user: str
    cancelled: list[int]  # jobs that came through a login and had not started
    running: list[int]  # those that had, and go on


class RevokeLogins(Request[Revocation]):
    user: str
