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


class Origins:
    def __init__(self) -> None:
        self._by_key: WeakValueDictionary[str, SharedOrigin] = WeakValueDictionary()
        self._unsaved: list[OriginRow] = []

    def share(self, origin: Origin) -> SharedOrigin:
        """It is stored with the next commit."""
        data = encode(origin)
        key = _key_of(data)
        self._unsaved.append(OriginRow(key, data))
        return self.load(key, origin)

    def load(self, key: str, origin: Origin) -> SharedOrigin:
        shared = self._by_key.get(key)
        if shared is None:
            origin = structs.replace(origin, env=tuple(map(sys.intern, origin.env)))
            shared = self._by_key[key] = SharedOrigin(key, origin)
        return shared

    def size_if_new(self, origin: Origin) -> int:
        """What `share` would add to the store, as far as memory can tell."""
        data = encode(origin)
        return 0 if _key_of(data) in self._by_key else len(data)

    def save_into(self, rows: list[OriginRow]) -> None:
        rows += self._unsaved
        self._unsaved = []
