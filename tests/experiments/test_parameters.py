"""Grids and tables: what each instance is given, and what is refused."""

import csv
import json
from pathlib import Path

import pytest

from hpcnode.formats.job_toml import parse_job_toml, write_job_toml
from hpcnode.formats.job_xml import write_job_xml
from hpcnode.formats.jobfile import read_job_file
from hpcnode.formats.table import read_table, with_table
from hpcnode.model.checks.slips import warnings_for
from hpcnode.model.checks.validation import check_task
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import read_terms
from hpcnode.protocol.framing import encode

HOSTILE = [
    *("007", "0.10", "a b", "", "$(touch ran)", "`touch ran`", "x;touch ran", "it's", '"q"'),
    *("*", "{index}", "{v}", "%(#)d", "-n", "two\nlines", "\\", "é"),
]
CLEAN = {"sample": ["007", "b c"], "dose": ["0.10", "2,5"]}


def task(**terms):
    spec = read_terms(TaskSpec, {"command": "x", **terms})
    check_task(spec)
    return spec


def points(spec):
    return [tuple(spec.parameters_at(n).values()) for n in range(len(spec.instances))]


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("007, 0.10,1e-3,-1", ["007", "0.10", "1e-3", "-1"]),
        ("1-3,7,10-20:5", ["1", "2", "3", "7", "10", "15", "20"]),
        ("008-010", ["008", "009", "010"]),
        ("2024-09,2024-10", ["2024-09", "2024-10"]),
        (["1-3", "a,b", True, 2], ["1-3", "a,b", "true", "2"]),
        (range(0, 6, 2), ["0", "2", "4"]),
        (5, ["5"]),
    ],
)
def test_an_axis_keeps_its_values_as_typed(axis, values):
    assert points(task(grid={"a": axis})) == [(value,) for value in values]


def test_the_last_axis_changes_fastest_and_the_row_most_slowly():
    spec = task(rows=[{"s": "p"}, {"s": "q"}], grid=["a=x,y", "b=1-2"])
    assert ["".join(point) for point in points(spec)] == [
        s + a + b for s in "pq" for a in "xy" for b in "12"
    ]


def test_a_grid_of_millions_is_as_small_as_one_task():
    spec = task(grid={"a": "1-1000", "b": range(5000)})
    assert len(encode(spec)) < 100
    assert spec.parameters_at(len(spec.instances) - 1) == {"a": "1000", "b": "4999"}


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ({"grid": "lr"}, "NAME=VALUE"),
        ({"grid": "lr="}, "empty value"),
        ({"grid": {"lr": []}}, "no values"),
        ({"grid": {"lr": [[1]]}}, "not text"),
        ({"grid": "seed=3-1"}, "does not rise"),
        ({"grid": "index=1-3"}, "meaning of its own"),
        ({"grid": [f"{name}=1-{10**17}" for name in "abc"]}, "the limit is"),
        ({"grid": "a=1", "sweep": "1-2"}, "both sweep and grid"),
        ({"grid": "a=1", "rows": {"a": [1]}}, "as an axis and as a column"),
        ({"rows": {"a": [1], "b": [1, 2]}}, "differ in length"),
        ({"rows": {"a": ["x" * 200_000]}}, "Linux's limit"),
        ({"rows": {"a": ["x" * 100_000]}, "command": ["x", "{a}{a}"]}, "Linux's limit"),
    ],
)
def test_what_cannot_run_is_refused_with_its_cause(terms, said):
    with pytest.raises(BadInput, match=said):
        task(**terms)


def test_a_mistyped_name_is_warned_of_and_a_right_one_is_not():
    assert warnings_for(task(grid="seed=1-2", command=["x", "{seed}"], stdout="{seed}.log")) == []
    [warning] = warnings_for(task(grid="seed=1-2", command=["x", "{Seed}"]))
    assert "Did you mean {seed}?" in warning


def test_rows_of_units_and_totals_are_warned_of():
    total, empty = warnings_for(task(rows={"s": ["", "a ", "Total"]}, command=["x", "{s}"]))[:2]
    assert "'Total'" in total and "Row 1 has no value for 's'" in empty


def test_a_job_file_keeps_the_spelling_of_numbers_and_reads_back_equal(tmp_path):
    (tmp_path / "s.csv").write_text("sample\n007\n")
    text = '[[task]]\ncommand="x"\neach_row="s.csv"\ngrid={ lr=[0.10, 1e-3], seed="1-2" }'
    job = parse_job_toml(text, folder=str(tmp_path))
    assert points(job.tasks[0])[1:3] == [("007", "0.10", "2"), ("007", "1e-3", "1")]
    assert parse_job_toml(write_job_toml(job)) == job
    (tmp_path / "job.xml").write_text(write_job_xml(job))
    assert read_job_file(tmp_path / "job.xml")[0] == job == JobSpec(tasks=job.tasks)


