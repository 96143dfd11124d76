import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.disks import small_disk  # noqa: F401
from tests.support.hosts import new_host, two_hosts  # noqa: F401
from tests.support.last_release import released  # noqa: F401
from tests.support.live import HPCNODE, LiveCluster
from tests.support.users import User
from tests.support.webhook import hook  # noqa: F401

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=100
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI provides all that the tests need, so there a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("HPCNODE_TESTS_MAY_SKIP") == "no":
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


def _open_folder():
    # pytest's own folders are closed to other users, and too long for a socket's path.
    folder = Path(tempfile.mkdtemp(prefix="hpct-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


def _cluster_maker(folder):
    with ExitStack() as stack:

        def make(config=None, *, nodes=None, **options):
            """Start a head, and a node for each name in `nodes` with that many cores."""
            home = Path(tempfile.mkdtemp(dir=folder))
            home.chmod(0o755)
            cluster = LiveCluster(home, config, **options)
            stack.callback(cluster.close)
            cluster.start_head()
            for name, cores in (nodes or {}).items():
                cluster.add_node(name, cores)
            return cluster

        yield make


@pytest.fixture
def folder():
    yield from _open_folder()


@pytest.fixture(scope="session")
def session_folder():
    yield from _open_folder()


@pytest.fixture
def make_cluster(folder):
    """For a test that needs its own configuration, or harms its cluster."""
    yield from _cluster_maker(folder)


@pytest.fixture(scope="module")
def make_module_cluster(session_folder):
    yield from _cluster_maker(session_folder)


@pytest.fixture(scope="session")
def _make_session_cluster(session_folder):
    yield from _cluster_maker(session_folder)


@pytest.fixture(scope="session")
def cluster(_make_session_cluster):
    """Nodes ash and birch, of 4 cores each, shared by tests that leave it idle and unchanged."""
    return _make_session_cluster(nodes={"ash": 4, "birch": 4})


@pytest.fixture(scope="session")
def users(session_folder):
    """Two ordinary users."""
    if os.geteuid() != 0:
        pytest.skip("needs root")
    with ExitStack() as stack:
        made = []
        for _ in range(2):
            made.append(User(session_folder))
            stack.callback(made[-1].remove)
        try:
            subprocess.run([HPCNODE, "--version"], check=True, capture_output=True, **made[0].popen)
        except (OSError, subprocess.CalledProcessError):
            pytest.skip("needs a checkout and an interpreter that other users can read")
        yield made
