"""The arithmetic of resources, for every amount that the type has."""

import pytest
from msgspec import Struct, msgpack

from hpcnode.model.resources import NOTHING, Resources


def only(field, count):
    if field == "named":
        return Resources.of_named({"cad": count})
    if field == "cards":
        return Resources(cards=(("GPU-a", count),))
    return Resources(**{field: count})


@pytest.mark.parametrize("field", Resources.__struct_fields__)
def test_no_operation_leaves_out_an_amount(field):
    two, seven = only(field, 2), only(field, 7)
    assert two + seven == only(field, 9)
    assert two - seven == only(field, -5)
    assert two * 3 == only(field, 6)
    assert two | seven == seven | two == seven
    assert two & seven == seven & two == two
    assert (two - seven) | NOTHING == two - two == two * 0 == NOTHING
    assert two and not NOTHING
    assert seven.contains(two) and two.contains(two) and not two.contains(seven)
    assert (seven.how_many_fit(two, 100), seven.how_many_fit(two, 2)) == (3, 2)
    assert NOTHING.how_many_fit(two, 100) == (two - seven).how_many_fit(two, 100) == 0


def test_named_amounts_are_kept_apart_in_any_order():
    cad, both = Resources.of_named({"cad": 1}), Resources.of_named({"fem": 2, "cad": 1})
    assert both - cad + cad == both == Resources.of_named({"cad": 1, "fem": 2})
    assert (both.count("fem"), cad.count("fem")) == (2, 0)
    assert not cad.contains(both)


def test_an_overdrawn_licence_bars_only_those_who_ask_for_it():
    free = Resources.of_named({"cad": -1, "fem": 2})
    assert free.contains(Resources.of_named({"fem": 2}))
    assert not free.contains(Resources.of_named({"cad": 1}))


class FirstRelease(Struct, array_like=True):
    cores: int = 0
    memory: int = 0
    gpus: int = 0


def test_release_0_1_0_and_this_one_read_each_others_amounts():
    old, new = FirstRelease(4, 1 << 30, 2), Resources(4, 1 << 30, 2)
    assert msgpack.decode(msgpack.encode(old), type=Resources) == new
    assert msgpack.decode(msgpack.encode(new), type=FirstRelease) == old
