"""Keeping the applications that other sites share, so that they outlast an outage."""

from hpcnode.head.core.admin import settings
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.views.federation.followed_apps import portable
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.apps import App, read_app
from hpcnode.model.settings.sites import terms_for
from hpcnode.model.terms import given_terms
from hpcnode.model.text import quoted


def note_shared_apps(state: HeadState, site: str, shared: dict[str, App]) -> None:
    """They are kept even if we follow none, so that a reload that says to has them at once."""
    apps = {}
    for name, app in shared.items():
        try:
            apps[name] = portable(read_app(name, given_terms(app)))
        except BadInput as error:
            state.log(f"The application {quoted(name)} of site {site} is left out: {error.cause}")
    if apps == state.sites.shared_apps.get(site, {}):
        return
    if apps:
        state.sites.shared_apps.put(site, apps)
    else:
        state.sites.shared_apps.remove(site)
    if terms_for(state.config, site).follow_apps:
        state.log(f"The applications that site {site} keeps for this one have changed.")
        settings.configure(state, state.written_config)
