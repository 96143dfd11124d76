import pytest
from msgspec import msgpack

from hpcnode.head.state import records
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.table import Table
from hpcnode.model.settings.config import HeadConfig


def saved(table):
    rows = []
    table.save_into(rows)
    return [(kind, key, value and msgpack.decode(value)) for kind, key, value in rows]


def test_a_table_saves_the_last_change_to_each_key_once():
    table = Table("colours", str)
    table.load("sky", msgpack.encode("blue"))
    table.load("sea", msgpack.encode("green"))
    assert saved(table) == []

    table.put("leaf", "green")
    table.put("leaf", "brown")
    table.remove("sky")
    table.remove("never there")

    assert dict(table) == {"sea": "green", "leaf": "brown"}
    assert saved(table) == [("colours", "leaf", "brown"), ("colours", "sky", None)]
    assert saved(table) == []


def test_each_kind_of_item_that_the_first_release_stored_has_its_table():
    kinds = (
        "batches clock cluster env guests mailboxes outbox params recent_usage revocations sealed "
        "sent series site_apps site_identity site_keys site_links storage templates tokens "
        "travellers"
    )
    assert set(kinds.split()) <= HeadState(HeadConfig(), 0.0).tables.keys()


@pytest.mark.parametrize(
    ("record", "names"),
    [
        (records.Progress, {"setbacks"}),
        (records.RetryCounts, {"spent", "bounced"}),
        (records.NodeRecord, {"given_up"}),
        (records.AllocationRecord, {"allocation", "phases"}),
    ],
)
def test_a_renamed_field_is_stored_under_its_released_name(record, names):
    assert names <= set(record.__struct_encode_fields__)
