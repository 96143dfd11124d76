"""Lists of applications that one site keeps and others follow."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec import convert, structs

from hpcnode.head.state.head_state import HeadState
from hpcnode.model.settings.apps import OWN_USERS, App
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.sites import is_listed, read_sites, terms_for
from hpcnode.model.terms import given_terms

MOST_APPS = 1024


def shared_with(state: HeadState, site: str) -> dict[str, App]:
    """Only our own are passed on, so that a list never comes back to its keeper."""
    config = state.written_config
    patterns = terms_for(config, site).share_apps
    names = [name for name in sorted(config.apps) if is_listed(name, patterns)]
    return {name: portable(convert(config.apps[name], App)) for name in names[:MOST_APPS]}


def portable(app: App) -> App:
    """Without what it says about the keeper's nodes."""
    return structs.replace(app, node_starters={}, dedicated_nodes=[])


def keepers(state: HeadState) -> dict[str, str]:
    """The site of each application that we follow. Our own definition outranks any other."""
    config, found = state.written_config, dict[str, str]()
    for site, terms in sorted(read_sites(config).items()):
        for name in state.sites.shared_apps.get(site, {}):
            if is_listed(name, terms.follow_apps) and name not in config.apps:
                found.setdefault(name, site)
    return found


def config_in_force(state: HeadState) -> HeadConfig:
    """The head's configuration, with the applications that it follows among its own."""
    config, followed = state.written_config, {}
    for name, site in keepers(state).items():
        app = state.sites.shared_apps[site][name]
        users = [each for who in app.users for each in _spellings(who, site, state.site_name)]
        followed[name] = given_terms(structs.replace(app, users=users))
    return structs.replace(config, apps=config.apps | followed) if followed else config


def _spellings(who: str, keeper: str, here: str) -> Iterator[str]:
    """The keeper's users are guests here, and its guests from here are our own users."""
    yield who
    user, at, site = who.rpartition("@")
    if not at:
        yield f"{who}@{keeper}"
    elif user and fnmatchcase(here, site):
        yield user + OWN_USERS
