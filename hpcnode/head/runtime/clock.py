"""The head's steady clock: like the wall clock in scale, but it never steps or runs backwards."""

import time
from pathlib import Path

from msgspec import msgpack

from hpcnode.head.state.parts.cluster import ClockSetting
from hpcnode.head.state.records import Counters, Stored
from hpcnode.head.store import positions
from hpcnode.head.store.interface import Database

# Smaller drifts are let be, so that a job's times read the same from one view to the next.
_STEP_SECONDS = 1.0


class SystemClocks:
    """The machine's own. The simulator gives a head others."""

    def __init__(self, inherited_offset: float | None = None) -> None:
        # From the boot clock to the steady clock of the head that this one has taken over from.
        self.inherited_offset = inherited_offset

    def boot_id(self) -> str:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()

    def since_boot(self) -> float:
        return time.clock_gettime(time.CLOCK_BOOTTIME)

    def wall(self) -> float:
        return time.time()


async def wall_time_of_last_commit(database: Database) -> float:
    stored = (await positions.items(database, "clock")).get("")
    skew = msgpack.decode(stored, type=ClockSetting).skew if stored else 0.0
    return (await positions.position_of(database)).decoded().now + skew


class SteadyClock:
    """Goes on exactly across a restart. Across a reboot, only the wall clock knows the gap."""

    def __init__(self, stored: Stored, system: SystemClocks) -> None:
        self._system = system
        items = {kind: value for kind, _, value in stored.items if kind in ("clock", "counters")}
        boot_id = system.boot_id()
        self._setting = ClockSetting("", 0.0, 0.0)
        if "clock" in items:
            self._setting = msgpack.decode(items["clock"], type=ClockSetting)
        if self._setting.boot_id != boot_id:
            last = (
                msgpack.decode(items["counters"], type=Counters).now if "counters" in items else 0
            )
            now = max(last, system.wall() - self._setting.skew)
            if system.inherited_offset is not None:  # Two machines' wall clocks may differ.
                now = max(last, system.since_boot() + system.inherited_offset)
            self._setting = ClockSetting(boot_id, now - system.since_boot(), self._setting.skew)

    def now(self) -> float:
        return self._system.since_boot() + self._setting.offset

    def align(self) -> ClockSetting:
        """Notice a step of the wall clock."""
        setting, skew = self._setting, self._system.wall() - self.now()
        if abs(skew - setting.skew) > _STEP_SECONDS:
            self._setting = ClockSetting(setting.boot_id, setting.offset, skew)
        return self._setting
