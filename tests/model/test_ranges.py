import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcnode.model.errors import BadInput
from hpcnode.model.ranges import RangeSet, Tally
from hpcnode.model.sweep import Sweep, parse_sweep

numbers = st.integers(0, 24)
sets = st.sets(numbers)
parts = st.builds(lambda a, n, step: range(a, a + n + 1, step), numbers, numbers, st.integers(1, 5))
part_lists = st.lists(parts, min_size=1, max_size=4)


def assert_holds(found, expected):
    assert list(found) == sorted(expected) and len(found) == len(expected)
    assert found.edges == sorted(set(found.edges)), "runs that touch must be joined"


@given(sets, sets, numbers)
def test_a_range_set_behaves_as_a_plain_set(one, other, number):
    mine, theirs = RangeSet.of(one), RangeSet.of(other)
    assert_holds(mine | theirs, one | other)
    assert_holds(mine - theirs, one - other)
    assert_holds(mine & theirs, one & other)
    assert (number in mine, bool(mine)) == (number in one, bool(one))
    mine.add(number)
    assert_holds(mine, one | {number})
    mine.discard(number)
    assert_holds(mine, one - {number})


@given(sets, numbers)
def test_taking_removes_the_lowest_members(members, count):
    rest = RangeSet.of(members)
    assert_holds(rest.take(count), sorted(members)[:count])
    assert_holds(rest, sorted(members)[count:])


@given(st.lists(numbers), sets)
def test_a_tally_counts_each_number(bumped, reset):
    tally = Tally()
    for number in bumped:
        tally.bump(number)
    tally.reset(RangeSet.of(reset))
    assert [tally.count(n) for n in range(25)] == [
        0 if n in reset else bumped.count(n) for n in range(25)
    ]


@given(part_lists, part_lists)
def test_a_sweep_holds_each_index_once_in_rising_order(ranges, wanted):
    sweep, indices = Sweep.of(ranges), sorted(set().union(*ranges))
    assert [sweep.index_at(position) for position in range(len(sweep))] == indices
    assert parse_sweep(str(sweep)) == sweep == Sweep.of(sweep.ranges())
    chosen = [index for index in indices if any(index in part for part in wanted)]
    positions = sweep.positions_of(Sweep.of(wanted))
    assert_holds(positions, [indices.index(index) for index in chosen])
    assert [index for part in sweep.ranges_at(positions) for index in part] == chosen


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1,2,7-10,25-40:5", 10),
        ("1-5,3-8", 8),
        ("0-0", 1),
        ("1000000-1000001", 2),
        ("1-10000000", 10**7),
    ],
)
def test_sweeps_have_their_size(text, size):
    assert len(parse_sweep(text)) == size


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("1,5-1", "'5-1' runs backwards"),
        ("1-10:0", "'1-10:0' has a step of zero"),
        ("0-9999999999", "the limit is 10,000,000"),
        ("0-9999999999:2,0-9999999999:3", "overlap"),
        ("", "is not a range"),
    ],
)
def test_a_bad_sweep_is_refused_without_being_expanded(text, complaint):
    with pytest.raises(BadInput, match=re.escape(complaint)):
        parse_sweep(text)
