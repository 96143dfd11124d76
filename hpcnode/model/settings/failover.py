"""The head's `[failover]` table."""

import re
from typing import Annotated as A

from msgspec import Struct

from hpcnode.model import kinds as k
from hpcnode.model.errors import BadInput
from hpcnode.model.terms import Term

_URL = re.compile(r"https?://(\[[0-9a-fA-F:.]+\]|[A-Za-z0-9_.-]{1,253})(:(?P<port>[0-9]{1,5}))?/?")


def _member(value: object) -> str:
    match = _URL.fullmatch(value.strip()) if isinstance(value, str) else None
    if not match or not 0 < int(match["port"] or 1) < 65536:
        raise BadInput(
            "That is not the address of an etcd member.",
            "Write it like http://10.0.0.1:2379, with no path, user or password.",
        )
    return match[0].removesuffix("/")


# fmt: off


class FailoverConfig(Struct, frozen=True, kw_only=True):
    etcd: A[list[str], Term(k.list_of("URL,...", _member, ","),
        "The members of etcd, with which a standby takes over by itself.", default="none")] = []
    etcd_ca: A[str, Term(k.PATH, "The authority of the members' certificates, for https.",
        default="those that the system trusts")] = ""
    etcd_cert: A[str, Term(k.PATH, "The certificate that this head shows to etcd.")] = ""
    etcd_key: A[str, Term(k.PATH, "Its key.", default="in the certificate's file")] = ""
    etcd_user: A[str, Term(k.TEXT, "The user, if etcd has authentication on.")] = ""
    etcd_password_file: A[str, Term(k.PATH, "A file that holds that user's password.")] = ""


# fmt: on
