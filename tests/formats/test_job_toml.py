import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpcnode.formats.job_toml import parse_job_toml, write_job_toml
from hpcnode.formats.jobfile import read_job_file, read_task_file
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import terms_of
from hpcnode.model.units import Span
from tests.formats.strategies import damaged, jobs
from tests.support.needs import REPOSITORY

EXAMPLE = REPOSITORY / "conf" / "job.toml"


def test_the_example_is_read_with_no_default_filled_in():
    job, warnings = read_job_file(EXAMPLE)
    assert (job.name, job.runtime, job.priority, job.cores) == ("squares", 600, None, None)
    assert [len(job.tasks[0].sweep), job.tasks[1].depend, warnings] == [5, ["square"], []]


@given(jobs())
def test_every_job_reads_back_equal(job):
    assert parse_job_toml(write_job_toml(job)) == job


def test_keys_may_be_options_in_any_case():
    job = parse_job_toml(
        'Shared = true\nRun-Until-Canceled = true\n[[Task]]\nCOMMAND = "a"\ntask_cores = 2\n'
        "no_rerunnable = true"
    )
    task = TaskSpec(command="a", cores=Span(2, 2), rerunnable=False)
    assert job == JobSpec(exclusive=False, run_until_canceled=True, tasks=[task])


def test_each_line_is_sought_here_and_then_beside_the_job_file(tmp_path, monkeypatch):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs/j.toml").write_text('[[task]]\ncommand = "a"\neach_line = "list"')
    (tmp_path / "jobs/list").write_text("beside")
    monkeypatch.chdir(tmp_path)
    assert read_job_file("jobs/j.toml")[0].tasks[0].items == ["beside"]
    (tmp_path / "list").write_text("here")
    assert read_job_file("jobs/j.toml")[0].tasks[0].items == ["here"]


def test_a_file_with_a_command_at_its_top_is_one_task(tmp_path):
    (tmp_path / "t").write_text('name = "t"\ncommand = ["a"]')
    task = TaskSpec(name="t", command=["a"])
    assert read_task_file(tmp_path / "t") == (task, [])
    assert read_job_file(tmp_path / "t") == (JobSpec(tasks=[task]), [])
    with pytest.raises(BadInput, match="holds a job, not one task"):
        read_task_file(EXAMPLE)


FIRST = '[[task]]\ncommand = """\nsweep = "x"\n[[task]]\n"""\nenv.A = "]" # [\n'


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            FIRST + '[[task]]\ncommand = [\n"a",\n]\nsweep = "5-1"',
            "line 11: sweep: The range '5-1'",
        ),
        (
            FIRST + '[[task]]\ncomand = "a"',
            "line 8: 'comand' is not a known key here. Did you mean",
        ),
        (FIRST + '[[task]]\nname = "b"', "line 7: Task 'b' has no command"),
        (FIRST + '[[task]]\ncommand = "a"\n[task.env]\nA = []', "line 9: env:"),
        ('stdout = "o"\n[[task]]\ncommand = "a"', "line 1: 'stdout' is a task's term"),
        ('[[task]]\ncommand = "a"\npriority = "Lowest"', "line 3: 'priority' is a job's term"),
        ('[[task]]\ncommand = "a"\ndepend = "b"', "depends on 'b', but no task has that name"),
        ("[[task]]\n[[Task]]", "line 2: 'task' and 'Task' mean the same"),
        ("shared = true\nexclusive = true", "exclusive is given twice"),
        ("name = “a”", "typographic quotes"),
        ("task = [1]", "A task must be a table"),
        ("#!/bin/sh\nls", "is a script"),
        (" \n", "is empty"),
        ("\n[[task]]" * 100_001, "the limit is 100,000"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a." * 50_000 + "a = 1", "nested too deeply"),
        ("a = " + "9" * 5000, "line 1"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_fault_is_named_with_its_line(tmp_path, text, complaint):
    (tmp_path / "j.toml").write_text(text)
    with pytest.raises(BadInput, match=rf"j\.toml.*{re.escape(complaint)}"):
        read_job_file(tmp_path / "j.toml")


@given(damaged(EXAMPLE.read_text(), ["", "\n", '"', "'''", "[", "]]", "{", "=", ".", "\\", "#"]))
def test_a_damaged_file_gives_a_job_or_a_clear_error(text):
    with contextlib.suppress(BadInput):
        assert isinstance(parse_job_toml(text), JobSpec | TaskSpec)


@pytest.mark.parametrize("holder", [JobSpec, TaskSpec])
@given(value=st.sampled_from(["[]", "[[1]]", "{}", "{a={}}", "nan", "-inf", "-1", "1e99", "true",
    "07:32:00", "0001-01-01T00:00:00+23:59", '"\\u0000"', '""', "[{}]", "9" * 30]))  # fmt: skip
def test_any_kind_of_value_under_any_key_gives_a_job_or_a_clear_error(holder, value):
    start = "" if holder is JobSpec else '[[task]]\nscript = "a"\n'
    for key in [*terms_of(holder), "each_line", "version", "task"]:
        with contextlib.suppress(BadInput):
            assert isinstance(parse_job_toml(f"{start}{key} = {value}"), JobSpec)
