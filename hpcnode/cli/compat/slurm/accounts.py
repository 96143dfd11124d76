"""What this machine knows of a job's owner, who need not have an account here."""

import grp
import pwd
from contextlib import suppress
from functools import cache
from typing import NamedTuple


class Account(NamedTuple):
    uid: str = ""
    gid: str = ""
    group: str = ""


@cache
def account_of(user: str) -> Account:
    found = Account()
    with suppress(KeyError):
        entry = pwd.getpwnam(user)
        found = Account(str(entry.pw_uid), str(entry.pw_gid))
        found = found._replace(group=grp.getgrgid(entry.pw_gid).gr_name)
    return found
