"""Requests about job templates and logins."""

from msgspec import Struct

from hpcnode.model.checks.templates import Template
from hpcnode.protocol.acts import Act
from hpcnode.protocol.heads import Heads
from hpcnode.protocol.requests import Request

TOO_MANY_LOGINS = "There have been too many failed logins."  # The portal gives it a status.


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

    def act(self) -> Act:
        return Act("jobtemplate add", self.template.name)


class DeleteTemplate(Request[None]):
    name: str

    def act(self) -> Act:
        return Act("jobtemplate delete", self.name)


class ChangeAccess(Request[TemplateChange]):
    """`action` is grant, deny or remove. `who` holds users, `@group` or `*`."""

    name: str
    who: list[str]
    action: str
    permission: str = "submit"
    replace: bool = False  # first drop all their entries

    def act(self) -> Act:
        return Act(
            f"jobtemplate {self.action}", self.name, f"{self.permission}={','.join(self.who)}"
        )


class Login(Struct):
    user: str
    credential: bytes  # sealed; only the head can read it


class CheckPassword(Request[Login]):
    user: str
    password: str

    def act(self) -> Act:
        return Act("login", detail="by password", claimed_user=self.user)


class RedeemToken(Request[Login]):
    secret: str

    def act(self) -> Act:
        return Act("login", detail="by token")


class LoginRenewal(Struct):
    """For a client to store in place of what it has, after a rotation or a change of heads."""

    authority: str = ""  # PEM; empty if it and the credential still hold
    credential: bytes = b""
    heads: Heads | None = None


class SignIn(Request[LoginRenewal | None]):
    """The first request on a remote connection. Later ones come from the credential's user."""

    credential: bytes
    trusts: bytes = b""  # the authority's fingerprint; without it no renewal is offered
    heads: Heads | None = None  # as the client knows them; without it none are told


class MakeLoginToken(Request[str]):
    """With no user, the token only names the head and its authority."""

    user: str = ""
    seconds: float = 86400.0

    def act(self) -> Act:
        return Act("cluscfg token", self.user, f"seconds={self.seconds}")


class Revocation(Struct):
    user: str
    cancelled: list[int]  # jobs that came through a login and had not started
    running: list[int]  # those that had, and go on


class RevokeLogins(Request[Revocation]):
    user: str

    def act(self) -> Act:
        return Act("cluscfg revoke", self.user)