@pytest.mark.parametrize("placeholders", [(), ("dose",)])
@pytest.mark.parametrize(
    "data",
    [
        b'sample,dose\n007,0.10\nb c,"2,5"',
        b"\xef\xbb\xbfsample;dose\r\n007;0.10\r\n;\r\n\r\nb c;2,5\r\n",
        "sample\tdose\r\n007\t0.10\r\nb c\t2,5\r\n".encode("utf-16"),
        b"Plate 4, May;;\n\nsample;dose;\n007;0.10;\nb c;2,5;\n",
        b'Plate 4\nsample,dose\n007,0.10\nb c,"2,5"\n',
        b"sep=|\nsample|dose\n007|0.10\nb c|2,5\n",
        b'"sample", "dose"\n"007", "0.10"\nb c, "2,5"\n',
        b";sample ; dose\n;007    ; 0.10\n;b c    ; 2,5\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, data, placeholders):
    (tmp_path / "t").write_bytes(data)
    assert read_table(tmp_path / "t", placeholders) == CLEAN


def test_the_placeholders_find_the_header_of_a_single_column(tmp_path):
    (tmp_path / "t").write_text("My list\nV\na;b\nc;d\n")
    assert read_table(tmp_path / "t", ["v"]) == {"v": ["a;b", "c;d"]}


@pytest.mark.parametrize(
    ("text", "terms", "columns"),
    [
        ("dose\n0,5\n1,5\n", {}, {"dose": ["0,5", "1,5"]}),
        ("dose\n2\n0,5\n1,5\n", {}, {"dose": ["2", "0,5", "1,5"]}),
        ("w, kg;h, m\n0,5;1,5\n", {}, {"w, kg": ["0,5"], "h, m": ["1,5"]}),
        ('a,"b;c"\n1,"2;3"\n', {}, {"a": ["1"], "b;c": ["2;3"]}),
        ("v\na,b\nc,d\n", {"command": "x $HPCNODE_PARAM_v"}, {"v": ["a,b", "c,d"]}),
        ("v\na,b\nc,d\n", {"script": "x ${HPCNODE_PARAM_v}"}, {"v": ["a,b", "c,d"]}),
        ("v\nhome\nwork\n", {"command": "${HOME}/x"}, {"v": ["home", "work"]}),
    ],
)
def test_no_row_is_taken_for_the_header_and_no_value_is_split(tmp_path, text, terms, columns):
    (tmp_path / "t").write_text(text)
    assert with_table(TaskSpec(**terms), tmp_path / "t").rows == columns


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("\n \n", "is empty"),
        ("a,b\n", "no rows below"),
        ("a,a\n1,2\n", "line 1: Two columns"),
        ("a,b\n1,2\n3,4,5\n", "line 3: the row's cells number 3"),
        ("a,b\n1,2\n3,4\nTotal\n", "line 4: the row's cells number 1"),
        ("Plate 4\n\na, b\n1, 2\n3, 4, 5\n", "line 5: the row's cells number 3"),
        ("a,,b\n1,2,3\n", "column 2, which has no name"),
        ('a,b\n1,"2\n3,4\n', "line 2: the row cannot be read"),
        ("a,b\n1,2\na,b\n", "line 3: the header comes again"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_its_line(tmp_path, text, said):
    (tmp_path / "t").write_text(text)
    with pytest.raises(BadInput, match=said):
        read_table(tmp_path / "t", ["a"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        ["printf", "%s|%s|%s", "{my v}", "{my v}", "{n}"],
        ["printf '%s|%s|%s' {my v} \"{my v}\" '{n}'"],
        ["sh", "-c", 'printf "%s|%s|%s" {my v} "$HPCNODE_PARAM_my_v" {n}'],
    ],
)
def test_values_reach_the_program_whole_and_no_shell_runs_them(cli, command):
    with open("t.csv", "w", newline="") as file:
        csv.writer(file).writerows([("id", "my v"), *enumerate(HOSTILE)])
    terms = "--each-row", "t.csv", "--grid", "n=01", "--stdout", "out.{id}"
    said = cli("job", "submit", "--shared", "--wait", *terms, *command)
    assert said.stderr.count("warning") == said.stderr.count("Row 4 has no value") == 1
    for number, value in enumerate(HOSTILE):
        assert Path(f"out.{number}").read_text() == f"{value}|{value}|01"
    assert not Path("ran").exists()


@pytest.mark.slow
def test_python_stages_each_rows_own_files(cluster, cli):
    Path("t.tsv").write_text("name\tnote\na*\t1\nab\t2\n")
    Path("a*.in").write_text("star")
    Path("ab.in").write_text("plain")
    job = cluster.connect().create_job(exclusive=False)
    files = {"stage_in": "{name}.in", "stage_out": "{name}.out"}
    job.add_task("cat *.in > {name}.out", each_row=Path("t.tsv"), **files)
    assert job.submit().wait().state == "Finished"
    assert (Path("a*.out").read_text(), Path("ab.out").read_text()) == ("star", "plain")
    refused = cli("job", "submit", "--grid", "d=a,..", "--stage-out", "{d}/x", "true", status=2)
    assert "outside" in refused.stderr
    checked = Path("job.toml")
    checked.write_text(job.export())
    assert json.loads(cli("job", "check", "--json", checked).stdout)["tasks"][0]["instances"] == 2
