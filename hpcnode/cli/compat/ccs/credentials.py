"""`/user` and `/password`, and the cache of them."""

from hpcnode.cli.compat.ccs.accounts import account_of
from hpcnode.client.connection import Connection
from hpcnode.client.locating import is_local
from hpcnode.model.errors import NotPermitted
from hpcnode.model.text import quoted
from hpcnode.protocol import requests

_ASK = "*"  # in place of a password


def act_as(connection: Connection, user: str | None, password: str | None) -> None:
    """Make this command's requests come from `user`, or refuse. Nothing is cached."""
    address, account = connection.address, account_of(user or "")
    if is_local(address):
        caller = connection.call(requests.ViewCluster()).user
        if account not in ("", caller):
            raise NotPermitted(
                f"On the head's own socket you are {caller}, and cannot act as {quoted(account)}.",
                "Run the command as that user, or reach the head through `hpcnode login`.",
            )
        return
    from hpcnode.client import remote

    if password or account != remote.cached_user(address):
        account = account or remote.ask_user(address)
        if not password or password == _ASK:
            password = remote.ask_password(account)
        remote.log_in(address, account, password)


def store(address: str | None, user: str | None, password: str | None) -> None:
    from hpcnode.cli.admin.login import set_credentials

    set_credentials(address, account_of(user or "") or None, None if password == _ASK else password)


def forget(address: str | None, user: str | None) -> None:
    from hpcnode.cli.admin.login import delete_credentials

    delete_credentials(address, account_of(user or "") or None)
