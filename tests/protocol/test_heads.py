import msgspec
import pytest

from hpcnode.client.logins import Logins
from hpcnode.protocol.heads import Heads

A, B = ("a:1", "10.0.0.1:1"), ("b:1", "10.0.0.2:1")


@pytest.mark.parametrize(
    ("known", "told", "is_refused"),
    [
        (Heads(3, B, A), Heads(2, A, B), True),
        (Heads(3, B, A), Heads(1, A), True),  # a folder from before the standby
        (Heads(3, B), Heads(2, A, B), True),  # a head that was removed
        (Heads(3, B), Heads(1, B), False),  # the only head's folder was put back
        (Heads(3, B, A), Heads(3, B), False),
        (Heads(3, B, A), Heads(4, A, B), False),
        (Heads(), Heads(1, A, B), False),
    ],
)
def test_a_lower_term_is_refused_wherever_another_head_could_lead(known, told, is_refused):
    assert known.outranks(told) is is_refused


def test_nothing_is_stored_until_there_is_a_standby_and_all_after_that():
    assert not Heads().is_outdated_by(Heads(1, A))
    assert Heads().is_outdated_by(Heads(1, A, B))
    assert Heads(2, B, A).is_outdated_by(Heads(2, B))
    assert not Heads(2, B).is_outdated_by(Heads())


def test_the_heads_are_tried_in_turns_and_the_active_one_is_not_watched():
    heads = Heads(2, B, A)
    addresses = heads.to_try(["proxy:1", ""], ["a:1", "old:1"])
    assert addresses == ["proxy:1", "b:1", "a:1", "10.0.0.2:1", "10.0.0.1:1", "old:1"]
    assert heads.to_watch(addresses, "proxy:1") == ["a:1", "10.0.0.1:1", "old:1"]


def test_a_login_of_the_first_release_opens_and_is_found_by_a_learnt_address():
    stored = b'{"version": 1, "heads": [{"addresses": ["a:1"], "authority": "PEM"}]}'
    logins = msgspec.json.decode(stored, type=Logins)
    assert logins.find("b") is None
    logins.heads[0].heads = Heads(2, B, A)
    assert logins.find("b") is logins.heads[0]
