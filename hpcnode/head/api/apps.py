"""The list of applications."""

from hpcnode.head.runtime.registry import handles
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.callers import Access, Caller
from hpcnode.head.views import apps
from hpcnode.head.views.federation import far_apps, followed_apps, sites
from hpcnode.model.settings.apps import App
from hpcnode.model.settings.sites import is_listed, terms_for
from hpcnode.protocol.files import AppView, ListApps


@handles(ListApps, Access.USER)
async def list_apps(head: Head, caller: Caller, request: ListApps) -> list[AppView]:
    """Home's come first, since a client takes the first of a name."""
    state, views = head.state, []
    keepers = followed_apps.keepers(state)
    for name in apps.names(state.config):
        app = apps.find(state.config, name)
        allowed = apps.allows(app, caller.name, caller.groups, caller.is_guest)
        views.append(_view(name, app, "", allowed, keepers.get(name, "")))
    for site in sites.site_names(state):
        allowed = is_listed(caller.name, terms_for(state.config, site).users)
        for name, files in far_apps.offered_by(state, site).items():
            views.append(_view(name, far_apps.trusted(files), site, allowed))
    return views


def _view(name: str, app: App, site: str, allowed: bool, kept_by: str = "") -> AppView:
    return AppView(
        name=name,
        description=app.description,
        inputs=app.inputs,
        outputs=app.outputs,
        both=app.both,
        dedicated_nodes=app.dedicated_nodes,
        allowed=allowed,
        site=site,
        kept_by=kept_by,
    )
