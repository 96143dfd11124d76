"""The file in which a user's machine keeps pinned heads and sealed logins."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.settings import places
from hpcnode.protocol.heads import Heads

_VERSION = 1
_MOST_BYTES = 1 << 20


class PinnedHead(msgspec.Struct, omit_defaults=True):
    addresses: list[str]  # HOST:PORT, to be tried in order
    authority: str
    user: str = ""
    credential: bytes = b""
    first_authority: str = ""  # if it has been rotated since
    heads: Heads = Heads()

    @property
    def all_addresses(self) -> list[str]:
        return self.heads.to_try((), self.addresses)

    @property
    def identity(self) -> str:
        """The same before and after a rotation."""
        return self.first_authority or self.authority


class Logins(msgspec.Struct):
    version: int
    heads: list[PinnedHead] = []  # the last login first

    def find(self, address: str) -> PinnedHead | None:
        """A host alone stands for a head there on any port."""
        host, port = places.parse_address(address.lower(), 0)
        # An address that the user logged in to counts before one that a head has told.
        given = [(head, head.addresses) for head in self.heads]
        for head, addresses in (*given, *((head, head.all_addresses) for head in self.heads)):
            for known_host, known_port in map(places.parse_address, addresses):
                if known_host.lower() == host and port in (0, known_port):
                    return head
        return None


def path() -> str:
    return os.path.join(places.user_config_dir(), "logins.json")


def read() -> Logins:
    remedy = "Delete it, and run `hpcnode login` again."
    try:
        with open(path(), "rb") as file:
            data = file.read(_MOST_BYTES)
        if msgspec.json.decode(data, type=_LoginsVersion).version > _VERSION:
            raise Refused(f"{path()} is from a newer release.", "Upgrade hpcnode here.")
        logins = msgspec.json.decode(data, type=Logins)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return Logins(_VERSION)  # After `su`, HOME may be someone else's.
    except OSError as error:
        raise BadInput(f"{path()} cannot be read: {error.strerror}.", remedy) from None
    except (ValueError, RecursionError):
        raise BadInput(f"{path()} is damaged.", remedy) from None
    logins.heads = [head for head in logins.heads if head.addresses]
    return logins


def last_address() -> str | None:
    """The address of the last `hpcnode login`, if there was one."""
    return next((head.addresses[0] for head in read().heads), None)


class _LoginsVersion(msgspec.Struct):
    version: int


@contextmanager
def changing() -> Iterator[Logins]:
    """Read, change and write the file, with other processes kept out meanwhile."""
    import fcntl
    from pathlib import Path

    from hpcnode.security.files import write_private

    try:
        os.makedirs(places.user_config_dir(), 0o700, exist_ok=True)
        folder = os.open(places.user_config_dir(), os.O_RDONLY | os.O_DIRECTORY)
        try:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)
            except OSError:
                pass  # Some network file systems cannot lock a folder.
            logins = read()
            yield logins
            write_private(Path(path()), msgspec.json.format(msgspec.json.encode(logins)))
        finally:
            os.close(folder)
    except OSError as error:
        raise Refused(
            f"{path()} cannot be written: {error.strerror}.",
            "Set XDG_CONFIG_HOME to a folder that you may write to.",
        ) from None
