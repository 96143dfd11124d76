"""What is put into an envelope only as it leaves, and what is sealed as it comes in."""

from msgspec import structs

from hpcnode.head.auth import sealed
from hpcnode.head.runtime.service import Head
from hpcnode.head.store import grid as stored
from hpcnode.head.store.database import StoreFailure
from hpcnode.model.errors import Unreachable
from hpcnode.protocol import framing
from hpcnode.protocol import grid as m


def secrets_purpose(site: str, job: int) -> str:
    return f"secrets of job {job} of site {site}"


async def complete(head: Head, envelope: m.Envelope) -> m.Envelope:
    """Fill in what the outbox must not hold: secrets, and long output."""
    message = m.read_job_message(envelope.message)
    if isinstance(message, m.Offer):
        message.secrets = framing.encode(sealed.secrets_of(head, message.job))
    elif isinstance(message, m.AttemptOutput):
        try:
            message.streams = await stored.output_of(
                head.database, message.stored_as, message.task, message.position, message.number
            )
        except StoreFailure as error:
            raise Unreachable(f"Our database cannot be read: {error}.") from None
    return structs.replace(
        envelope, message=framing.encode(message), is_partial=isinstance(message, m.Offer)
    )


def seal(head: Head, site: str, envelope: m.Envelope) -> m.Envelope:
    """An offer is stored until it is admitted, so its secrets are sealed as it comes in."""
    message = m.read_job_message(envelope.message)
    if isinstance(message, m.Offer):
        message.secrets = head.sealer.seal(secrets_purpose(site, message.job), message.secrets)
    return structs.replace(envelope, message=framing.encode(message))
