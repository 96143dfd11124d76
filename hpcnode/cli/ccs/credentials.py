"""`/user` and `/password`, and the cache of them."""

from hpcnode.cli.ccs.line import Line
from hpcnode.client.connection import Connection
from hpcnode.model.errors import NotPermitted
from hpcnode.model.text import quoted
from hpcnode.wire import requests


def account_of(user: str) -> str:
    """The name in `DOMAIN\\name`."""
    return user.rpartition("\\")[2]


def act_as(connection: Connection, user: str | None, password: str | None) -> None:
    """Make the connection's requests come from `user`, or refuse."""
    caller = connection.call(requests.ViewCluster()).user
    if user and account_of(user) != caller:
        raise NotPermitted(
            f"You are {caller} here, so you cannot act as {quoted(user)}.",
            "Run the command as that user.",
        )


def store(line: Line) -> int:
    return _native("setcreds", line)


def forget(line: Line) -> int:
    return _native("delcreds", line)


def _native(verb: str, line: Line) -> int:
    from hpcnode.cli.main import main

    return main(["cluscfg", verb])
