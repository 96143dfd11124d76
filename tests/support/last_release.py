"""The last release, installed from this repository's history."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support.needs import REPOSITORY

LAST_RELEASE = "ee7777c"


@pytest.fixture(scope="session")
def released(session_folder):
    """The path of its `hpcnode` command."""
    archive = subprocess.run(
        ["git", "-C", REPOSITORY, "archive", LAST_RELEASE], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs a git checkout that has commit {LAST_RELEASE}")
    source, venv = session_folder / "released-source", session_folder / "released"
    source.mkdir()
    subprocess.run(["tar", "-x", "-C", source], input=archive.stdout, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    python = venv / "bin/python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps"]
    subprocess.run([*install, source], check=True)
    # It borrows the libraries of the tests, which come after its own package on the path.
    packages = Path(sysconfig.get_path("purelib", vars={"base": venv}))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return str(venv / "bin/hpcnode")
