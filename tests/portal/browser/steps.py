"""What a person does on many pages."""

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True}


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def fill(within, **fields):
    for label, text in fields.items():
        within.get_by_label(label.replace("_", " "), exact=True).fill(text)


def answer(page, button, within=None, **fields):
    """Open the dialog of a button, fill it in, and confirm."""
    press(within or page, f"{button}…")
    dialog = page.get_by_role("dialog")
    fill(dialog, **fields)
    press(dialog, button)


def open_tab(page, name):
    page.get_by_role("main").get_by_role("navigation").get_by_role("link", name=name).click()


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def expect_state(page, state):
    """Of the job or node that the page is about."""
    expect(page.locator("main > header .badge")).to_have_text(state)


def submit_form(page):
    """The id of the job that the form makes."""
    press(page, "Submit")
    page.wait_for_url("**/#/jobs/*")
    return int(page.url.rpartition("/")[2])
