"""Each page of a busy cluster, on a desk and on a phone.

With HPCNODE_SCREENSHOTS naming a folder, a picture of each is left there.
"""

import os
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.portal.browser.steps import PHONE

pytestmark = pytest.mark.slow

PIPELINE = """
name = "pipeline"
task = [
  { name = "fetch", command = "true" },
  { name = "align", command = "sleep 600", sweep = "1-40", depend = ["fetch"], max_parallel = 2 },
  { name = "index", command = "true", depend = ["fetch"] },
  { name = "count", command = "true", sweep = "1-40", depend_each = ["align"] },
  { name = "report", command = "true", depend = ["count", "index"] },
]
"""
TRIAL = """[ {seed}{lr} != 30.3 ] || { echo 'The loss diverged.' >&2; exit 3; }
loss=$(awk 'BEGIN { print ({lr} - 0.1) ^ 2 * 4 + {seed} / 50 }')
echo '{"loss": '$loss'}' > $HPCNODE_RESULT
echo done | tee trial-{index}.log"""
UNNAMED_CONTROLS = """[...document.querySelectorAll('input, select, textarea, button, a')]
    .filter(e => !(e.textContent.trim() || e.ariaLabel || e.labels?.length))
    .map(e => e.outerHTML)"""


def make_busy(lab):
    """By address, a text that shows when the page has its data."""
    grid = "--grid", "lr=0.01,0.03,0.1,0.3", "--grid", "seed=1-3", "--stage-out", "*.log"
    sweep = lab.submit("--name", "learning-rate", "--runtime", "4h", *grid, TRIAL)
    quick = lab.live.submit("--name", "quick", "--runtime", "4h", "--memory", "256M", "true")
    lab.live.wait(sweep)
    terms = "--name", "train", "--cores", "2", "--gpus", "1", "--memory", "1G", "--runtime", "3h"
    train = lab.live.submit(*terms, "seq -f 'epoch %g' 30; sleep 600")
    (lab.live.work / "pipeline.toml").write_text(PIPELINE)
    pipeline = lab.submit("--file", "pipeline.toml", "--after-end", sweep, "--runtime", "2h")
    report = lab.submit("--name", "report", "--after", train, "true")
    long_name = "fold_proteome_batch_0042_with_templates_and_relaxation_second_try"
    lab.submit("--name", long_name, "--runtime", "90m", "sleep", "600", user=lab.bob)
    wide = lab.submit("--name", "wide", "--cores", "7", "--runtime", "1h", "true", user=lab.bob)
    start = (datetime.now() + timedelta(hours=4.5)).isoformat(timespec="minutes")
    held = "--duration", "1h", "--cores", "4", "--for", lab.ann.name
    lab.live.out("reservation", "add", "class", "--start", start, *held)
    return {
        "": f"{wide} wide",
        "jobs": "learning-rate",
        f"jobs/{wide}": "It should start by",
        f"jobs/{train}": "epoch 30",
        f"jobs/{train}/output": "epoch 30",
        f"jobs/{train}/use": "of 1 GiB now",
        f"jobs/{train}/connect": f"hpcnode shell --job {train}",
        f"jobs/{sweep}": "The loss diverged.",
        f"jobs/{sweep}/output": "Task 1.12",
        f"jobs/{sweep}/use": "Time of each instance",
        f"jobs/{quick}/use": "A shorter limit lets it start sooner",
        f"jobs/{sweep}/results?by=seed": "seed=3",
        f"jobs/{sweep}/files": "trial-1.log",
        f"jobs/{sweep}/tasks/1": f"{sweep}.1.12",
        f"jobs/{sweep}/tasks/1/12": "Attempt 1",
        f"jobs/{pipeline}/tasks": "report",
        f"jobs/{pipeline}/graph": "5 report: Queued, after 3 index, 4 count",
        f"jobs/{train}/graph": f"{report} report: Queued, after {train} train",
        "jobs/999999": "Try again",
        "submit": "More terms",
        "submit?example=hello": "The same in a terminal",
        "nodes": "A100",
        "nodes/ash": f"{train} train",
        "usage?limits=all": "Day (UTC)",
        "usage?period=1d": "Core hours:",
        "sites": "No other site is linked.",
        "account": "Expires",
        "admin/nodes": "A100",
        "admin/reservations": "Planned",
        "admin/users": lab.bob.name,
        "admin/tokens": "Expires",
        "admin/sites": "No other site is linked.",
        "admin/settings?search=grace": "grace_period",
        "admin/audit": "reservation add",
        "nowhere": "Nothing has this address.",
    }


@pytest.mark.timeout(900)  # Screenshots are slow on a busy machine.
def test_every_page_loads_fits_its_screen_and_names_its_controls(lab, visit):
    screens = {"desk": visit(None), "phone": visit(None, color_scheme="dark", **PHONE)}
    for number, (address, text) in enumerate(make_busy(lab).items()):
        for screen, page in screens.items():
            page.goto(f"/#/{address}")
            expect(page.get_by_role("main")).to_contain_text(text)
            expect(page.locator(".loading")).to_have_count(0)
            if folder := os.environ.get("HPCNODE_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{screen}-{number:02}.png", full_page=True)
            width = page.evaluate("document.documentElement.scrollWidth")
            assert width <= page.viewport_size["width"], (screen, address)
            assert page.evaluate(UNNAMED_CONTROLS) == [], address


def test_a_thousand_nodes_are_squares_that_fit_a_phone(lab, visit):
    """The portal's own answer, with the map that so many nodes would give."""

    def enlarge(route):
        overview = route.fetch().json()
        counts = {"Ready": 980, "Paused": 10, "Unreachable": 10}
        letters = ("F" * 60 + "0" * 20 + "258" * 6 + "PU") * 10
        names = ["ash", *(f"cpu{n:03}" for n in range(899)), *(f"gpu{n:03}" for n in range(100))]
        maps = {"node_map": letters, "gpu_map": "-" * 900 + "F05F" * 25}
        route.fulfill(json=overview | maps | {"node_names": ",".join(names), "node_counts": counts})

    page = visit(lab.ann, "sites", **PHONE)
    page.route("**/api/v1/overview", enlarge)
    page.goto("/#/")
    expect(page.locator(".squares a")).to_have_count(1100)
    expect(page.get_by_text("GPUs of gpu000 to gpu099")).to_be_visible()
    expect(page.get_by_title("gpu002: up to 50% of its GPUs held")).to_have_count(1)
    expect(page.locator(".squares .bad")).to_have_count(10)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    expect(page.get_by_title("ash: full")).to_have_attribute("href", "#/nodes/ash")
    page.unroute_all(behavior="wait")
