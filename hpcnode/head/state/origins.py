"""The environments that tasks were submitted from. One copy serves all that came with the same."""

import hashlib
import sys
from dataclasses import dataclass
from weakref import WeakValueDictionary

from msgspec import structs

from hpcnode.head.state.commit import OriginRow
from hpcnode.model.specs import Origin
from hpcnode.protocol.framing import encode


@dataclass(slots=True, weakref_slot=True)
class SharedOrigin:
    key: str
    value: Origin


def _key_of(origin: bytes) -> str:
    return hashlib.sha256(origin).hexdigest()[:32]


def with_shared_text(origin: Origin) -> Origin:
    """Environments that nearly match then take little more memory than one."""
    return structs.replace(origin, env=tuple(map(sys.intern, origin.env)))


class Origins:
    def __init__(self) -> None:
        self._by_key: WeakValueDictionary[str, SharedOrigin] = WeakValueDictionary()
        self._unsaved: list[OriginRow] = []

    def find(self, origin: Origin) -> SharedOrigin:
        """The one copy, or else one that `keep` would make so. It changes nothing."""
        key = _key_of(encode(origin))
        return self._by_key.get(key) or SharedOrigin(key, with_shared_text(origin))

    def keep(self, origin: SharedOrigin) -> SharedOrigin:
        """It is stored with the next commit."""
        self._unsaved.append(OriginRow(origin.key, encode(origin.value)))
        return self._by_key.setdefault(origin.key, origin)

    def share(self, origin: Origin) -> SharedOrigin:
        return self.keep(self.find(origin))

    def load(self, key: str, origin: Origin) -> SharedOrigin:
        return self._by_key.setdefault(key, SharedOrigin(key, origin))

    def size_if_new(self, origin: SharedOrigin) -> int:
        """What `keep` would add to the store, as far as memory can tell."""
        return 0 if origin.key in self._by_key else len(encode(origin.value))

    def save_into(self, rows: list[OriginRow]) -> None:
        rows += self._unsaved
        self._unsaved = []
