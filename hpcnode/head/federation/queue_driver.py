"""One loop for each site that is another queuing system. It polls that system in rounds."""

import logging

import trio

from hpcnode.head.events.sites import SiteDisconnected, SitesConfigured
from hpcnode.head.federation.queues.polling import PollRound
from hpcnode.head.federation.queues.profile import Profile, read_profile
from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.runtime.engine import RolledBack
from hpcnode.head.runtime.service import Head
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.views.federation import sites
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.settings.sites import terms_for

log = logging.getLogger(__name__)


async def serve(head: Head) -> None:
    """Keep one loop for each such site, as the configuration comes and goes."""
    driven: set[str] = set()

    async def drive(site: str) -> None:
        try:
            await _keep_polling(head, site)
        finally:
            driven.discard(site)

    config = None
    while True:
        state = head.state
        if state.config is not config and not head.engine.fault:
            config = state.config
            for site in sites.site_names(state):
                if sites.is_queue(state, site) and site not in driven:
                    driven.add(site)
                    head.spawn(drive, site)
            head.engine.apply(SitesConfigured())
        await trio.sleep(1)


async def _keep_polling(head: Head, site: str) -> None:
    config, profile = None, Profile()
    while sites.is_queue(head.state, site):
        try:
            if config is not (current := head.state.config):
                path = terms_for(current, site).profile
                profile = await trio.to_thread.run_sync(read_profile, path)
                config, head.part(SiteLinks).kinds[site] = current, profile.name
            await PollRound(head, site, profile).run()
            head.part(SiteLinks).troubles.pop(site, None)
            head.faults.pop(f"site {site}", None)
        except RolledBack:
            pass
        except (HpcnodeError, OSError, StoreFailure) as error:
            head.part(SiteLinks).complain(site, str(error))
            head.engine.apply(SiteDisconnected(site))
        except Exception:
            log.exception(f"Polling site {site} met a fault.")
            head.faults[f"site {site}"] = f"Polling site {site} meets a fault. Report the log."
        await trio.sleep(profile.poll)
    head.engine.apply(SiteDisconnected(site))
