import os
import pwd
import secrets
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.live import HPCNODE
from tests.support.users import change_accounts


@pytest.fixture
def here(folder, monkeypatch):
    """The submitter's folder."""
    path = Path(tempfile.mkdtemp(dir=folder))
    path.chmod(0o755)
    monkeypatch.chdir(path)
    return path


@contextmanager
def _pool(folder, count):
    if os.geteuid() != 0:
        pytest.skip("needs root")
    names = [f"hpct{secrets.token_hex(4)}v{number}" for number in range(count)]
    change_accounts(HPCNODE, "account", "create", "--homes", str(folder / "guests"), *names)
    try:
        yield [pwd.getpwnam(name) for name in names]
    finally:
        change_accounts(HPCNODE, "account", "remove", *names)


@pytest.fixture(scope="module")
def pool_account(session_folder):
    """One virtual account. Ask for it before the cluster that uses it, which then ends first."""
    with _pool(session_folder, 1) as (account,):
        yield account
