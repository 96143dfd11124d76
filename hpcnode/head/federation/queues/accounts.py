"""Acting with the rights of the account that submits to a queuing system."""

import os
import pwd
from collections.abc import Callable
from typing import TypeVar

import trio

from hpcnode.model.errors import Refused
from hpcnode.model.text import quoted
from hpcnode.staging.folders import rights_of

T = TypeVar("T")


async def find_account(name: str) -> pwd.struct_passwd:
    try:
        account = await trio.to_thread.run_sync(pwd.getpwnam, name)
    except KeyError:
        raise Refused(f"The head's machine has no account {quoted(name)}.") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise Refused(f"Only a head that runs as root can submit as {name}.")
    return account


async def run_as(account: pwd.struct_passwd, work: Callable[..., T], *values: object) -> T:
    def act() -> T:
        with rights_of((account.pw_uid, account.pw_gid)):
            return work(*values)

    return await trio.to_thread.run_sync(act, abandon_on_cancel=True)
