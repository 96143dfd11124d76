import csv
import io

import pytest

from tests.grid.sites import start, until, usage
from tests.support.live import wait_until

FORMULA = '=HYPERLINK("x");@SUM(A1)'


@pytest.fixture(scope="module")
def site(make_module_site):
    site = make_module_site("lab", {"ash": 2}, accounts=0)
    until(site, start(site, "sleep 0.3", project="slow"), "Finished")
    until(site, start(site, "false", project=FORMULA), "Failed")
    return site


def test_every_attempt_is_charged_to_a_user_a_project_a_node_and_a_site(site):
    projects = usage(site, "--by", "project")
    assert list(projects) == ["slow", FORMULA]
    assert projects["slow"]["cpu_seconds"] < 0.3 <= projects["slow"]["core_seconds"]
    whole = sum(row["core_seconds"] for row in projects.values())
    for by, key in (("user", "@lab"), ("node", "ash"), ("site", "lab")):
        [row] = usage(site, "--by", by).values()
        assert row["key"].endswith(key) and (row["jobs"], row["attempts"]) == (2, 2)
        assert row["core_seconds"] == pytest.approx(whole)
    assert "█" * 20 in site.out("usage", "--by", "project")


def test_a_report_can_be_bounded_in_time(site):
    assert usage(site, "--since", "2h") == usage(site, "--since", "2001-01") == usage(site)
    assert usage(site, "--since", "2999-01-01") == usage(site, "--until", "2001-01-01") == {}
    done = site.run("usage", "--since", "last week")
    assert done.returncode == 2 and "not a date" in done.stderr


def test_no_cell_of_the_csv_is_a_formula_whichever_separator_is_assumed(site):
    text = site.out("usage", "--by", "project", "--csv")
    rows = list(csv.DictReader(io.StringIO(text)))
    assert [row["key"] for row in rows] == ["slow", "'=HYPERLINK(\"x\");'@SUM(A1)"]
    assert float(rows[0]["core_seconds"]) >= 0.3


@pytest.mark.slow
def test_usage_outlives_the_purge_of_its_jobs(site):
    before = usage(site)
    site.out("cluscfg", "setparams", "keep_ended_jobs=1s")
    wait_until(lambda: not site.json("job", "list", "--all"), "the purge")
    assert usage(site) == before != {}
