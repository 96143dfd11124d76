"""The command starts however pip, pipx or uv has laid it out."""

import site
import subprocess
import sys
from pathlib import Path

import pytest

import hpcnode
from tests.support.live import PATIENCE

PACKAGE = Path(hpcnode.__file__).parent
_THROUGH_SH = "#!/bin/sh\n'''exec' {} \"$0\" \"$@\"\n' '''"
# What installers put in place of `#!python`.
FIRST_LINES = {
    "pip": "#!{python}",
    "pipx": "#!{python} -E",
    "pip, with spaces": _THROUGH_SH.format('"{python}"'),
    "uv, with spaces": _THROUGH_SH.format("'{python}'"),
}


@pytest.mark.parametrize("installer", FIRST_LINES)
def test_it_starts_through_links_and_under_paths_with_spaces(tmp_path, installer):
    """As after `--prefix` or `--user`: the Python is elsewhere, and lacks our packages."""
    python = tmp_path / "my python/bin/python3"
    python.parent.mkdir(parents=True)
    python.symlink_to(Path(sys.executable).resolve())
    scripts = tmp_path / "my tools/bin"
    library = scripts.parent / f"lib/python3.{sys.version_info.minor}/site-packages"
    scripts.mkdir(parents=True)
    library.mkdir(parents=True)
    (library / "all.pth").write_text("\n".join([str(PACKAGE.parent), *site.getsitepackages()]))
    (scripts / "hpcnode").write_text((PACKAGE / "start.sh").read_text())
    (scripts / "hpcnode").chmod(0o755)
    first_lines = FIRST_LINES[installer].format(python=python)
    (scripts / ".hpcnode").write_text(
        (PACKAGE / "start.py").read_text().replace("#!python", first_lines)
    )
    (tmp_path / "link").symlink_to("my tools/bin/hpcnode")
    (tmp_path / "linked bin").symlink_to(scripts)
    for command in (scripts / "hpcnode", "./link", "linked bin/hpcnode"):
        done = subprocess.run(
            [command, "--version"], cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.stdout.startswith("hpcnode "), done.stderr
