"""Administration from a phone."""

import pytest
from playwright.sync_api import expect

from tests.grid.sites import site_maker
from tests.portal.browser.steps import (
    PHONE,
    answer,
    expect_state,
    fill,
    open_tab,
    press,
    rows,
    submit_form,
)
from tests.support.live import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def make_site(make_cluster, folder):
    yield from site_maker(make_cluster, folder)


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


def test_a_new_node_is_approved_rebooted_and_removed(lab, visit):
    rebooted = lab.live.work / "rebooted"
    config = {"reboot_command": ["touch", str(rebooted)]}
    page = visit(None, "admin/nodes", **PHONE)
    answer(page, "Add a node")
    token = page.get_by_label("The secret").inner_text().split()[-1]
    press(page, "Close")
    node = lab.live.add_node("cedar", config=config, token=token)
    lab.live.wait_for_node("cedar", "Pending")
    page.get_by_role("link", name="cedar").first.tap()
    press(page, "Approve")
    expect_state(page, "Ready")
    answer(page, "Reboot")
    wait_until(rebooted.exists, "the order to reboot")
    expect_state(page, "Paused")
    answer(page, "Remove")
    page.wait_for_url("**/#/nodes")
    expect(rows(page, "Nodes")).to_have_count(2)
    node.stop()

    page.get_by_label("Select all").check()
    answer(page, "Reboot")
    expect(page.get_by_role("dialog")).to_contain_text(
        "2 of 2 were refused. Node ash has no reboot"
    )


def test_an_operator_is_offered_just_what_they_may_do(lab, visit, operator):
    job = lab.submit("--hold", "--sweep", "1-4", "echo private")
    page = visit(operator, f"jobs/{job}", **PHONE)
    verbs = page.locator("main > header button")
    expect(verbs).to_have_text(["Modify…", "Release", "Cancel…"])
    expect(page.get_by_role("main")).not_to_contain_text("private")
    press(page, "Modify…")
    page.get_by_label("Priority", exact=True).select_option("Highest")
    press(page, "Modify")
    expect(page.get_by_role("region", name="Details")).to_contain_text("Highest")
    page.goto(f"/#/jobs/{job}/tasks/1")
    task = page.get_by_role("region", name=f"Task {job}.1")
    answer(page, "Cancel", task, Indices="2")
    expect(rows(page, "Tasks").filter(has_text="Cancelled")).to_have_count(1)
    press(page, "Release")
    assert lab.live.wait(job)["counts"]["Finished"] == 3

    page.get_by_role("link", name="Admin").tap()
    tabs = page.get_by_role("navigation", name="Parts of administration").get_by_role("link")
    expect(tabs).to_have_text(["Nodes", "Reservations", "Users"])
    open_tab(page, "Users")
    expect(page.get_by_text("Nobody is suspended.")).to_be_visible()
    expect(page.get_by_role("main").get_by_role("button")).to_have_count(0)
    page.goto("/#/nodes/birch")
    expect(verbs).to_have_text(["Pause…"])
    answer(page, "Pause")
    press(page, "Resume")
    expect_state(page, "Ready")


def test_a_site_is_linked_runs_a_job_and_is_unlinked(lab, visit, make_site):
    other = make_site("poznan", {"oak": 2})
    admin = visit(None, "admin/sites", **PHONE)
    answer(admin, "Link with a site", The_token_that_it_made=other.out("site", "token"))
    expect(rows(admin, "Sites")).to_contain_text(["poznan"])

    page = visit(lab.ann, "submit")
    page.get_by_text("More terms").click()
    fill(page, Command="echo from afar; sleep 600", Site="poznan")
    job = submit_form(page)
    expect_state(page, "Running")
    expect(page.get_by_label("Text of the output")).to_have_text("from afar")
    open_tab(page, "Use")
    expect(page.get_by_text("It runs at site poznan.")).to_be_visible()
    open_tab(page, "Connect")
    expect(page.get_by_text("cannot be entered")).to_be_visible()
    page.goto("/#/sites")
    expect(rows(page, "Jobs away and guests")).to_contain_text(["sent to poznan"])
    answer(admin, "Unlink")
    expect(admin.get_by_role("dialog").get_by_role("alert")).to_be_visible()
    rows(page, "Jobs away and guests").get_by_role("link").click()
    answer(page, "Cancel")
    assert lab.live.wait(job)["state"] == "Cancelled"
    press(admin.get_by_role("dialog"), "Unlink")
    expect(admin.get_by_text("No other site is linked.")).to_be_visible()
    assert lab.live.json("site", "list") == []
