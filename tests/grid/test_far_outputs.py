"""Which outputs of another site's application may replace a file at home."""

import signal

import pytest
import tomli_w

from tests.grid.sites import link
from tests.support.live import wait_until
from tests.support.needs import needs_root

pytestmark = [needs_root, pytest.mark.slow]

NAMES = ("listed", "thesis.tex", "notes.txt", "asked.txt", "results/table", "results/.hidden")
STARTER = ["/bin/sh", "-c", f"mkdir results; for n in {' '.join(NAMES)}; do echo far >$n; done"]


@pytest.fixture(scope="module")
def pair(make_module_site):
    home = make_module_site("home", {"ash": 1}, accounts=0)
    far = make_module_site("far", {"birch": 1})
    link(home, far)
    return home, far


def define(pair, outputs):
    home, far = pair
    config = {**far.config, "apps": {"writer": {"starter": STARTER, "outputs": outputs}}}
    far.config_file.write_text(tomli_w.dumps(config))
    far.head.process.send_signal(signal.SIGHUP)
    wait_until(lambda: [app["outputs"] for app in home.json("app", "list")] == [outputs])


def fill(folder):
    (folder / "results").mkdir()
    for name in NAMES:
        (folder / name).write_text("mine\n")


def from_far(folder):
    return {name for name in NAMES if (folder / name).exists() and is_far(folder / name)}


def is_far(path):
    return path.read_text() == "far\n"


def test_a_wildcard_of_the_far_site_replaces_nothing(pair, folder):
    home, _ = pair
    define(pair, ["listed", "results", "*.t*"])
    fill(folder)
    words = ("--wait", "--app", "writer", "--stage-out", "asked.txt", "x")
    done = home.run("job", "submit", *words, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "Such files come back in a folder job-ID-far" in " ".join(done.stderr.split())
    assert from_far(folder) == {"listed", "asked.txt", "results/table"}
    (apart,) = folder.glob("job-*-far")
    assert from_far(apart) == {"thesis.tex", "notes.txt", "results/.hidden"}


def test_an_output_that_is_listed_after_the_job_was_made_replaces_nothing(pair, folder):
    home, _ = pair
    define(pair, ["listed"])
    fill(folder)
    job = home.submit("--hold", "--app", "writer", "x", cwd=folder)
    define(pair, ["listed", "thesis.tex"])
    home.head.stop()
    home.start_head()
    home.out("job", "modify", job, "--release")
    home.out("job", "wait", job, cwd=folder)
    assert from_far(folder) == {"listed"}
    assert from_far(folder / f"job-{job}-far") == {"thesis.tex"}

    home.out("job", "submit", "--wait", "--app", "writer", "x", cwd=folder)
    assert from_far(folder) == {"listed", "thesis.tex"}
