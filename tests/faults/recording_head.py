"""`python recording_head.py FOLDER HPCNODE head ...` runs a head that keeps each `Commit` there."""

import runpy
import sys
from pathlib import Path

from hpcnode.head.store import writes
from hpcnode.protocol.framing import encode


def record_into(folder):
    commit = writes.commit

    async def recording(database, changes, **options):
        # First, since a head that is stopped still finishes its transaction.
        (folder / f"{changes.sequence}.commit").write_bytes(encode(changes))
        await commit(database, changes, **options)

    writes.commit = recording


if __name__ == "__main__":
    record_into(Path(sys.argv[1]))
    del sys.argv[:2]
    runpy.run_module("hpcnode", run_name="__main__")
