"""What a person sees, through a pseudo-terminal of 80 columns."""

import os
import re
import subprocess
import termios
from contextlib import contextmanager, suppress

from tests.support.live import HPCNODE, gate


@contextmanager
def on_terminal(cluster, *words):
    """Gives a function that reads the screen's text up to some words, or to the end."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    env = {**cluster.env, "TERM": "xterm"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([HPCNODE, *map(str, words)], env=env, cwd=cluster.work, **streams)
    os.close(theirs)
    written = bytearray()

    def read(until=None):
        with suppress(OSError):
            while not (until and until in plain(written)):
                written.extend(os.read(ours, 65536))
        assert not until or until in plain(written), plain(written)
        return written.decode()

    try:
        yield read
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def plain(written):
    text = written if isinstance(written, str) else written.decode(errors="replace")
    return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", text)


def test_wait_shows_a_progress_bar_with_counts(cluster, folder):
    code = f"[ {{index}} -lt 3 ] || {gate(folder / 'go')}"
    with on_terminal(cluster, "job", "submit", "--wait", "--sweep", "1-3", code) as read:
        assert "2/3" in plain(read("2 finished, 1 running"))
        (folder / "go").touch()
        read("Finished.")


def test_one_task_is_shown_live(cluster, folder):
    with on_terminal(cluster, "job", "submit", "-w", f"echo live; {gate(folder / 'go')}") as read:
        read("live")
        (folder / "go").touch()
        assert plain(read()).count("live") == 1


def test_a_table_fits_the_terminal_and_takes_no_name_for_markup(cluster):
    job = cluster.submit("--name", "[red]\x1b[2J" + "long " * 100, "true")
    cluster.wait(job)
    with on_terminal(cluster, "job", "list") as read:
        written = read()
    (row,) = [line for line in plain(written).splitlines() if line.startswith(f"{job} ")]
    assert r"[red]\x1b[2J" in row and "Finished" in row and len(row) <= 80
    assert "\x1b[2J" not in written
