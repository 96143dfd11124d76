"""The `[sites.NAME]` tables of the head's configuration."""

from fnmatch import fnmatchcase
from typing import Annotated as A

from msgspec import Struct

from hpcnode.model import kinds as k
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.places import check_machine_name
from hpcnode.model.states import Priority
from hpcnode.model.terms import Term, read_terms

ANY = "any"
LOCAL = "local"

# fmt: off


class SiteTerms(Struct, frozen=True, kw_only=True):
    users: A[list[str] | None, Term(k.NAMES, "Our users who may send jobs there; * is a wildcard.",
        default="all")] = None
    guests: A[list[str] | None, Term(k.NAMES, "Its users whose jobs we take.",
        default="all")] = None
    cores: A[int | None, Term(k.COUNT, "The most cores that its jobs may hold here at once.",
        default="all")] = None
    apps: A[list[str] | None, Term(k.NAMES, "The applications that its jobs may name.",
        default="all")] = None
    only_apps: A[bool, Term(k.FLAG, "Take no job of its that is not an application's.")] = False
    share_apps: A[list[str], Term(k.NAMES, "Our applications whose definitions it may follow.",
        default="none")] = []
    follow_apps: A[list[str], Term(k.NAMES, "Its applications that we run as it defines them.",
        default="none")] = []
    max_priority: A[Priority, Term(k.choice(Priority), "Its jobs get at most this priority.",
        default="Normal")] = Priority.NORMAL
    template: A[str | None, Term(k.NAME, "The job template that its jobs pass.",
        default="Default")] = None
    profile: A[str, Term(k.PATH, "The site is a queuing system, driven by this file.")] = ""
    folder: A[str, Term(k.PATH,
        "With a profile: where jobs' files go. That system's nodes must see it.")] = ""
    account: A[str, Term(k.NAME, "With a profile: the Unix account that submits there.",
        default="each job's owner")] = ""


# fmt: on

_UNNARROWED = SiteTerms()
_last: tuple[HeadConfig, dict[str, SiteTerms]] | None = None


def check_site_name(name: str) -> None:
    check_machine_name(name)
    if name in (ANY, LOCAL):
        raise BadInput(
            f"A site cannot be called {name}, since --site gives that word a meaning.",
            "Set another site_name in its head's configuration.",
        )


def read_sites(config: HeadConfig) -> dict[str, SiteTerms]:
    """Raises `BadInput`, so call it on a configuration before that is put in force."""
    global _last
    if _last is None or _last[0] is not config:
        _last = config, {name: _read(name, table) for name, table in config.sites.items()}
    return _last[1]


def _read(name: str, table: dict[str, object]) -> SiteTerms:
    check_site_name(name)
    try:
        terms = read_terms(SiteTerms, table)
        if terms.profile and not terms.folder.startswith("/"):
            raise BadInput("A profile needs a folder.", "Give the full path of one.")
        if not terms.profile and (terms.folder or terms.account):
            raise BadInput("folder and account go with a profile.", "Name one, or remove them.")
        queue = SiteTerms(
            users=terms.users, profile=terms.profile, folder=terms.folder, account=terms.account
        )
        if terms.profile and terms != queue:
            raise BadInput(
                "A queuing system sends no jobs, so nothing can be offered to it.",
                "Keep only profile, folder, account and users.",
            )
    except BadInput as error:
        raise BadInput(f"[sites.{name}] {error.cause}", error.remedy) from None
    return terms


def terms_for(config: HeadConfig, site: str) -> SiteTerms:
    return read_sites(config).get(site, _UNNARROWED)


def is_listed(name: str, patterns: list[str] | None) -> bool:
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)
