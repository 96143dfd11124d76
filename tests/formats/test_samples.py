"""Real files from users of Compute Cluster Server and HPC Server. Their commands are never run."""

import csv
from xml.etree import ElementTree

import pytest

from hpcnode.formats.job_xml import Generation, parse_job_xml, write_job_xml
from hpcnode.formats.jobfile import read_job_file, read_task_file
from hpcnode.formats.templates import read_template_file
from hpcnode.model.specs import TaskSpec
from hpcnode.model.units import Span
from tests.support.needs import SHARED, needs_shared

pytestmark = needs_shared
SAMPLES = SHARED / "ccs" / "xml"


def expected(kind):
    if not SAMPLES.is_dir():
        return [pytest.param(None)]
    with open(SAMPLES / "EXPECTED.tsv") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    assert {row["file"] for row in rows} == {path.name for path in SAMPLES.glob("*.xml")}
    return [pytest.param(row, id=row["file"]) for row in rows if row["kind"] == kind]


@pytest.mark.parametrize("row", expected("job"))
def test_a_job_is_read_as_expected_and_survives_export(row):
    job, warnings = read_job_file(SAMPLES / row["file"])
    # The table has values as written. These attributes override them.
    root = ElementTree.parse(SAMPLES / row["file"]).getroot()
    size = [
        None if root.get(f"AutoCalculate{side}") == "true" else int(row[column] or 0) or None
        for side, column in (("Min", "min_units"), ("Max", "max_units"))
    ]
    priority = {None: row["priority"] or None, "200": "Lowest"}[root.get("ExpandedPriority")]

    assert (job.name or "", len(job.tasks)) == (row["name"], int(row["task_elements"]))
    assert (getattr(job, f"{row['unit_type'].lower()}s") or Span(None, None)) == Span(*size)
    assert (job.priority, job.runtime or "") == (priority, row["runtime_seconds"])
    assert len(warnings) == ("ExpandedPriority" in root.attrib)
    for generation in Generation:
        assert parse_job_xml(write_job_xml(job, generation=generation).encode()) == (job, [])


@pytest.mark.parametrize("row", expected("task"))
def test_a_task_file_may_leave_its_command_to_the_command_line(row):
    assert read_task_file(SAMPLES / row["file"]) == (TaskSpec(style="ccs"), [])
    job, warnings = read_job_file(SAMPLES / row["file"])
    assert len(job.tasks) == int(row["task_elements"]) and "no command" in warnings[0]


@pytest.mark.parametrize("row", expected("template"))
def test_a_template_is_read_as_expected(row):
    template, warnings = read_template_file(SAMPLES / row["file"])
    assert (template.name, warnings) == (row["name"], [])
    assert template.defaults.cores == Span(None, int(row["max_units"]))
    assert template.defaults.priority.rank * 1000 == int(row["priority"])
    assert template.limits["node_groups"].required == ["WorkingNodes"]


def test_variables_terms_licences_and_sweeps_arrive():
    job, _ = read_job_file(SAMPLES / "ccs2003_terms_env.xml")
    assert job.extended == {"JobTerm1": "1000"}
    assert job.tasks[0].env == {"MyEnvVar": "EnvVarVal"}
    assert job.tasks[0].extended == {"TaskTerm1": "Value1"}
    job, _ = read_job_file(SAMPLES / "r2_sweep_star_license_a.xml")
    assert (job.license, str(job.tasks[0].sweep)) == ({"fs_multicore": 0}, "1-5000")
