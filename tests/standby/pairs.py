"""What the tests of two real heads share."""

import sqlite3
from contextlib import ExitStack, closing

import pytest

from tests.support.two_heads import TwoHeads


@pytest.fixture
def two_heads(make_cluster):
    with ExitStack() as stack:

        def make(config=None, *, joined=True, **options):
            heads = stack.enter_context(TwoHeads(make_cluster(config, **options)))
            return heads.make_standby() if joined else heads

        yield make


def roles(heads):
    return [(head["role"], head["in_step"]) for head in heads.listed()]


def faults(cluster):
    return " ".join(cluster.json("cluscfg", "view")["faults"])


def stored_rows(head):
    with closing(sqlite3.connect(f"file:{head.state_dir}/head.db?mode=ro", uri=True)) as database:
        return sorted(database.iterdump())
