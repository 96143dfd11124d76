"""The oldest systems that serve. `make test-oldest` runs this on the oldest SQLite too."""

import os
import sqlite3
import ssl
import subprocess
from pathlib import Path

import psutil
import pytest

from hpcnode.cli.main import main
from hpcnode.cli.setup import oldest, service
from tests.compute.helpers import run
from tests.support.live import HPCNODE, PATIENCE
from tests.support.needs import REPOSITORY, needs_programs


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


@needs_programs("setarch")
@pytest.mark.parametrize("role", ["head", "compute"])
def test_a_role_names_a_kernel_that_is_too_old_and_stores_nothing(role, tmp_path):
    words = ["setarch", "--uname-2.6", HPCNODE, role, "--state-dir", tmp_path / "state"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 2
    assert "needs Linux 5.3 or later, and this is Linux 2.6" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("holder", "name", "value", "said"),
    [
        (sqlite3, "sqlite_version", "3.7.17", "SQLite 3.34 or later, and this is SQLite 3.7.17"),
        (ssl, "OPENSSL_VERSION", "OpenSSL 1.1.0l  10 Sep 2019", "this is OpenSSL 1.1.0l"),
        (service, "_systemd_version", lambda: 239, "systemd 243 or later"),
    ],
)
def test_no_service_is_installed_on_an_older_part(
    holder, name, value, said, monkeypatch, tmp_path, capfd
):
    monkeypatch.setattr(holder, name, value)
    assert main(["service", "install", "head", "--root", str(tmp_path)]) == 2
    assert said in capfd.readouterr().err
    assert not list(tmp_path.iterdir())


def test_the_oldest_versions_are_the_manuals_and_pass():
    guide = (REPOSITORY / "docs/install.md").read_text()
    for part, version in oldest.OLDEST.items():
        assert f"| {part} | {version}" in guide
        oldest.check_version(part, version)
    oldest.check_version("Linux", "5.14.0-70.13.1.el9_0.x86_64")
