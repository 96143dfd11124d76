"""Getting in and out, and one's own keys."""

import pytest
from playwright.sync_api import expect

from tests.portal.browser.steps import answer, fill, press, rows, submit_form
from tests.support.portal import http_client

pytestmark = pytest.mark.slow


def test_a_shared_address_opens_after_a_password_by_keyboard_alone(lab, visit):
    lab.ann.set_password("right horse")
    job = lab.submit("--name", "shared", "--hold", "true")
    page = visit(lab.ann, f"jobs/{job}", signed_in=False)
    expect(page.get_by_label("User name")).to_be_focused()
    page.keyboard.type(f"{lab.ann.name}")
    page.keyboard.press("Tab")
    page.keyboard.type("wrong horse\n")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.get_by_label("User name")).to_have_value(lab.ann.name)
    page.keyboard.press("Control+a")
    page.keyboard.type("right horse\n")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {job}: shared")

    cancel = page.get_by_role("button", name="Cancel…")
    cancel.press("Enter")
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(cancel).to_be_focused()

    page.goto("/#/account")
    press(page, "Sign out")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.request.get("/api/v1/jobs").status == 401


def test_a_link_signs_in_once(lab, visit):
    link = lab.live.out("portal", "link", user=lab.bob).strip()
    first, second = visit(None, signed_in=False), visit(None, signed_in=False)
    first.goto(link)
    expect(first.get_by_role("link", name=f"Account of {lab.bob.name}")).to_be_visible()
    assert first.url == f"{lab.url}/#/"
    second.goto(link)
    expect(second.get_by_text("That link has been used")).to_be_visible()


def test_a_form_outlives_a_reload_and_a_revoked_session(lab, visit):
    lab.ann.set_password("right horse")
    page = visit(lab.ann, "submit")
    fill(page, Command="echo kept", Name="patient")
    page.reload()
    expect(page.get_by_label("Command", exact=True)).to_have_value("echo kept")
    lab.live.out("cluscfg", "revoke", lab.ann.name)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    fill(page, Password="right horse")
    press(page, "Sign in")
    assert lab.view(submit_form(page))["name"] == "patient"


def test_an_api_key_is_shown_once_and_can_be_revoked(lab, visit):
    page = visit(lab.bob, "account")
    answer(page, "Make a key", Good_for="1h")
    key = page.get_by_label("The secret").inner_text()

    def ask():
        with http_client(lab.url, key) as client:
            return client.get("/session")

    assert ask().json()["user"] == lab.bob.name
    press(page.get_by_role("dialog"), "Close")
    answer(page, "Revoke", rows(page, "API keys"))
    expect(page.get_by_text("You have no keys.")).to_be_visible()
    assert ask().status_code == 401
