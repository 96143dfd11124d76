"""The oldest parts of a system that serve, and the refusal of older ones.

A refusal is `BadInput`, whose exit status stops systemd from starting the role again and again.
"""

import os
import re

from hpcnode.model.errors import BadInput

OLDEST = {
    "Linux": "5.3",  # pidfd_open, and Pss_Anon in smaps_rollup
    "SQLite": "3.34",  # `make test-oldest` runs on it
    "OpenSSL": "1.1.1",  # TLS 1.3
    "systemd": "243",  # OOMPolicy=
}
_OWN_LIBRARIES = "Use a Python with a newer one, such as that of hpcnode's standalone file."
_REMEDIES = {
    "Linux": "Upgrade this machine's kernel.",
    "SQLite": _OWN_LIBRARIES,
    "OpenSSL": _OWN_LIBRARIES,
    "systemd": "Upgrade it, or start the role by other means.",
}


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def check_version(part: str, found: str) -> None:
    if _numbers(found) < _numbers(OLDEST[part]):
        raise BadInput(
            f"hpcnode needs {part} {OLDEST[part]} or later, and this is {part} {found}.",
            _REMEDIES[part],
        )


def check_system(role: str) -> None:
    import ssl

    check_version("Linux", os.uname().release)
    check_version("OpenSSL", ssl.OPENSSL_VERSION.split()[1])
    if role == "head":
        _check_sqlite()


def _check_sqlite() -> None:
    from contextlib import closing

    try:
        import sqlite3
    except ImportError:
        raise BadInput("This Python was built without SQLite.", _OWN_LIBRARIES) from None
    check_version("SQLite", sqlite3.sqlite_version)
    # Before 3.38 they were left out unless whoever built it asked for them.
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("SELECT * FROM json_each('[]')")
        except sqlite3.OperationalError:
            raise BadInput(
                f"This SQLite {sqlite3.sqlite_version} was built without its JSON functions.",
                _OWN_LIBRARIES,
            ) from None
