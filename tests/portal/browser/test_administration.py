"""Administration from a phone."""

import pytest
from playwright.sync_api import expect

from tests.portal.browser.steps import PHONE, answer, expect_state, fill, open_tab, press, rows

pytestmark = pytest.mark.slow


def test_nodes_are_paused_and_resumed(lab, visit):
    page = visit(None, **PHONE)
    page.get_by_role("link", name="birch").tap()
    answer(page, "Pause", Reason="new disk")
    expect_state(page, "Paused")
    assert "new disk" in lab.live.json("node", "view", "birch")["message"]
    page.get_by_role("link", name="Admin").tap()
    press(page, "Paused")
    expect(rows(page, "Nodes")).to_have_count(1)
    page.get_by_label("Select birch").check()
    press(page, "Resume")
    expect(page.get_by_text("No node is Paused.")).to_be_visible()
    answer(page, "Add a node")
    expect(page.get_by_label("The secret")).to_contain_text("--join hpc1")


def test_a_refused_reservation_keeps_what_was_typed(lab, visit):
    page = visit(None, "admin/reservations", timezone_id="Asia/Tokyo", **PHONE)
    answer(page, "Reserve", Name="upgrade", Start="2040-02-02T09:00", Duration="soon")
    dialog = page.get_by_role("dialog")
    expect(dialog.get_by_role("alert")).to_contain_text("soon")
    page.reload()
    answer(page, "Reserve", Duration="4h")
    expect(rows(page, "Reservations")).to_contain_text(["upgrade"])
    (made,) = lab.live.json("reservation", "list")
    assert (made["start"], made["all_nodes"]) == ("2040-02-02T00:00:00Z", True)
    answer(page, "Remove")
    expect(page.get_by_text("Nothing is reserved.")).to_be_visible()


def test_a_suspension_and_a_notice_reach_the_user_and_the_audit_trail(lab, visit):
    admin = visit(None, "admin/users", **PHONE)
    answer(admin, "Suspend", User=lab.bob.name, Reason="Call the help desk")
    expect(rows(admin, "Suspended users")).to_have_count(1)
    open_tab(admin, "Settings")
    answer(admin, "Set notice", Text="Down on <i>Friday</i>")
    answer(admin, "Add", Name="DATA", Value="/srv/data")
    answer(admin, "Change", rows(admin, "Variables"), Value="")
    expect(rows(admin, "Variables")).to_have_count(0)

    user = visit(lab.bob, "submit")
    expect(user.get_by_text("Down on <i>Friday</i>").first).to_be_visible()
    fill(user, Command="true")
    expect(user.get_by_role("alert")).to_contain_text("Call the help desk")
    expect(user.get_by_role("link", name="Admin")).to_have_count(0)
    user.goto("/#/admin/audit")
    expect(user.get_by_text("This is for administrators.")).to_be_visible()

    press(admin, "Clear")
    open_tab(admin, "Users")
    press(admin, "Resume")
    expect(admin.get_by_text("Nobody is suspended.")).to_be_visible()
    answer(admin, "Sign out", User=lab.bob.name)
    expect(user.get_by_role("heading", name="Sign in")).to_be_visible()
    open_tab(admin, "Audit")
    acts = ["cluscfg revoke", "user resume", "notice clear", "notice set", "user suspend"]
    expect(rows(admin, "Audit trail")).to_contain_text(acts)


def test_a_site_is_linked_shown_and_unlinked(lab, visit, make_cluster):
    other = make_cluster({"site_name": "poznan"})
    page = visit(None, "admin/sites", **PHONE)
    answer(page, "Link with a site", The_token_that_it_made=other.out("site", "token"))
    expect(rows(page, "Sites")).to_contain_text(["poznan"])
    answer(page, "Unlink")
    expect(page.get_by_text("No other site is linked.")).to_be_visible()
    assert lab.live.json("site", "list") == []
