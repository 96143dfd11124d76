"""Marks for tests that need something which not every machine has."""

import os
import shutil
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
SHARED = REPOSITORY.parent / "shared"

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the outside data in ../shared")


def needs_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")
