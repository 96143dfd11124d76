"""Finding, watching and steering jobs."""

import re

import pytest
from playwright.sync_api import expect

from tests.portal.browser.steps import answer, expect_state, fill, open_tab, press, rows
from tests.support.live import gate

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)><b>"


def test_output_is_live_stays_text_and_is_only_its_owners(lab, visit):
    go = lab.live.work / "go-on"
    command = f"printf '\\033[31m{MARKUP}\\033[0m\\n10%%\\r99%%\\n'; {gate(go)}; echo late >&2"
    job = lab.submit("--name", MARKUP, command)
    page = visit(lab.ann, f"jobs/{job}/output")
    output = page.get_by_label("Text of the output")
    expect(output).to_have_text(f"{MARKUP}\n99%")
    go.touch()
    expect_state(page, "Finished")
    expect(output.locator("pre")).to_have_text([f"{MARKUP}\n99%", "late"])
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {job}: {MARKUP}")
    assert page.locator("main img, main b").count() == 0

    other = visit(lab.bob, f"jobs/{job}/output")
    expect(other.get_by_text(f"Only {lab.ann.name} and administrators")).to_be_visible()
    expect(other.locator("main > header button")).to_have_count(0)


def test_a_job_is_steered_from_its_page(lab, visit):
    lab.live.out("job", "new", "--hold", "--comment", "old", user=lab.ann)
    job = lab.live.json("job", "list")[-1]["id"]
    page = visit(lab.ann, f"jobs/{job}/tasks")
    answer(
        page, "Add a task", Command="trap 'echo poked' USR1; echo up; while :; do sleep 0.1; done"
    )
    expect(rows(page, "Tasks")).to_have_count(1)
    open_tab(page, "Summary")
    press(page, "Submit")
    expect(page.get_by_role("status").filter(has_text="Why it waits")).to_contain_text(
        re.compile("h[eo]ld")
    )

    press(page, "Modify…")
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("More terms").click()
    fill(dialog, Name="steered", Runtime="1h", Comment="")
    press(dialog, "Modify")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {job}: steered")
    assert (lab.view(job)["runtime_seconds"], lab.view(job)["comment"]) == (3600, "")

    press(page, "Release")
    output = page.get_by_label("Text of the output")
    expect(output).to_contain_text("up")
    press(page, "Signal…")
    dialog.get_by_label("To", exact=True).select_option("main")
    press(dialog, "Signal")
    expect(output).to_contain_text("poked")
    answer(page, "Cancel", Reason="enough")
    expect_state(page, "Cancelled")
    assert "enough" in lab.view(job)["message"]
    answer(page, "Requeue")
    expect(output).to_contain_text("attempt 2")
    answer(page, "Finish")
    expect_state(page, "Finished")
    page.goto(f"/#/jobs/{job}/tasks/1")
    expect(rows(page, "Attempts")).to_have_count(2)
    with page.expect_download() as download:
        rows(page, "Attempts").first.get_by_role("link", name="output").click()
    assert "poked" in download.value.path().read_text()

    answer(page, "Resubmit", Name="again")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Job {job + 1}: again")
    page.go_back()
    press(page, "Delete…")
    dialog.get_by_label("Forget the job").check()
    press(dialog, "Delete")
    page.wait_for_url("**/#/jobs")
    assert lab.live.run("job", "view", job).returncode == 1


def test_some_instances_of_a_sweep_are_steered(lab, visit):
    job = lab.submit("--hold", "--sweep", "1-9", "true")
    page = visit(lab.ann, f"jobs/{job}/tasks/1")
    task = page.get_by_role("region", name=f"Task {job}.1")
    answer(page, "Hold", task, Indices="2-5")
    expect(task).to_contain_text("4 instances")
    answer(page, "Release", task, Indices="2")
    expect(task).to_contain_text("3 instances")
    answer(page, "Modify", task, Indices="7", Time_limit="4h")
    expect(page.get_by_text(f"Changed: task {job}.1.")).to_be_visible()
    assert lab.live.json("task", "view", f"{job}.1.7")["runtime_seconds"] == 4 * 3600
    answer(page, "Cancel", task, Indices="8-9")
    expect(rows(page, "Tasks").filter(has_text="Cancelled")).to_have_count(2)


