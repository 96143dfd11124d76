"""What the tests of two real heads share."""

import sqlite3
from contextlib import closing


def roles(heads):
    return [(head["role"], head["in_step"]) for head in heads.listed()]


def faults(cluster):
    return " ".join(cluster.json("cluscfg", "view")["faults"])


def stored_rows(head):
    with closing(sqlite3.connect(f"file:{head.state_dir}/head.db?mode=ro", uri=True)) as database:
        return sorted(database.iterdump())
