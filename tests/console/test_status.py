"""The status screen: its frames at any size, and the real command on a real terminal."""

import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcnode.console.status.frame import frame
from hpcnode.console.status.sections import time_left
from hpcnode.model.resources import Load, Resources
from hpcnode.model.states import NodeState
from hpcnode.protocol.overview import (
    JobSummary,
    NodeSummary,
    Overview,
    OwnJobs,
    ReservationSummary,
    UserSummary,
)
from hpcnode.protocol.sites import SiteView
from tests.support.live import HPCNODE, wait_until

NOW = 1_900_000_000.0
GIB = 1 << 30


def busy(nodes, jobs, name="work"):
    summaries = [
        NodeSummary(
            f"n{n}",
            NodeState.READY,
            Resources(8, 16 * GIB, 2),
            Resources(n % 9, GIB, 1),
            Load(2, GIB),
        )
        for n in range(nodes)
    ]
    for node in summaries[-1:]:
        node.state, node.message = NodeState.UNREACHABLE, name
    shown = [
        JobSummary(
            id=n, name=name, owner=name, at=NOW - 60, message=name, size=100, ended=40, rate=2
        )
        for n in range(min(jobs, 40))
    ]
    site = SiteView(
        name="far",
        kind="hpcnode",
        state="Ready",
        cores=8,
        cores_free=1,
        apps=[],
        message=name,
        jobs_waiting=0,
        jobs_sent=2,
        jobs_received=3,
        virtual_jobs=5,
        max_virtual_jobs=7,
    )
    return Overview(
        name="home",
        capacity=Resources(8 * nodes, 16 * GIB * nodes, 2 * nodes),
        allocated=Resources(4 * nodes, GIB, 1),
        node_counts={NodeState.READY: nodes - 1, NodeState.UNREACHABLE: 1} if nodes else {},
        nodes=summaries,
        running=shown,
        running_count=jobs,
        waiting=shown,
        waiting_count=jobs,
        failures=shown[:20],
        user_count=len(shown),
        users=[UserSummary(name=name, cores=8, limit=name, limit_share=0.5) for _ in shown],
        reservation_count=1,
        reservations=[
            ReservationSummary(
                name=name, start=NOW + 7200, end=NOW + 9000, every="week", cores=8, who=""
            )
        ],
        sites=[site],
        faults=[f"Fault {name}"] * 3,
        history=list(range(min(jobs, 100))),
    )


def lines_of(overview, width, height):
    own = OwnJobs(count=2, running=overview.running[:1], waiting=overview.waiting[:1])
    return frame(overview, NOW, width, height, own=own)


def drawn(overview, width, height):
    return "\n".join(line.plain for line in lines_of(overview, width, height))


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.sampled_from([0, 1, 5, 17, 150, 1000]),
    st.sampled_from([0, 1, 7, 100_000]),
    st.text(max_size=60) | st.just("日本語" * 30 + "\x1b[2J"),
    st.integers(1, 220),
    st.integers(1, 70),
)
def test_a_frame_fits_any_terminal_and_holds_no_control_character(nodes, jobs, name, width, height):
    lines = lines_of(busy(nodes, jobs, name), width, height)
    assert len(lines) <= height
    assert all(line.cell_len <= width and line.plain.isprintable() for line in lines)


