"""Runs the recipes of the administrator's guide from the page itself."""

import re
import subprocess

from tests.support.live import PATIENCE
from tests.support.needs import REPOSITORY


def recipes():
    """The `sh` blocks under each heading of the section "Recipes"."""
    page = (REPOSITORY / "docs" / "admin-guide.md").read_text()
    [section] = re.findall(r"(?ms)^## Recipes$(.*?)(?=^## |\Z)", page)
    return {
        title: re.findall(r"(?ms)^```sh\n(.*?)^```$", text)
        for title, text in re.findall(r"(?ms)^### ([^\n]+)$(.*?)(?=^### |\Z)", section)
    }


def name_of_test(title):
    return "test_" + re.sub(r"\W+", "_", title.lower())


class Recipe:
    def __init__(self, title):
        self.blocks_left = recipes()[title]

    def run_next(self, cluster, stand_ins=None):
        """Give the next block's output. `stand_ins` replace the page's names and paths."""
        script = self.blocks_left.pop(0)
        for word, stand_in in (stand_ins or {}).items():
            script = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", str(stand_in), script)
        done = subprocess.run(
            ["bash", "-exo", "pipefail", "-c", script],
            env=cluster.env,
            cwd=cluster.work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=4 * PATIENCE,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout
