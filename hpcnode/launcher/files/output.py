"""Output that goes to no file: its start and its end are kept."""

import os

from hpcnode.launcher.loop import Loop
from hpcnode.launcher.protocol import KeptOutput

_PEEK_BYTES = 256 << 10
_CHUNK_BYTES = 1 << 16
_LARGEST_PIPE_CHUNKS = 32


class OutputCapture:
    __slots__ = (
        "_end",
        "_end_bytes",
        "_loop",
        "_reader",
        "_size",
        "_start",
        "_start_bytes",
        "write_end",
    )

    def __init__(self, loop: Loop, limit: int) -> None:
        self._loop = loop
        self._end_bytes = limit // 2
        self._start_bytes = limit - self._end_bytes
        self._start, self._end, self._size = bytearray(), bytearray(), 0
        # The write end stays open here, so that a task's exit wakes the shepherd only once.
        self._reader, self.write_end = os.pipe()
        os.set_blocking(self._reader, False)
        loop.watch(self._reader, self._take)

    def _take(self) -> None:
        try:
            self._keep(os.read(self._reader, _CHUNK_BYTES))
        except BlockingIOError:
            pass

    def _keep(self, data: bytes) -> None:
        self._size += len(data)
        room = self._start_bytes - len(self._start)
        self._start += data[:room]
        self._end += data[room:]
        if len(self._end) > self._end_bytes:
            del self._end[: len(self._end) - self._end_bytes]

    def peek(self, offset: int) -> tuple[int, bytes]:
        end_offset = self._size - len(self._end)
        if offset < len(self._start):
            data = self._start[offset : offset + _PEEK_BYTES]
            if end_offset == len(self._start):
                data += self._end[: _PEEK_BYTES - len(data)]
            return offset, bytes(data)
        skip = max(offset - end_offset, 0)
        return end_offset + skip, bytes(self._end[skip : skip + _PEEK_BYTES])

    def close(self) -> KeptOutput:
        self._loop.unwatch(self._reader)
        os.close(self.write_end)
        try:
            # Bounded, since a process outside the task may have been given the write end.
            for _ in range(_LARGEST_PIPE_CHUNKS):
                if not (data := os.read(self._reader, _CHUNK_BYTES)):
                    break
                self._keep(data)
        except BlockingIOError:
            pass
        os.close(self._reader)
        if not self._size:
            return None
        if self._size == len(self._start) + len(self._end):
            return bytes(self._start + self._end), b"", self._size
        return bytes(self._start), bytes(self._end), self._size
