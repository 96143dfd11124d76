"""A real cluster with its portal, two real users, and Debian's Chromium.

Each test has a cluster of its own, since pages show all that earlier tests would leave behind:
jobs, usage, sessions, keys and the audit trail.
"""

import os
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from hpcnode.portal.process.preloading import LOADED_LATE
from tests.support.portal import WITH_PORTAL, portal_url
from tests.support.users import User

PATIENCE_MS = 30_000
DESKTOP = {"width": 1280, "height": 800}
CONFIG = {
    **WITH_PORTAL,
    "site_name": "lab",
    "params": {"preset": "lab", "cores_per_free_gpu": 0},
    "limit": [{"name": "everyone", "who": ["*"], "cores": 8, "core_hours": 500}],
    "apps": {
        "count": {"starter": "/usr/bin/wc", "inputs": ["{file}"], "description": "Counts words."}
    },
}
CARDS = [{"id": name, "model": "A100", "memory": "80G"} for name in "01"]


class Lab:
    """Nodes ash and birch have 4 cores each, and ash two GPUs."""

    def __init__(self, live, url, users):
        self.live, self.url = live, url
        self.ann, self.bob = users

    def submit(self, *words, user=None):
        return self.live.submit(*words, user=user or self.ann)

    def view(self, job):
        return self.live.json("job", "view", job)


@pytest.fixture(scope="session")
def operator(session_folder, users):
    user = User(session_folder)
    yield user
    user.remove()


@pytest.fixture
def lab(make_cluster, users, operator):
    live = make_cluster(CONFIG | {"operator_group": operator.name})
    live.add_node("ash", 4, config={"gpu": CARDS})
    live.add_node("birch", 4)
    yield Lab(live, portal_url(live), users)
    assert LOADED_LATE not in live.head.text()


# Playwright keeps an event loop running in this thread, which other modules' tests must not find.
@pytest.fixture(scope="module")
def chromium():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium


@pytest.fixture
def browser(chromium):
    """Close no context: that waits for ever if a page is stuck. A stuck browser is killed."""
    with closing(chromium.launch(executable_path=shutil.which("chromium"))) as browser:
        yield browser


@pytest.fixture
def visit(lab, browser):
    """Opens the portal as a user, or as root for None. No page may fault, or ask another host."""
    contexts, faults = [], []

    def note_error(message):
        # A refusal is in the console too, and the page deals with that.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def note_request(request):
        if not request.url.startswith((f"{lab.url}/", "data:", "blob:")):
            faults.append(f"asked for {request.url}")

    def open_page(user, address="", *, signed_in=True, **options):
        context = browser.new_context(base_url=lab.url, **{"viewport": DESKTOP, **options})
        contexts.append(context)
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", note_error)
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("request", note_request)
        if signed_in:
            page.goto(lab.live.out("portal", "link", user=user).strip())
            expect(page.get_by_role("heading", name="Cluster", exact=True)).to_be_visible()
        page.goto(f"/#/{address}")
        return page

    yield open_page
    if folder := os.environ.get("HPCNODE_SCREENSHOTS"):
        test = os.environ["PYTEST_CURRENT_TEST"].split("::")[1].split()[0]
        for number, context in enumerate(contexts):
            context.pages[0].screenshot(path=f"{folder}/{test[:60]}-{number}.png", full_page=True)
    assert faults == []
