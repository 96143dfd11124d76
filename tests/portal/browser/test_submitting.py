"""The form, from a first job to tables, files and templates."""

import subprocess
import tomllib
import zipfile
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.portal.browser.steps import (
    answer,
    expect_state,
    fill,
    open_tab,
    press,
    rows,
    submit_form,
)
from tests.support.live import HPCNODE, Daemon, wait_until

pytestmark = pytest.mark.slow


def choose(page, button, name, content):
    page.get_by_label(button).set_input_files({"name": name, "mimeType": "", "buffer": content})


def test_a_newcomer_runs_a_first_job_in_two_clicks(lab, visit):
    page = visit(lab.bob)
    page.get_by_role("link", name="Try a first job").click()
    expect(page.get_by_text("It should start at once.")).to_be_visible()
    job = submit_form(page)
    expect_state(page, "Finished")
    expect(page.get_by_label("Text of the output")).to_contain_text("Hello from")
    assert lab.view(job)["owner"] == lab.bob.name


@pytest.mark.parametrize("is_sweep", [False, True])
def test_the_shown_command_makes_the_same_job(lab, visit, is_sweep):
    page = visit(lab.ann, "submit")
    fill(page, Command="printf '%s\\n' \"$HOME\" `id -u` ü!\necho; true", Cores="2", Memory="64M")
    fill(page, Name="-it's $(a) \\ name", Time_limit="90m")
    page.get_by_text("More terms").click()
    page.get_by_label("Hold", exact=True).select_option("Yes")
    page.get_by_label("Rerunnable", exact=True).select_option("No")
    page.get_by_label("Append", exact=True).select_option("No")
    fill(page, Env="A=1,2 3\nB='", Excluded_nodes="birch", Hold_until="2040-01-31T18:00")
    if is_sweep:
        press(page, "For each combination")
        fill(page, Parameters="lr=0.1,0.01\nseed=1-3")
    expect(page.get_by_label("The same command")).to_contain_text("seed=" if is_sweep else "2040")
    command = page.get_by_label("The same command").inner_text()
    by_form = submit_form(page)
    options = {"env": lab.live.env | lab.ann.env, "cwd": lab.ann.home, **lab.ann.popen}
    by_shell = int(subprocess.check_output(["sh", "-c", command], **options))
    ours, theirs = (tomllib.loads(lab.live.out("job", "export", j)) for j in (by_form, by_shell))
    assert ours == theirs
    assert (ours["name"], ours["task"][0]["env"]) == (
        "-it's $(a) \\ name",
        {"A": "1,2 3", "B": "'"},
    )


