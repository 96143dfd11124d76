import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from hpcnode.formats.job_xml import write_job_xml
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec
from hpcnode.protocol import requests
from tests.support.live import wait_until
from tests.support.needs import REPOSITORY

FILTERS = REPOSITORY / "conf" / "filters"
REPORT = """lmstat - Flexible License Manager status
Users of abaqus:  (Total of 5 licenses issued;  Total of {} licenses in use)
Users of cae:  (Total of 1 license issued;  Total of 0 licenses in use)
"""


def install(bench, name, settings, kind="submission", **params):
    program = bench.path(name)
    shutil.copy(FILTERS / name, program)
    program.with_suffix(".toml").write_text(settings)
    bench.api.set_params(**{f"{kind}_filter": str(program)}, **params)


@pytest.mark.parametrize(
    ("name", "code", "broken"),
    [("project", 1, 2), ("limits", 1, 2), ("allowance", 0, 2), ("licence", 0, 3)],
)
def test_each_runs_as_shipped_and_lets_nothing_through_when_broken(bench, name, code, broken):
    file = bench.path("job")
    file.write_text(write_job_xml(JobSpec(runtime=60.0), job_id=0, owner="ada"))

    def run(program):
        argv = [program, file, "1", "1", "false", "1"]
        env = bench.live.env | {"PYTHONHOME": "/a/module/of/the/head"}
        return subprocess.run(argv, env=env, capture_output=True, text=True)

    assert run(FILTERS / name).returncode == code
    without_settings = run(shutil.copy(FILTERS / name, bench.path(name)))
    assert without_settings.returncode == broken
    assert "The filter is broken" in without_settings.stdout


def test_project_admits_members_and_fills_in_an_only_project(bench, users):
    live, (ada, bob) = bench.live, users
    install(bench, "project", f'[projects]\nmaps = ["@{ada.name}", "root"]\nstars = ["root"]')
    assert live.json("job", "submit", "--hold", "true", user=ada)["project"] == "maps"
    refused = live.run("job", "submit", "--project", "maps", "true", user=bob)
    assert f"{bob.name} is not in project maps" in refused.stderr
    with pytest.raises(Refused, match="one of: maps, stars"):
        bench.submit()
    assert bench.submit(project="stars", hold=True).view().project == "stars"


def test_limits_demands_a_run_time_and_bounds_the_size(bench):
    install(bench, "limits", "max_hours = 2\nmax_cores = 4")
    for terms, message in (
        ({}, "needs a run time"),
        ({"runtime": "3h"}, "limit is 2h"),
        ({"runtime": "1h", "cores": "2-5"}, "asks for 5 cores"),
        ({"runtime": "1h", "task": {"cores": 6}}, "asks for 6 cores"),
        ({"runtime": "1h", "nodes": 1}, "in nodes is not allowed"),
    ):
        with pytest.raises(Refused, match=message):
            bench.submit(**terms)
    sweep = bench.submit(runtime="1h", task={"sweep": "1-20"})
    assert bench.call(requests.ExportJob(sweep.id)).cores.high == 4
    assert (sweep.wait().state, sweep.view().cores) == ("Finished", 4)


def test_allowance_counts_what_unended_jobs_may_still_run(bench):
    install(bench, "allowance", "hours = 10\ndays = 30", submission_filter_timeout="2m")
    with pytest.raises(Refused, match="needs a run time"):
        bench.submit()
    with ThreadPoolExecutor() as pool:
        tries = [pool.submit(bench.submit, runtime="6h", hold=True) for _ in range(2)]
    (refusal,) = (each.exception() for each in tries if each.exception())
    (job,) = (each.result() for each in tries if not each.exception())
    assert "asks for 6h" in str(refusal)
    job.modify(runtime="9h")
    job.cancel()
    assert bench.submit(runtime="9h", hold=True).view().state == "Queued"


@pytest.mark.slow
@pytest.mark.parametrize("table", ['[defaults]\nruntime = "6h"', '[limits]\nruntime.max = "6h"'])
def test_allowance_counts_a_run_time_from_the_template(bench, table):
    bench.template(f'name = "Six"\n{table}')
    install(bench, "allowance", "hours = 10\ndays = 30", submission_filter_timeout="2m")
    bench.submit(template="Six", hold=True)
    with pytest.raises(Refused, match="asks for 6h"):
        bench.submit(template="Six", hold=True)


def test_allowance_counts_the_time_that_ended_jobs_ran(bench, users):
    ada = users[1]
    bench.live.out("job", "submit", "--wait", "--shared", "sleep", "0.5", user=ada)
    install(bench, "allowance", f"hours = 9\ndays = 1\n[users]\n{ada.name} = 1.0001")
    assert "1.00h left" in bench.live.run("job", "submit", "--runtime=1h", "true", user=ada).stderr


def test_allowance_is_not_won_back_by_requeueing(bench, ada):
    again = bench.path("again")
    line = f"test -e {again} || {{ sleep 2; exit 1; }}"
    job = bench.live.submit("--shared", "--", line, user=ada)
    assert bench.api.job(job).wait().state == "Failed"
    again.touch()
    bench.api.job(job).requeue()
    assert bench.api.job(job).wait().state == "Finished"
    install(bench, "allowance", f"hours = {3601.5 / 3600}\ndays = 1")
    assert "left of" in bench.live.run("job", "submit", "--runtime=1h", "true", user=ada).stderr


def test_licence_waits_for_the_server_and_promises_no_licence_twice(bench):
    report = bench.path("report")
    report.write_text(REPORT.format(4))
    settings = f"""command = ["cat", "{report}"]
        features = ["abaqus"]
        checkout_seconds = 600
        ledger = "{bench.path("ledger")}"
    """
    install(bench, "licence", settings, "activation", default_hold_duration="0.5s")
    job = bench.submit(license="abaqus:*", cores=3, task={"cores": 3})
    wait_until(lambda: "needs 3 abaqus licences, and 1 are free" in job.view().message)
    report.write_text(REPORT.format(1))
    assert job.wait().state == "Finished"
    later = bench.submit(license="abaqus:2")
    wait_until(lambda: "needs 2 abaqus licences, and 1 are free" in later.view().message)
    assert "the server has 5" in bench.submit(license="abaqus:6").wait().message
