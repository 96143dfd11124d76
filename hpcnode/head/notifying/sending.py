"""Sending one notification. It blocks, so it runs in a thread."""

import http.client
import json
import smtplib
import socket
import ssl
from contextlib import closing, suppress
from datetime import datetime
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import format_datetime
from typing import NamedTuple
from urllib.parse import urlsplit

from hpcnode.head.state.parts.notifications import Medium, Notification
from hpcnode.model.settings.notify import SMTP_PORT, NotifyConfig
from hpcnode.model.settings.places import parse_address
from hpcnode.model.text import printable

_PATIENCE = 20.0
_BAD_CONTENT = (400, 413, 422)  # Any other status may change when the server is mended.
_NEWS = {"start": "has started", "idle_gpu": "leaves a GPU idle"}


class Undelivered(NamedTuple):
    reason: str
    is_final: bool = False


def send(config: NotifyConfig, note: Notification, site: str, at: datetime) -> Undelivered | None:
    try:
        if note.medium is Medium.MAIL:
            return _mail(config, note, site, at)
        return _post(config.webhook, note, site, at)
    except OSError as error:
        return Undelivered(printable(error.strerror or str(error))[:200])
    except (http.client.HTTPException, UnicodeError) as error:
        return Undelivered(f"the exchange with the server failed ({type(error).__name__})")


def _mail(config: NotifyConfig, note: Notification, site: str, at: datetime) -> Undelivered | None:
    sender = config.sender or f"hpcnode@{config.domain}"
    user, _, domain = note.owner.partition("@")  # A directory's name may bring its own domain.
    try:
        recipient = Address(username=user, domain=domain or config.domain).addr_spec
        message = compose(note, sender, recipient, site, at)
    except (ValueError, MessageError):
        return Undelivered("the owner's name makes no address", is_final=True)
    host, port = parse_address(config.smtp, SMTP_PORT)
    try:
        with closing(smtplib.SMTP(host, port, socket.gethostname(), _PATIENCE)) as server:
            _encrypt_if_offered(server)
            server.send_message(message, sender, [recipient])
            with suppress(OSError):  # It is accepted, and must not be sent again.
                server.quit()
    except smtplib.SMTPRecipientsRefused as error:
        ((code, _),) = error.recipients.values()
        return Undelivered(f"the server answered {code} to the address", is_final=code >= 500)
    except smtplib.SMTPNotSupportedError:
        return Undelivered("the server takes only addresses in ASCII", is_final=True)
    except smtplib.SMTPResponseException as error:
        is_final = isinstance(error, smtplib.SMTPDataError) and error.smtp_code >= 500
        return Undelivered(f"the server answered {error.smtp_code}", is_final)
    return None


def _encrypt_if_offered(server: smtplib.SMTP) -> None:
    """As mail servers do among themselves (RFC 7435), with no check of the certificate.

    Relays often sign their own, and whoever could forge one could as well hide the offer.
    """
    server.ehlo_or_helo_if_needed()
    if server.has_extn("starttls"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        server.starttls(context=context)


def compose(
    note: Notification, sender: str, recipient: str, site: str, at: datetime
) -> EmailMessage:
    name = f" ({printable(note.name)})" if note.name else ""
    news = f"Job {note.job_id}{name} {_NEWS.get(note.event, f'ended as {note.state}')}"
    message = EmailMessage()
    message["From"], message["To"] = sender, recipient
    # The library decodes =?...?= in a header, and that could spell a line break.
    message["Subject"] = f"[{site}] {news}".replace("=?", "= ?")
    message["Date"] = format_datetime(at)
    message["Message-ID"] = f"<hpcnode.{site}.{note.id}@{sender.partition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    paragraphs = f"{news}.", printable(note.message), f"More: hpcnode job view {note.job_id}"
    message.set_content("\n\n".join(filter(None, paragraphs)), cte="quoted-printable")
    return message


def _post(address: str, note: Notification, site: str, at: datetime) -> Undelivered | None:
    """`http.client` follows no redirect and uses no proxy, so only this address is contacted."""
    body = {
        "id": note.id,
        "event": note.event,
        "job_id": note.job_id,
        "name": note.name,
        "owner": note.owner,
        "state": note.state,
        "message": note.message,
        "site": site,
        "at": at.isoformat(),
    }
    url = urlsplit(address)
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    with closing(kind(url.netloc, timeout=_PATIENCE)) as server:
        server.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
        with server.getresponse() as response:
            status = response.status
    if 300 <= status < 400:
        return Undelivered(f"the server answered {status}, and a redirect is not followed")
    if 200 <= status < 300:
        return None
    return Undelivered(f"the server answered {status}", is_final=status in _BAD_CONTENT)