def test_the_list_searches_pages_and_cancels_several(lab, visit):
    with lab.live.connect() as api:
        for number in range(53):
            job = api.create_job(name=f"scan-{number}", hold=True)
            job.add_task("true")
            last = job.submit().id
    page = visit(None, "jobs")
    listed = rows(page, "Jobs")
    page.get_by_role("searchbox").press_sequentially("scan-")
    expect(listed).to_have_count(50)
    page.get_by_role("link", name="Older").click()
    page.reload()
    expect(listed).to_contain_text(["scan-2", "scan-1", "scan-0"])
    expect(listed).to_have_count(3)
    page.get_by_label("Select all").check()
    answer(page, "Cancel")
    press(page, "Cancelled")
    expect(listed.locator(".badge")).to_have_text(["Cancelled"] * 3)
    press(page, "All")
    page.get_by_role("searchbox").fill(str(last))
    expect(listed).to_have_text([re.compile("scan-52")])
    page.get_by_role("searchbox").fill("nothing like it")
    expect(page.get_by_text("No job matches.")).to_be_visible()


def test_results_sort_by_number_and_failures_are_rerun(lab, visit):
    mended = lab.live.work / "mended"
    command = f"[ {{n}} != 9 -o -e {mended} ] || {{ echo broke >&2; exit 3; }}; "
    command += """echo '{"twice": '$((2 * {n}))'}' > $HPCNODE_RESULT"""
    job = lab.submit("--grid", "n=10,9,100,2", command)
    page = visit(lab.ann, f"jobs/{job}")
    expect(page.get_by_role("region", name="What failed")).to_contain_text("broke")
    expect_state(page, "Failed")
    open_tab(page, "Results")
    cells = rows(page, "Results").locator("td:nth-child(3)")
    press(page, "n")
    expect(cells).to_have_text(["2", "9", "10", "100"])
    press(page, "twice")
    press(page, "twice")
    page.reload()
    expect(cells).to_have_text(["100", "10", "2", "9"])
    expect(page.get_by_role("img", name="twice against n").locator("canvas")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    assert "3,Finished,100,200" in download.value.path().read_text()
    mended.touch()
    open_tab(page, "Summary")
    press(page, "Rerun this task's failures")
    expect(page.get_by_text("4 of 4 finished")).to_be_visible()


@pytest.mark.parametrize("rising", [["-1,5", "0,5", "1,200", "2", "10,25"], ["2", "1,200"]])
def test_decimal_commas_sort_by_size_unless_they_may_mark_thousands(lab, visit, rising):
    doses = " ".join(reversed(rising))
    command = f"""set -- {doses}; shift {{index}}; echo '{{"dose": "'$1'"}}' > $HPCNODE_RESULT"""
    page = visit(lab.ann, f"jobs/{lab.submit('--sweep', f'0-{len(rising) - 1}', command)}")
    expect_state(page, "Finished")
    open_tab(page, "Results")
    cells = rows(page, "Results").locator("td:nth-child(3)")
    expect(cells).to_have_text(rising[::-1])
    press(page, "dose")
    expect(cells).to_have_text(rising)


def test_a_page_says_when_the_portal_is_away_and_comes_back_by_itself(lab, visit):
    job = lab.submit("--hold", "true")
    page = visit(lab.ann, f"jobs/{job}")
    expect_state(page, "Queued")
    expect(page.locator(".loading")).to_have_count(0)  # A card with no data yet has its own alert.
    page.context.set_offline(True)
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.get_by_role("alert")).to_contain_text("The portal does not answer.")
    expect_state(page, "Queued")
    lab.live.out("job", "cancel", job)
    page.context.set_offline(False)
    expect_state(page, "Cancelled")
    expect(page.get_by_role("alert")).to_have_count(0)
