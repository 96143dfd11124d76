"""Runs the recipes of the manual from their pages."""

import re
import subprocess

from tests.support.live import PATIENCE
from tests.support.needs import REPOSITORY


def recipes(page):
    """The `sh` blocks under each heading of a page."""
    text = (REPOSITORY / "docs" / page).read_text()
    return {
        title: re.findall(r"(?ms)^```sh\n(.*?)^```$", part)
        for title, part in re.findall(r"(?ms)^## ([^\n]+)$(.*?)(?=^## |\Z)", text)
    }


def recipe_for(request, by_title):
    """For a fixture: the recipe that the test is named after, all of which it must run."""
    [title] = [title for title in by_title if name_of_test(title) == request.node.originalname]
    chosen, failures = Recipe(by_title[title]), request.session.testsfailed
    yield chosen
    assert not chosen.blocks_left or request.session.testsfailed > failures, "Blocks were left out."


def name_of_test(title):
    return "test_" + re.sub(r"\W+", "_", title.lower())


class Recipe:
    def __init__(self, blocks):
        self.blocks_left = list(blocks)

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
        # torchrun logs one, and succeeds, when its first node is quicker to leave than another.
        ours = re.sub(r".*torch/distributed/elastic/.*", "", done.stderr)
        assert "Traceback" not in ours, done.stderr
        return done.stdout
