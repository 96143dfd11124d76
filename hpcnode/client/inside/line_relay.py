"""The output of several steps, on its way into one stream."""

import os

from hpcnode.client.inside import steps

_LONGEST_LINE = 1 << 16


class LineRelay:
    """Writes the ranks' output in whole lines, so that those of two ranks are never mixed."""

    def __init__(self, ranks: int, *, labels: bool = False, is_unbuffered: bool = False) -> None:
        self._digits = len(str(ranks - 1)) if labels else 0
        self._is_direct = not self._digits and (is_unbuffered or ranks == 1)
        self._files: dict[str, int] = {}
        self._outlets: dict[tuple[int, int], int] = {}
        self._unended: dict[tuple[int, int], bytes] = {}

    def divert(self, rank: int, descriptor: int, path: str, append: bool) -> None:
        if path not in self._files:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC)
            self._files[path] = os.open(path, flags, 0o666)
        self._outlets[rank, descriptor] = self._files[path]

    def redirect(self, rank: int, descriptor: int, own: int) -> None:
        """To a descriptor of this process, which is neither emptied nor opened again."""
        self._outlets[rank, descriptor] = own

    def write(self, rank: int, descriptor: int, data: bytes) -> None:
        data = self._unended.pop((rank, descriptor), b"") + data
        if not self._is_direct:
            whole, end, rest = data.rpartition(b"\n")
            if len(rest) < _LONGEST_LINE:
                data, self._unended[rank, descriptor] = whole + end, rest
        self._emit(rank, descriptor, data)

    def flush(self) -> None:
        for (rank, descriptor), data in sorted(self._unended.items()):
            self._emit(rank, descriptor, data)

    def _emit(self, rank: int, descriptor: int, data: bytes) -> None:
        if self._digits and data:
            lines = data.removesuffix(b"\n").split(b"\n")
            data = b"".join(b"%*d: %s\n" % (self._digits, rank, line) for line in lines)
        steps.write_through(rank, self._outlets.get((rank, descriptor), descriptor), data)
