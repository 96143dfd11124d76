"""Small stored values of one kind, by key."""

from collections.abc import ItemsView, Iterator, Mapping, ValuesView
from typing import Any, TypeVar, overload

from msgspec import msgpack

from hpcnode.head.state.commit import ItemRow
from hpcnode.protocol.framing import encode

T = TypeVar("T")
D = TypeVar("D")


class Table(Mapping[str, T]):
    """Declare one in a part of the state, and it is loaded at a start and stored with each commit.

    A value that is changed in place must be `put` again.
    """

    __slots__ = ("_unsaved", "_value_type", "_values", "kind")

    def __init__(self, kind: str, value_type: type[T]) -> None:
        self.kind = kind  # its name in the database
        self._value_type = value_type
        self._values: dict[str, T] = {}
        self._unsaved: dict[str, T | None] = {}

    def __getitem__(self, key: str) -> T:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    # `Mapping` has the next four too, but slow ones, and some are called for every job.

    def __contains__(self, key: object) -> bool:
        return key in self._values

    @overload
    def get(self, key: str, /) -> T | None: ...
    @overload
    def get(self, key: str, /, default: T | D) -> T | D: ...
    def get(self, key: str, /, default: Any = None) -> Any:
        return self._values.get(key, default)

    def items(self) -> ItemsView[str, T]:
        return self._values.items()

    def values(self) -> ValuesView[T]:
        return self._values.values()

    def put(self, key: str, value: T) -> None:
        self._values[key] = self._unsaved[key] = value

    def remove(self, key: str) -> None:
        """The key need not be there."""
        if key in self._values:
            del self._values[key]
            self._unsaved[key] = None

    def load(self, key: str, data: bytes) -> None:
        self._values[key] = msgpack.decode(data, type=self._value_type)

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def save_into(self, rows: list[ItemRow]) -> None:
        """Add a row for each key that has changed since the last call."""
        if self._unsaved:
            for key, value in self._unsaved.items():
                rows.append(ItemRow(self.kind, key, None if value is None else encode(value)))
            self._unsaved = {}