def test_a_table_and_an_upload_go_in_and_files_come_out(lab, visit):
    page = visit(lab.ann, "submit")
    press(page, "For each row of a table")
    choose(page, "Choose a table", "rows.csv", "\ufeffword,n\r\nåke,1\r\nbo,2\r\n".encode())
    expect(page.get_by_text("rows.csv: 2 rows")).to_be_visible()
    choose(page, "Add input files", "say it.sh", b'#!/bin/sh\necho "<b>$1</b>" > "$2.html"\n')
    expect(page.get_by_role("button", name="Remove say it.sh")).to_be_visible()
    fill(page, Command="'./say it.sh' {word} {n}", Files_to_bring_back="{n}.html")
    page.reload()
    submit_form(page)
    expect_state(page, "Finished")
    open_tab(page, "Files")
    expect(rows(page, "Files")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("link", name="1.html").click()
    assert download.value.suggested_filename == "1.html"
    assert download.value.path().read_text() == "<b>åke</b>\n"


def test_an_application_a_script_and_a_job_file_each_run(lab, visit):
    page = visit(lab.ann, "submit")
    output = page.get_by_label("Text of the output")
    press(page, "An application")
    page.get_by_label("Application", exact=True).select_option("count")
    fill(page, Arguments="-w 'my words.txt'")
    choose(page, "Add input files", "my words.txt", b"one two three\n")
    expect(page.get_by_text("It should start at once.")).to_be_visible()
    submit_form(page)
    expect(output).to_have_text("3 my words.txt")

    page.goto("/#/submit")
    press(page, "A script")
    choose(page, "Read it from a file", "run.sh", b'#!/bin/sh\r\necho "got $1"\r\n')
    fill(page, Arguments='"a b" c')
    expect(page.get_by_label("The same command")).to_contain_text("--script run.sh")
    submit_form(page)
    expect(output).to_have_text("got a b")

    page.goto("/#/submit")
    press(page, "A job file")
    choose(page, "Choose a job file", "job.toml", b'[[task]]\ncommand = "echo filed"\n')
    expect(page.get_by_text("job.toml: 1 task")).to_be_visible()
    submit_form(page)
    expect(output).to_have_text("filed")


def test_a_template_shows_its_terms_and_a_refusal_loses_nothing(lab, visit):
    file = lab.live.work / "Short.toml"
    file.write_text(
        'defaults = { runtime = "30m" }\n'
        'limits = { runtime = { max = "4h" }, project = { mandatory = true } }\n'
    )
    lab.live.out("jobtemplate", "add", file)
    page = visit(lab.ann, "submit")
    page.get_by_label("Template", exact=True).select_option("Short")
    expect(page.get_by_label("Time limit", exact=True)).to_have_attribute("placeholder", "30m")
    fill(page, Command="true", Project="chem", Time_limit="5h")
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("4h")
    fill(page, Time_limit="3h")
    job = lab.view(submit_form(page))
    assert (job["template"], job["project"], job["runtime_seconds"]) == ("Short", "chem", 3 * 3600)


def test_a_full_cluster_tells_when_the_job_should_start(lab, visit):
    blocker = lab.submit("--nodes", "2", "--runtime", "2h", "sleep", "600", user=lab.bob)
    lab.live.wait_for_state(blocker, "Running")
    page = visit(lab.ann, "submit")
    fill(page, Command="true")
    expect(page.get_by_text("It should start by")).to_contain_text("(in 2h)")


def test_a_folder_goes_up_behind_another_page_and_all_files_come_down(lab, visit, tmp_path):
    (tmp_path / "data/deep").mkdir(parents=True)
    (tmp_path / "data/one").write_text("1\n")
    (tmp_path / "data/deep/two").write_text("2\n")
    page = visit(lab.ann, "submit")
    delayed = []
    page.route("**/uploads", lambda route: delayed.append(route), times=1)
    with page.expect_request("**/uploads"):
        page.get_by_label("Add a folder").set_input_files(tmp_path / "data")
    page.get_by_role("link", name="Sites").click()
    expect(page.get_by_text("No other site is linked.")).to_be_visible()
    page.go_back()
    press(page, "For each index")
    command = "cat data/one data/deep/two > same; echo {index} > differs"
    fill(page, Command=command, Indices="1-2", Files_to_bring_back="same\ndiffers")
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("Wait until the files have been sent.")
    delayed[0].continue_()
    expect(page.get_by_label("The same command")).to_contain_text("--stage-in data ")
    job = submit_form(page)
    expect_state(page, "Finished")
    open_tab(page, "Files")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download all").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            f"job-{job}/same": b"1\n2\n",
            f"job-{job}/differs": b"1\n",
            f"job-{job}/differs.{job}.1.2": b"2\n",
        }


def test_a_secret_is_never_written_down_and_is_asked_for_again(lab, visit):
    page = visit(lab.ann, "submit")
    page.get_by_text("More terms").click()
    fill(page, Command="echo got $KEY; false", Secret="KEY")
    press(page, "Submit")
    expect(page.get_by_role("alert")).to_contain_text("Type the value of the secret KEY.")
    fill(page, Value_of_KEY="sesame")
    assert "sesame" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    expect(page.get_by_label("The same command")).to_contain_text("--secret KEY")
    submit_form(page)
    output = page.get_by_label("Text of the output")
    expect_state(page, "Failed")
    expect(output).to_contain_text("got sesame")
    answer(page, "Requeue", Value_of_KEY="second")
    expect(output).to_contain_text("got second")
    answer(page, "Resubmit", Value_of_KEY="third")
    expect(output).to_contain_text("got third")


def test_a_form_outlives_the_head(browser, make_cluster):
    cluster = make_cluster()
    argv = [HPCNODE, "portal", "--listen", "127.0.0.1:0"]
    portal = Daemon(argv, cluster.folder / "portal.log", cluster.env)
    page = browser.new_page()
    with closing(portal.start()):
        wait_until(lambda: "The portal is at" in portal.text(), "the portal")
        page.goto(cluster.out("portal", "link").strip())
        page.get_by_role("link", name="Submit a job").click()
        fill(page, Command="true", Name="patient")
        cluster.head.kill()
        press(page, "Submit")
        expect(page.get_by_role("region", name="When it starts")).to_contain_text("head")
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("This page keeps trying.")
        cluster.start_head()
        submit_form(page)
    assert [job["name"] for job in cluster.json("job", "list")] == ["patient"]
