"""Reservations through the commands, with real processes."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.live import gate, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def live(make_module_cluster):
    return make_module_cluster({}, nodes={"ash": 2})


def test_a_class_keeps_others_out_and_runs_its_own_jobs(live):
    running = live.submit("--shared", gate(live.work / "gate"))
    wait_until(lambda: live.json("job", "view", running)["state"] == "Running")
    words = ("--start", "now", "--duration", "1h", "--nodes", "ash", "--for", "project:class")
    assert f"overlap it: {running}" in live.out("reservation", "add", "class", *words)

    other = live.submit("--shared", "true")
    own = live.submit("--shared", "--project", "class", "--reservation", "class", "true")
    live.out("job", "wait", own)
    why = live.json("job", "why", other)
    (listed,) = live.json("reservation", "list")
    assert "reservation class" in why["message"]
    assert why["expected_start"][:18] == listed["end"][:18]
    assert live.json("job", "view", other)["queue_position"] == 1
    assert "project:class" in live.out("status", "--once")
    refused = live.run("job", "submit", "--reservation", "class", "true")
    assert refused.returncode == 1 and "only for project:class" in refused.stderr

    live.out("reservation", "remove", "class")
    live.out("job", "wait", other)
    live.out("job", "cancel", running)


def test_sbatch_and_srun_run_in_one(live):
    live.out(
        "reservation", "add", "lesson", "--start=now", "--duration=1h", "--all-nodes", "--for=*"
    )
    try:
        live.out("slurm", "sbatch", "--reservation=lesson", "--wait", "--wrap=true")
        inside = live.out("slurm", "srun", "echo", "in", env={"SLURM_RESERVATION": "lesson"})
        assert inside == "in\n"
    finally:
        live.out("reservation", "remove", "lesson")


def test_a_weekly_one_keeps_the_hour_of_the_zone_that_it_was_typed_in(live):
    zone = ZoneInfo("Europe/Warsaw")
    for name, start in (("winter", "2024-01-02T14:00"), ("summer", "2024-07-03T14:00")):
        words = ("--start", start, "--duration", "1s", "--cores", 1, "--every", "week")
        live.out("reservation", "add", name, *words, env={"TZ": zone.key})
        start = live.json("reservation", "remove", name)["start"]
        assert datetime.fromisoformat(start).astimezone(zone).hour == 14


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("add a --duration 1h --all-nodes", 2, "--start is missing"),
        ("add a --start now --all-nodes", 2, "--duration is missing"),
        ("add a --start soon --duration 1h --all-nodes", 2, "is not a time"),
        ("add a --start now --duration 1h", 2, "one of --nodes"),
        ("add a --start now --duration 1h --cores 3", 1, "the cluster has 2"),
        ("add a --start now --duration 1h --cores 1 --for @no-such-group", 2, "no group"),
        ("add a --start now --duration 1h --cores 1 --for ,", 2, "--for"),
        ("remove a", 1, "no reservation"),
    ],
)
def test_a_slip_is_refused(live, line, status, words):
    done = live.run("reservation", *line.split())
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr
