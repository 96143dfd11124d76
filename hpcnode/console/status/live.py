"""Putting frames on a terminal, or one frame anywhere."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from hpcnode.console.feed import Feed
from hpcnode.console.status.frame import frame
from hpcnode.console.status.usage import UsageFeed

_ASCII = str.maketrans("■□·━─▁▂▃▄▅▆▇█×≤…", "#=.=-_.,:-=+#x<~")
_PIPE_WIDTH = 120
_PIPE_HEIGHT = 200


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def _picture(console: Console, lines: list[Text]) -> Text:
    picture = Text("\n", no_wrap=True, overflow="crop").join(lines)
    if not console.encoding.startswith("utf"):
        encoded = picture.plain.translate(_ASCII).encode(console.encoding, "replace")
        picture.plain = encoded.decode(console.encoding)
    return picture


def print_once(feed: Feed) -> None:
    console = _console()
    height = console.height - 1 if console.is_terminal else _PIPE_HEIGHT
    if not console.is_terminal and "COLUMNS" not in os.environ:
        console.width = _PIPE_WIDTH
    lines = frame(feed.snapshot.overview, feed.now, console.width, height, own=feed.snapshot.own)
    with console.capture() as capture:
        console.print(_picture(console, lines))
    sys.stdout.write(capture.get())


@contextmanager
def _keys() -> Iterator[list[int]]:
    """The terminal's input, a key at a time and unechoed, if we have it."""
    if not sys.stdin.isatty():
        yield []
        return
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield [sys.stdin.fileno()]
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)


def watch(feed: Feed) -> None:
    """Until q or Ctrl-C."""
    console = _console()
    woken, wake = os.pipe()
    signal.signal(signal.SIGWINCH, lambda *_: os.write(wake, b"."))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so the terminal is put back

    def on_change() -> None:
        os.write(wake, b".")

    usage = UsageFeed(feed)
    feed.start(on_change)
    usage.start(on_change)
    try:
        with _keys() as keys, Live(console=console, screen=True, auto_refresh=False) as live:
            while True:
                shown = feed.snapshot
                lines = frame(
                    shown.overview, feed.now, *console.size, feed.trouble, shown.own, usage.by_job
                )
                live.update(_picture(console, lines), refresh=True)
                for ready in select.select([woken, *keys], [], [], 1 - feed.now % 1)[0]:
                    typed = os.read(ready, 1024)
                    if ready != woken and (not typed or b"q" in typed.lower()):
                        return
    except KeyboardInterrupt:
        pass
    finally:
        feed.stop()
        usage.stop()
