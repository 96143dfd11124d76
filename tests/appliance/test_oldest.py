"""The oldest systems that serve. `make test-oldest` runs this on the oldest SQLite too."""

import os
import sqlite3
from pathlib import Path

import psutil

from tests.compute.helpers import run


def sqlite_files(pid):
    maps = psutil.Process(pid).memory_maps()
    return {each.path for each in maps if Path(each.path).name.startswith("libsqlite3")}


def test_a_job_is_recorded_and_charged_by_the_sqlite_under_test(cluster):
    assert sqlite3.sqlite_version.startswith(os.environ.get("HPCNODE_TESTS_SQLITE", "3."))
    assert sqlite_files(cluster.head.pid) == sqlite_files(os.getpid())
    for _ in range(2):
        task, output = run(cluster, "echo ran", job={"project": "oldest"})
        assert (task.state, output) == ("Finished", "ran\n")
    assert "oldest" in cluster.out("usage", "--by", "project")
