"""The head's `[notify]` table. Nothing else says where the head connects for a notification."""

import re
from typing import Annotated as A

from msgspec import Struct

from hpcnode.model import kinds as k
from hpcnode.model.errors import BadInput
from hpcnode.model.terms import Term
from hpcnode.model.text import quoted

SMTP_PORT = 25
_DOMAIN = r"[A-Za-z0-9-]+(\.[A-Za-z0-9-]+)*"


def _matching(metavar: str, pattern: str, example: str) -> k.Kind:
    def read(value: object) -> str:
        text: str = k.NAME.read(value)
        if text and not re.fullmatch(pattern, text):
            raise BadInput(f"{quoted(text)} is not valid.", f"Write it like {example}.")
        return text

    return k.Kind(metavar, read)


def _url(value: object) -> str:
    """A hook's path is its password, so no message repeats it."""
    from urllib.parse import urlsplit

    text: str = k.TEXT.read(value)
    try:
        url = urlsplit(text)
        is_valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        is_valid = False
    if text and not (is_valid and re.fullmatch("[!-~]+", text) and "@" not in url.netloc):
        raise BadInput(
            "That is not a web address in plain ASCII and without a user's name.",
            "Write it like https://chat.example.org/hook.",
        )
    return text


# fmt: off


class NotifyConfig(Struct, frozen=True, kw_only=True):
    smtp: A[str, Term(k.ADDRESS,
        "The mail server. It must accept the head's mail without a login.", default="no mail")] = ""
    domain: A[str, Term(_matching("NAME", _DOMAIN, "example.org"),
        "Mail goes to the job's owner at this domain.")] = ""
    sender: A[str, Term(_matching("NAME", rf"[A-Za-z0-9_.+-]+@{_DOMAIN}", "hpc@example.org"),
        "The address that mail comes from.", default="hpcnode at that domain")] = ""
    webhook: A[str, Term(k.Kind("TEXT", _url), "This URL gets each notification as a JSON POST.",
        default="none")] = ""


# fmt: on
