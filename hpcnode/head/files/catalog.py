"""Changing the catalogue of staged files: read what is committed, apply one event, and wait.

The caller holds the locks of what a method reads, so that it is still true at the commit.
"""

import time
from collections.abc import Sequence

from msgspec import msgpack

from hpcnode.head.events.storage import ChangeFiles
from hpcnode.head.files.disk import check_space, gone
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.state import file_changes as changes
from hpcnode.head.state.file_changes import SMALL_BYTES, FileChange, OutputSource
from hpcnode.head.store import files as stored
from hpcnode.head.views.file_quota import check_file_quota
from hpcnode.model.errors import Refused, Unreachable
from hpcnode.protocol.files import Entry
from hpcnode.staging import transfer

Outputs = tuple[OutputSource, list[Entry]]

_USE_NOTED_EVERY = 60.0  # seconds


class DiskFault(Unreachable):
    """The head's disk is full or failing. A node or a site keeps its files, and tries again."""


def check_writable(engine: Engine, *, frees: bool) -> None:
    # Room that shows on the reserve is only lent to a cancel or a deletion.
    if engine.is_read_only or (engine.is_on_reserve and not frees):
        raise DiskFault(engine.fault, "Make room there, as `hpcnode job delete` does.")


async def commit(engine: Engine, event: ChangeFiles, *, frees: bool = False) -> None:
    if event.changes:
        check_writable(engine, frees=frees)
        engine.apply(event)
        await engine.settled()


def _check_room(engine: Engine, owner: str, *, announced: int, written: int) -> None:
    state = engine.state
    check_file_quota(state, owner, announced)
    if written:
        check_space(engine.database.path.parent, written, state.usage.file_bytes.get(owner, 0))


async def add_contents(
    engine: Engine, owner: str, sizes: dict[str, int], small: dict[str, bytes]
) -> set[str]:
    """Store the `small` contents, and set room aside for large ones. Returns the whole ones."""
    known, now = await stored.contents(engine.database, owner, sizes), time.time()
    if any(content.size != sizes[digest] for digest, content in known.items()):
        raise Refused("A file was announced with two sizes.", "Try again.")
    new = {digest: size for digest, size in sizes.items() if digest not in known}
    new_small = {digest: small[digest] for digest in new if digest in small}
    new_large = {digest: size for digest, size in new.items() if size > SMALL_BYTES}
    growth = sum(map(len, new_small.values())) + sum(new_large.values())
    _check_room(engine, owner, announced=sum(new.values()), written=growth)
    made: list[FileChange] = []
    if new_small or new_large:
        made.append(changes.ContentsAdded(owner, new_small, new_large, now))
    if reused := [d for d, content in known.items() if content.used_at < now - _USE_NOTED_EVERY]:
        made.append(changes.ContentsUsed(owner, reused, now))
    await commit(engine, ChangeFiles(owner, made, growth))
    return {*new_small, *(digest for digest, content in known.items() if content.is_whole)}


async def keep_outputs(engine: Engine, sets: Sequence[Outputs]) -> str:
    """Sets of one job, each in place of its instance's earlier one. Returns the last's problem."""
    job, owner = sets[0][0].job, sets[0][0].owner
    by_instance = {(source.task, source.position): (source, entries) for source, entries in sets}
    earlier = await stored.earlier_outputs(engine.database, job, list(by_instance))
    made: list[FileChange] = []
    named: set[tuple[str, int]] = set()
    problem, written, replaced = "", 0, 0
    for instance, (source, entries) in by_instance.items():
        before = earlier.get(instance)
        if before and before.lease == source.lease != 0:  # The node repeats itself.
            problem = before.problem
            continue
        data = msgpack.encode(entries)
        problem, size = source.problem, len(data) if entries else 0
        made.append(changes.OutputsKept(source, size, data, time.time()))
        named.update(transfer.stored_sizes(entries).items())
        written += size
        replaced += before.size if before else 0
    held = await stored.contents(engine.database, owner, (digest for digest, _ in named))
    if named - {(digest, content.size) for digest, content in held.items() if content.is_whole}:
        raise gone()
    _check_room(engine, owner, announced=written - replaced, written=written)
    await commit(engine, ChangeFiles(owner, made, written - replaced))
    return problem
