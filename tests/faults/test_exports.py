"""An administrator may export anyone's job to a terminal."""

import json

import pytest

from hpcnode.cli.framework import output
from hpcnode.formats.job_toml import write_job_toml
from hpcnode.formats.job_xml import write_job_xml
from hpcnode.formats.jobfile import read_job_file
from hpcnode.model.specs import JobSpec, TaskSpec

HOSTILE = "ż\\\x9b2J\x1b]0;title\x07\u202e\x85\x7f"


@pytest.mark.parametrize("write", [write_job_toml, write_job_xml])
def test_an_exported_job_drives_no_terminal_and_reads_back_equal(tmp_path, write):
    for text in (HOSTILE, "\x9b2J\u202e"):
        task = TaskSpec(command=["echo", text], env={"A": text})
        spec = JobSpec(name=text, tasks=[task])
        document = write(spec)
        assert document.replace("\n", "").isprintable()
        (tmp_path / "job").write_text(document)
        assert read_job_file(tmp_path / "job")[0] == spec


@pytest.mark.parametrize("show", [output.print_json, output.print_json_array])
def test_json_drives_no_terminal_and_reads_back_equal(capfd, show):
    show([HOSTILE, "\x7f"])
    document = capfd.readouterr().out
    assert document.replace("\n", "").isprintable()
    assert json.loads(document) == [HOSTILE, "\x7f"]
