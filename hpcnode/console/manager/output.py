"""The end of a task's output, kept current at a bounded cost."""

from rich.text import Text

from hpcnode.client.connection import Connection
from hpcnode.client.watching import Stream, stream_of
from hpcnode.console import drawing as d
from hpcnode.model.views import Output
from hpcnode.protocol import requests

_KEPT_BYTES = 32 << 10
_LINES = 300
_LINE_LENGTH = 1000


class Tail:
    """The last attempt of one task or instance. Of a whole sweep, the first running instances."""

    def __init__(self, job: int, task: int, index: int | None, is_whole_sweep: bool) -> None:
        self.key = job, task, index
        self._is_whole_sweep = is_whole_sweep
        self._streams: dict[Stream, tuple[int, bytes]] = {}  # how far it was read, and its end
        self._read_at: object = None

    def update(self, connection: Connection, is_running: bool, attempts: int) -> None:
        if is_running:
            seen = [(*stream, offset) for stream, (offset, _) in self._streams.items()]
            pieces = connection.call(requests.PeekOutput(*self.key, seen))
        elif self._read_at != attempts:
            pieces = connection.call(requests.ReadOutput(*self.key)).pieces[:64]
            self._streams = {}
        else:
            return
        self._read_at = None if is_running else attempts
        for piece in pieces:
            self._add(piece)
        if self._is_whole_sweep:
            self._streams = dict(list(self._streams.items())[-64:])
        elif self._streams:
            last = max(stream[2] for stream in self._streams)
            self._streams = {s: kept for s, kept in self._streams.items() if s[2] == last}

    def _add(self, piece: Output) -> None:
        offset, data = self._streams.get(stream_of(piece), (0, b""))
        gap = b"\n[...]\n" if piece.offset > offset else b""
        data += gap + piece.data[max(0, offset - piece.offset) :]
        end = max(offset, piece.offset + len(piece.data))
        self._streams[stream_of(piece)] = end, data[-_KEPT_BYTES:]

    def lines(self) -> list[Text]:
        shown = []
        most = max(3, _LINES // max(1, len(self._streams)))
        for (_, index, _, name), (_, data) in self._streams.items():
            label = f"{index}  " if self._is_whole_sweep else ""
            for line in data.decode(errors="replace").removesuffix("\n").split("\n")[-most:]:
                # A progress meter rewrites its line, and only its last form matters.
                last = line.rstrip("\r").rpartition("\r")[2][:_LINE_LENGTH].expandtabs()
                text = d.plain(last, d.WARN if name == "stderr" else "")
                shown.append(Text.assemble((label, "dim"), text))
        return shown
