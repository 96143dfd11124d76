"""Slowing down those who guess passwords, without shutting out the user whom they aim at."""

import ipaddress
from dataclasses import dataclass

_FORGOTTEN_AFTER = 900.0
_LONGEST_WAIT = 60.0
_MOST_RECORDS = 50_000
# Failures that cost no wait: of one user at one place, at one place, and of one user anywhere.
_FREE_PAIR, _FREE_PLACE, _FREE_USER = 3, 10, 10


@dataclass(slots=True)
class _Failures:
    count: int = 0
    last_at: float = 0.0
    earlier_at: float = 0.0


def place_of(address: str) -> str:
    """Whoever has one IPv6 address has the whole /64."""
    try:
        return str(ipaddress.IPv6Network((address.partition("%")[0], 64), strict=False))
    except ValueError:
        return address


class Throttle:
    """Each failure past the free ones doubles the wait before the next try."""

    def __init__(self) -> None:
        self._records: dict[tuple[str | None, str | None], _Failures] = {}  # oldest first

    def wait(self, user: str, place: str, now: float) -> float:
        """Seconds until this try may be made."""
        waits = [self._wait((user, place), _FREE_PAIR, now)]
        waits.append(self._wait((None, place), _FREE_PLACE, now))
        # Failures elsewhere count only against a place that has failed too, so an outsider
        # cannot keep out a user who knows the password.
        if self._recent((user, place), now).count:
            waits.append(self._wait((user, None), _FREE_USER, now))
        return max(waits)

    def begin(self, user: str, place: str, now: float) -> None:
        """A try counts as failed until it succeeds, so breaking it off gains nothing."""
        for key in ((user, place), (None, place), (user, None)):
            old = self._recent(key, now)
            self._records.pop(key, None)
            self._records[key] = _Failures(old.count + 1, now, old.last_at)
        while len(self._records) > _MOST_RECORDS:
            del self._records[next(iter(self._records))]

    def succeed(self, user: str, place: str) -> None:
        """Only this try is taken back: logging in as oneself must not pay for guesses at others."""
        self._records.pop((user, place), None)
        for key in ((None, place), (user, None)):
            if failures := self._records.get(key):
                failures.count, failures.last_at = failures.count - 1, failures.earlier_at

    def _recent(self, key: tuple[str | None, str | None], now: float) -> _Failures:
        found = self._records.get(key)
        return found if found and now - found.last_at < _FORGOTTEN_AFTER else _Failures()

    def _wait(self, key: tuple[str | None, str | None], free: int, now: float) -> float:
        failures = self._recent(key, now)
        if failures.count < free:
            return 0.0
        pause = min(_LONGEST_WAIT, 5.0 * 2.0 ** min(failures.count - free, 10))
        return max(0.0, failures.last_at + pause - now)
