import os
import subprocess
from typing import NamedTuple

import pytest

from hpcnode.cli.main import main
from tests.support.live import PATIENCE


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def ccs_cluster(_make_session_cluster):
    """Nodes NODE01 to NODE03, of 2 cores each. The last is in the group Big."""
    cluster = _make_session_cluster(
        {"node_groups": {"Big": ["NODE03"]}}, nodes={f"NODE0{n}": 2 for n in (1, 2, 3)}
    )
    cluster.out("shims", "ccs", cluster.folder / "bin")
    return cluster


@pytest.fixture(scope="session")
def empty_cluster(_make_session_cluster):
    """A head with no nodes: it takes any job and runs none."""
    return _make_session_cluster()


@pytest.fixture
def call(capfd, monkeypatch, folder):
    """Run `hpcnode WORDS` in this process, which is much faster than starting one."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("HPCNODE_SCHEDULER", str(folder / "no-head.sock"))

    def run(cluster, *words):
        if cluster:
            monkeypatch.setenv("HPCNODE_SCHEDULER", cluster.socket)
        capfd.readouterr()
        return Done(main([str(word) for word in words]), *capfd.readouterr())

    return run


@pytest.fixture
def script(ccs_cluster, folder):
    """Run shell code with the CCS names on its PATH, and return what it prints."""

    def run(code):
        env = ccs_cluster.env | {"PATH": f"{ccs_cluster.folder}/bin:{ccs_cluster.env['PATH']}"}
        done = subprocess.run(
            ["sh", "-ec", code],
            env=env | {"PWD": os.fspath(folder)},
            cwd=folder,
            text=True,
            capture_output=True,
            stdin=subprocess.DEVNULL,
            timeout=PATIENCE,
            start_new_session=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run
