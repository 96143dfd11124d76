"""The steps of forwarding that have to wait: for admission, for files, or for the store."""

import trio

from hpcnode.head.admission import pipeline
from hpcnode.head.auth import sealed
from hpcnode.head.events.sites import GuestAdmitted, GuestDeclined, OutputsFetched
from hpcnode.head.federation.envelopes import secrets_purpose
from hpcnode.head.federation.service import SiteLinks
from hpcnode.head.files import transfers
from hpcnode.head.files.store import FileStore
from hpcnode.head.runtime import callers
from hpcnode.head.runtime.service import Head
from hpcnode.head.state.parts.sites import ForwardedJob, GuestJob
from hpcnode.head.store.database import StoreFailure
from hpcnode.head.views.federation import sites
from hpcnode.model import owners
from hpcnode.model.errors import HpcnodeError, Unreachable
from hpcnode.protocol import framing
from hpcnode.protocol import grid as m
from hpcnode.protocol.files import MarkDelivered

_RETRY_SECONDS = 0.5
_RELEASE_SECONDS = 3600.0


async def admit(head: Head, guest: GuestJob) -> None:
    while sites.is_being_admitted(head.state, guest):
        try:
            await _admit(head, guest)
        except (Unreachable, StoreFailure):
            await trio.sleep(_RETRY_SECONDS)
        except HpcnodeError as refusal:
            head.engine.apply(GuestDeclined(guest, str(refusal)))


async def _admit(head: Head, guest: GuestJob) -> None:
    offer = guest.offer
    assert offer is not None
    caller = await callers.guest(owners.from_wire(offer.user), guest.site)
    opened = offer.secrets and head.sealer.open(
        secrets_purpose(guest.site, offer.job), offer.secrets
    )
    given = framing.decode(opened, dict[str, str]) if opened else {}
    secrets = sealed.gather(head, offer.spec, given)
    if any(origin.files for origin in offer.origins):
        link = await head.part(SiteLinks).file_link(guest.site)
        await link.call(m.SendInputs(offer.job, caller.name))
    admitted = await pipeline.admit_guest(head, caller, offer.spec)
    if head.engine.fault:
        raise Unreachable(head.engine.fault)
    parts = sealed.seal(head, head.state.counters.job + 1, caller.name, caller, secrets)
    head.engine.apply(GuestAdmitted(guest, admitted, caller.name, parts))


async def release_unclaimed(head: Head) -> None:
    """Outputs are kept until they are delivered, and a site that was removed will never ask."""
    store = head.part(FileStore)
    while True:
        await trio.sleep(_RELEASE_SECONDS)
        try:
            for job_id, record in (await head.records(store.undelivered)).items():
                site = owners.split_guest(record.owner)[1]
                if record.is_guest and site not in head.state.sites.links:
                    await store.mark_delivered(job_id, None)
        except (Unreachable, StoreFailure):
            continue


async def fetch_outputs(head: Head, sent: ForwardedJob) -> None:
    assert sent.outcome is not None
    far_job, trouble = sent.outcome.far_job, ""
    while sites.is_open(head.state, sent):
        if not transfers.expects_outputs(head.state.jobs.by_id[sent.job]):
            break
        try:
            link = await head.part(SiteLinks).file_link(sent.site)
            if trouble:
                await link.call(MarkDelivered(far_job, None))
            elif sites.is_open(head.state, sent):
                await transfers.pull_outputs(head, link, head.state.jobs.by_id[sent.job], far_job)
            break
        except (Unreachable, StoreFailure):
            await trio.sleep(_RETRY_SECONDS)
        except HpcnodeError as error:
            if trouble:
                break
            trouble = str(error)
    head.engine.apply(OutputsFetched(sent, trouble))
