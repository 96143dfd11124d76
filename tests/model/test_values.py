import contextlib
import os
import re
from datetime import date, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcnode.model import limits, units
from hpcnode.model.errors import BadInput
from hpcnode.model.settings import places
from hpcnode.model.settings.config import ComputeConfig
from hpcnode.model.settings.params import Params, read_param
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import find_term, terms_of
from hpcnode.model.text import native_bytes, portable, printable

KINDS = {
    term.kind: None
    for holder in (JobSpec, TaskSpec, Params, ComputeConfig)
    for term in terms_of(holder).values()
}
PIECES = ["0", "1", "7", "9" * 20, "-", "+", ":", ",", ".", "..", "*", "=", " ", "\n", "\0"]
PIECES += ["s", "ms", "h", "d", "G", "iB", "e", "min", "²", "٣", "\udcff", "\ud800", "true"]
words = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
ODD = [None, b"\xff", -1, 10**30, 1e308, float("nan"), date.min, datetime.min, timedelta(-1)]
ODD += [range(0), range(5, 0, -2), [], {}, [[]], [None, None], {"a": None}, {1: 2}]


def reads_back_or_is_refused(value):
    for kind in KINDS:
        try:
            found = kind.read(value)
        except BadInput:
            continue
        assert kind.read(kind.write(found)) == found


@given(words | st.lists(words, max_size=2))
def test_any_word_is_refused_clearly_or_gives_a_value_that_reads_back(value):
    reads_back_or_is_refused(value)


@pytest.mark.parametrize("value", ODD, ids=repr)
def test_any_python_value_is_refused_clearly_or_reads_back(value):
    reads_back_or_is_refused(value)


@given(st.binary(max_size=8) | st.sampled_from(["\U0010ff80", "é\U0010ffff"]).map(str.encode))
def test_any_bytes_survive_the_trip_as_utf8(data):
    carried = portable(os.fsdecode(data)).encode().decode()
    assert native_bytes(carried) == data
    assert printable(carried).isprintable()


@given(st.binary(max_size=8))
def test_text_that_was_read_once_is_not_changed_by_reading_it_again(data):
    term = terms_of(TaskSpec)["stdout"]
    with contextlib.suppress(BadInput):
        assert native_bytes(term.read(term.kind.write(term.read(data)))) == data


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("1h30m", 5400), (" 2 Days ", 172800), ("1.1h", 3960)]
)
def test_durations_have_their_length(text, seconds):
    assert units.parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "readings"),
    [("10", "10 seconds or 10 minutes"), ("1:30", "1m30s or 1h30m"), ("1:2:3", "1h2m3s or 1d2h3m")],
)
def test_a_duration_with_two_readings_is_refused_with_both(text, readings):
    with pytest.raises(BadInput, match=readings):
        units.parse_duration(text)


@given(st.integers(0, int(limits.LONGEST_DURATION) * 1000), st.integers(0, limits.LARGEST_SIZE))
def test_durations_and_sizes_read_back_exactly(milliseconds, size):
    assert units.parse_duration(units.format_duration(milliseconds / 1000)) == milliseconds / 1000
    assert units.parse_size(units.format_size(size)) == size


def test_each_spelling_of_a_size_has_one_meaning():
    assert {units.parse_size(text) for text in ("24G", "24GB", "24GiB", "24 gb")} == {24 << 30}
    assert units.parse_size("24000") == 24000 << 20


@given(words)
def test_any_address_or_parameter_is_read_or_refused_clearly(word):
    with contextlib.suppress(BadInput):
        host, port = places.parse_address(word)
        assert places.parse_address(places.format_address(host, port)) == (host, port)
    with contextlib.suppress(BadInput):
        assert read_param("TTLCompletedJobs", word)[0] == "keep_ended_jobs"


def test_a_bare_number_has_a_unit_only_under_a_ccs_name():
    assert read_param("ttlcompletedjobs", 5) == ("keep_ended_jobs", 5 * 86400)
    with pytest.raises(BadInput, match="could mean"):
        read_param("keep_ended_jobs", 5)


@pytest.mark.parametrize("holder", [JobSpec, TaskSpec, Params])
def test_no_spelling_names_two_terms(holder):
    for term in terms_of(holder).values():
        others = term.ccs if holder is Params else ()
        for spelling in filter(None, (term.name, term.option, *others)):
            assert find_term(holder, spelling.upper()) is term
    with pytest.raises(BadInput, match=re.escape("'\\x1b' is not a known key")):
        find_term(holder, "\x1b")


def test_a_ccs_option_is_not_a_key_of_a_job():
    with pytest.raises(BadInput, match="Did you mean cores"):
        find_term(JobSpec, "numcores")