@pytest.mark.parametrize("size", [(80, 24), (160, 50)])
def test_every_part_is_there_with_a_thousand_nodes_and_a_long_queue(size):
    text = drawn(busy(1000, 100_000), *size)
    for part in ("Fault", "Running", "of 100,000", "Waiting", "Failed lately", "5/7", "2.0/s"):
        assert part in text
    for part in ("Yours", "Users", "nearest limit", "in 2h, for 30m", "maintenance"):
        assert part in text
    grid = text[text.index("Unreachable") : text.index("Yours ")].split("\n", 1)
    fold = int(found[1]) if (found := re.search(r"(\d+) to a cell", grid[0])) else 1
    assert len(re.findall("[▁-█·×]", grid[1])) == -(-1000 // fold)
    assert grid[1].count("×") == 1
    assert fold == 1 or size == (80, 24)


def test_a_bar_tells_used_from_allocated_from_free():
    overview = Overview(name="", capacity=Resources(14), allocated=Resources(9), used=Load(3))
    assert "■■■□□□□□□·····" in drawn(overview, 80, 24)


def test_time_left_follows_the_pace_unless_the_limit_comes_first():
    job = JobSummary(id=1, name="", owner="", at=NOW - 10, size=100, ended=40, rate=2)
    assert time_left(job, NOW) == "~30s"
    job.due = NOW + 20
    assert time_left(job, NOW) == "≤20s"


@pytest.fixture(scope="module")
def site(make_module_cluster):
    site = make_module_cluster({"site_name": "home"}, nodes={"ash": 2})
    site.wait(site.submit("--name", "[red]broken\x1b[2J", "exit 3"))
    site.submit("--name", "long", "--cores", 2, "--runtime", "2h", "sleep", 600)
    site.submit("--name", "next", "--runtime", "1h", "true")
    site.submit("--name", "last", "true")
    return site


def test_once_prints_a_plain_frame_into_a_pipe(site):
    text = site.out("status", "--once")
    assert "1 running · 2 waiting" in text and "\x1b" not in text
    assert re.search(r"ash +Ready .* 2/2", text)
    assert re.search(r"long .*≤(2h|1h5\dm)", text)
    assert re.search(r"next .* in (2h|1h5\dm)  +\w", text)
    assert re.search(r"last .* in (3h|2h5\dm)  +\w", text)
    assert re.search(r"\[red\]broken\\x1b\[2J .* code 3", text)
    plain = site.out("status", env={"PYTHONIOENCODING": "ascii"})
    assert plain.isascii() and "?" not in plain and "1 running" in plain


def test_with_no_head_it_says_so(site):
    done = site.run("status", "--once", "--scheduler", site.work / "none.sock")
    assert done.returncode == 3 and "No head" in done.stderr


class Terminal:
    def __init__(self, side, process):
        self.side, self.process, self.bytes = side, process, b""

    def wait_for(self, words):
        start = len(self.bytes)

        def has_come():
            while select.select([self.side], [], [], 0)[0]:
                self.bytes += os.read(self.side, 1 << 16)
            return words.encode() in self.bytes[start:]

        wait_until(has_come, repr(words))


@contextmanager
def on_terminal(cluster, word, **env):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before, env = termios.tcgetattr(theirs), {**cluster.env, "TERM": "xterm-256color", **env}
    process = subprocess.Popen([HPCNODE, word], stdin=theirs, stdout=theirs, stderr=theirs, env=env)
    try:
        terminal = Terminal(ours, process)
        yield terminal
        os.write(ours, b"q")
        terminal.wait_for("\x1b[?1049l")
        assert process.wait(60) == 0
        assert termios.tcgetattr(theirs) == before
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("env", [{}, {"NO_COLOR": "1"}])
def test_colour_is_left_out_on_request_and_q_restores_the_terminal(site, env):
    with on_terminal(site, "status", **env) as terminal:
        terminal.wait_for("Failed lately")
    assert bool(re.search(rb"\x1b\[(\d+;)*[39]\d[;m]", terminal.bytes)) == (not env)


def test_the_manager_runs_on_a_real_terminal(site):
    with on_terminal(site, "manager") as terminal:
        terminal.wait_for("[red]broken")


@pytest.mark.slow
def test_the_live_screen_rides_out_a_head_restart(make_cluster):
    cluster = make_cluster()
    with on_terminal(cluster, "status") as terminal:
        terminal.wait_for("0 waiting")
        cluster.head.kill()
        terminal.wait_for("does not answer")
        cluster.start_head()
        cluster.submit("--name", "afterwards", "true")
        terminal.wait_for("afterwards")


@pytest.mark.slow
def test_a_user_is_shown_against_the_nearest_limit_with_the_gpus_of_the_job(make_cluster):
    limit = {"name": "all", "who": ["*"], "cores": 4, "gpus": 1}
    cluster = make_cluster({"limit": [limit]}, nodes={})
    cluster.add_node("ash", 2, config={"gpus": 2})
    job = cluster.submit("--shared", "--gpus", 1, "sleep", 600)
    wait_until(lambda: cluster.json("job", "view", job)["state"] == "Running")
    text = cluster.out("status", "--once")
    assert re.search(r"Running +owner +cores +gpus", text)
    assert "1/1 gpus (all)" in text


@pytest.mark.slow
def test_the_live_screen_shows_what_a_job_uses_now(site):
    with on_terminal(site, "status") as terminal:
        terminal.wait_for("busy")
        wait_until(lambda: terminal.wait_for("long") or re.search(rb"long.* 0\.0 ", terminal.bytes))
