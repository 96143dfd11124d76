"""Invariant 9: all that the head holds is compared around each step of a request that is refused.

Other things happen while a request waits, so only its own steps can be held against it.
"""

import copyreg
import io
import pickle
import types
from collections import deque
from enum import Enum
from weakref import WeakValueDictionary

from msgspec import structs

from hpcnode.model.settings.config import HeadConfig
from hpcnode.scheduler.rules.limit_set import LimitSet
from hpcnode.scheduler.types import KeptSums
from tests.simulation.invariants import require

_ROLL_BACK_SECONDS = 1.0


def _reduce_to_nothing(_):
    return tuple, ()


# A weak index holds only what is held elsewhere, and the configuration is replaced, not changed.
_REDUCERS = copyreg.dispatch_table | {
    WeakValueDictionary: _reduce_to_nothing,
    HeadConfig: _reduce_to_nothing,
    LimitSet: _reduce_to_nothing,  # its part of the configuration, and caches
    KeptSums: _reduce_to_nothing,  # a cache, which invariant 10 compares with the allocations
}


def _snapshot(state):
    """The whole state but its clock and audit trail, with the pending commit and the effects."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.dispatch_table = _REDUCERS
    pickler.dump(vars(state) | {"now": None, "changes": structs.replace(state.changes, audit=[])})
    return file.getvalue()


def _parts_of(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, Enum | type):
        return None
    names = getattr(value, "__struct_fields__", None) or getattr(value, "__slots__", None)
    if names:
        return {name: getattr(value, name, None) for name in names if name != "__weakref__"}
    return getattr(value, "__dict__", None)


def _differences(old, new, path, seen):
    old_parts, new_parts = _parts_of(old), _parts_of(new)
    if old_parts is None or new_parts is None or old_parts.keys() != new_parts.keys():
        if old != new:
            yield f"{path} from {old!r:.100} to {new!r:.100}"
    elif (id(old), id(new)) not in seen:
        seen.add((id(old), id(new)))
        for key, part in old_parts.items():
            yield from _differences(part, new_parts[key], f"{path}.{key}", seen)


class _Steps:
    """Runs a coroutine, and keeps the snapshots around those of its steps that may have written."""

    def __init__(self, engine):
        self._engine = engine
        self._suspects = []

    @types.coroutine
    def run(self, coroutine):
        value = None
        while True:
            state = self._engine.state
            before = _snapshot(state)
            try:
                trap = coroutine.send(value)  # Trio never uses `throw`.
            except StopIteration as stop:
                reply, _ = stop.value
                if reply.error:
                    self._compare(state, before)
                return stop.value
            self._compare(state, before)
            value = yield trap

    def _compare(self, state, before):
        after = _snapshot(state)
        if after != before:
            self._suspects.append((state, before, after))

    def lasting_changes(self):
        """A change to a state that a roll-back has since thrown away is none."""
        for state, before, after in self._suspects:
            if state is self._engine.state:
                yield from _differences(pickle.loads(before), pickle.loads(after), "state", set())


async def answer_watched(world, engine, dispatcher, caller, call):
    steps = _Steps(engine)
    reply, then = await steps.run(dispatcher.answer(caller, call))

    def check():
        changes = list(steps.lasting_changes())
        refusal = f"{call.name} of {caller.name} was refused ({reply.error[1]})"
        require(not changes, 9, f"{refusal}, and changed {changes}")

    if reply.error:
        # A disk that fills under a request undoes its change by a roll-back, a moment later.
        world.later(_ROLL_BACK_SECONDS if engine.fault else 0.0, check)
    return reply, then
