"""Repeating reservations keep their local hour."""

from datetime import datetime
from itertools import islice
from zoneinfo import ZoneInfo

from hpcnode.scheduler.rules.recurrence import Recurrence

WARSAW = ZoneInfo("Europe/Warsaw")


def at(text, zone=WARSAW):
    return datetime.fromisoformat(text).replace(tzinfo=zone).timestamp()


def test_a_weekly_class_keeps_its_hour_when_the_clocks_change():
    weekly = Recurrence(at("2030-03-26T14:00"), 7200, "week", WARSAW.key)
    first, second = islice(weekly.starts_after(0), 2)
    assert (second, second - first) == (at("2030-04-02T14:00"), 7 * 86400 - 3600)
    assert next(weekly.starts_after(at("2040-01-03T15:59"))) == at("2040-01-03T14:00")
    assert next(weekly.starts_after(at("2040-01-03T16:00"))) == at("2040-01-10T14:00")


def test_an_hour_that_the_clocks_skip_comes_once_and_later():
    daily = Recurrence(at("2030-03-30T02:30"), 600, "day", WARSAW.key)
    assert list(islice(daily.starts_after(0), 1, 3)) == [
        at("2030-03-31T03:30"),
        at("2030-04-01T02:30"),
    ]


def test_two_that_meet_only_in_summer_overlap():
    local = Recurrence(at("2030-01-01T14:00"), 3600, "week", WARSAW.key)
    before = Recurrence(at("2030-01-01T13:00"), 3600, "day", WARSAW.key)
    universal = Recurrence(before.first, 3600, "day", "UTC")
    assert local.first_overlap(before, 0) is None
    assert local.first_overlap(universal, 0) == at("2030-04-02T14:00")
    assert universal.first_overlap(local, 0) == at("2030-04-02T14:00")
