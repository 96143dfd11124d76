"""Limits and projects, with their use."""

from datetime import datetime

from msgspec import Struct

from hpcnode.protocol.requests import Request


class LimitView(Struct, kw_only=True):
    name: str
    who: list[str]
    per: str
    user: str | None  # whose use this is, if each user has the amounts
    borrow: bool
    limits: dict[str, float]  # by the configuration's keys; memory in bytes, runtime in seconds
    used: dict[str, float]  # likewise, without runtime and without what is borrowed past it
    period: str | None  # if it counts hours
    period_ends: datetime | None


class ListLimits(Request[list[LimitView]]):
    user: str = ""  # only those that bind this user


class ProjectView(Struct, kw_only=True):
    name: str  # empty for all that is outside the declared projects
    members: list[str] | None  # None for everyone
    share: float
    open_to: list[str]  # those of the request's users who may charge it
    core_seconds: dict[str, float]  # by user, `open_to` too; faded if fair share is on


class ListProjects(Request[list[ProjectView]]):
    users: list[str] = []
