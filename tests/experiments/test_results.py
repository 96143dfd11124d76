"""What a task writes to $HPCNODE_RESULT comes back on its row."""

import csv
import io

import pytest

from hpcnode.model.errors import BadInput
from hpcnode.model.experiments.results import ResultTable, ResultView, read_result
from hpcnode.model.states import State

TO_RESULT = '> "$HPCNODE_RESULT"'


@pytest.mark.parametrize(
    ("data", "value", "said"),
    [
        (b'\xef\xbb\xbf{"a": [1]}\n', {"a": [1]}, ""),
        (b'{"loss": NaN, "b": 1e999, "n": 2}', {"loss": None, "b": None, "n": 2}, "NaN is not"),
        (b"", None, "is empty"),
        (b"\n", None, "is empty"),
        (b'{"a": 1}{"a": 2}', None, "not JSON"),
        (b'{"a": "\xff"}', None, "not JSON"),
        (b'{"a": "\\ud800"}', None, "not JSON"),
        (b'{"a": %s}' % (b"9" * 5000), None, "not JSON"),
        (b"[1]", None, "not an object"),
        (b"[" * 60_000, None, "nested"),
        (b'{"a":' * 40 + b"1" + b"}" * 40, None, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_result_is_an_object_or_a_problem(data, value, said):
    found, problem = read_result(data)
    assert found == value
    assert said in problem and bool(said) == bool(problem)


def table_of(*rows):
    return ResultTable([ResultView(1, n, State.FINISHED, *row, "") for n, row in enumerate(rows)])


def test_no_value_is_lost_to_a_column_of_the_same_name():
    table = table_of(({"state": "NY", "lr": "1"}, {"lr": 2, "a": {"b": 3}, "a.b": 4}))
    assert dict(zip(table.columns[2:], next(table.rows())[2:], strict=True)) == {
        "state": "Finished",
        "params.state": "NY",
        "lr": "1",
        "result.lr": 2,
        "a.b": 3,
        "result.a.b": 4,
    }


@pytest.mark.parametrize(
    ("keys", "order"),
    [
        (["lr"], [2, 3, 1, 0]),
        (["loss"], [3, 2, 1, 0]),
        (["-LOSS"], [2, 3, 1, 0]),
        (["-result.loss"], [2, 3, 1, 0]),
        (["state", "-index"], [3, 2, 1, 0]),
    ],
)
def test_numbers_sort_by_size_and_what_is_missing_comes_last(keys, order):
    table = table_of(
        ({"lr": "10"}, None),
        ({"lr": "9"}, {"loss": "diverged"}),
        ({"lr": "1e-3"}, {"loss": 10}),
        ({"lr": "0.01"}, {"loss": -0.5}),
    )
    table.sort(keys)
    assert [view.index for view in table.views] == order
    with pytest.raises(BadInput, match="Did you mean loss"):
        table.sort(["los"])


@pytest.mark.parametrize("rising", [["-1,5", "0,5", "1,200", "2", "10,25", "x"], ["2", "1,200"]])
def test_decimal_commas_sort_by_size_unless_they_may_mark_thousands(rising):
    table = table_of(*(({"dose": value}, None) for value in reversed(rising)))
    table.sort(["dose"])
    assert [view.params["dose"] for view in table.views] == rising


def test_a_search_can_be_sorted_by_a_result_before_the_first_one_comes():
    def table(*states):
        return ResultTable([ResultView(1, n, one, {}, None, "") for n, one in enumerate(states)])

    running = table(State.FAILED, State.RUNNING)
    running.sort(["-loss"])
    assert [view.index for view in running.views] == [0, 1]
    with pytest.raises(BadInput, match="No row has 'loss'"):
        table(State.FAILED, State.FINISHED).sort(["loss"])


@pytest.mark.slow
def test_a_bad_result_is_reported_on_its_row_and_loses_nothing_else(cli):
    ways = {
        "good": f"""echo '{{"loss": -0.5, "=n": "=1+1"}}' {TO_RESULT}""",
        "failing": f"""echo '{{"loss": -2}}' {TO_RESULT}; exit 3""",
        "none": ":",
        "large": f"head -c 70000 /dev/zero {TO_RESULT}",
        "text": f"echo done {TO_RESULT}",
        "fifo": 'mkfifo "$HPCNODE_RESULT"',
        "link": """echo '{}' > own.json; ln -s "$PWD/own.json" "$HPCNODE_RESULT" """,
        "folder": 'mkdir "$HPCNODE_RESULT"',
    }
    code = " ".join(f"{way}) {line};;" for way, line in ways.items())
    job = cli.submit("--grid", f"way={','.join(ways)}", f"echo said; case {{way}} in {code} esac")
    cli("job", "wait", job, status=1)
    good, failing, *others = cli.json("job", "results", job)
    assert good == {
        "task_id": 1,
        "index": 1,
        "state": "Finished",
        "params": {"way": "good"},
        "result": {"loss": -0.5, "=n": "=1+1"},
        "problem": "",
    }
    assert (failing["state"], failing["result"]) == ("Failed", {"loss": -2})
    assert {(row["state"], row["result"]) for row in others} == {("Finished", None)}
    problems = ["", "too large", "not JSON", "not a plain file", "a link", "not a plain file"]
    for row, said in zip(others, problems, strict=True):
        assert said in row["problem"] and bool(said) == bool(row["problem"])
    assert cli("job", "output", job).stdout == "said\n" * len(ways)

    rows = list(
        csv.reader(io.StringIO(cli("job", "results", job, "--csv", "--sort", "-loss").stdout))
    )
    assert rows[:2] == [
        ["task_id", "index", "state", "way", "loss", "'=n", "problem"],
        ["1", "1", "Finished", "good", "-0.5", "'=1+1", ""],
    ]
    assert "failing\t-2" in cli("job", "results", f"{job}.1.2").stdout
    cli("job", "delete", job)
    assert not any(row["result"] for row in cli.json("job", "results", job))


@pytest.mark.slow
def test_each_short_instance_has_its_own_result_over_several_pages(cluster):
    job = cluster.connect().create_job(exclusive=False)
    write = f"""printf '{{"n": %d, "pad": "%060000d"}}' {{n}} 0 {TO_RESULT}"""
    job.add_task(f"[ $(({{n}} % 2)) = 0 ] || {write}", grid={"n": range(160)})
    first_only = f"""[ $HPCNODE_ATTEMPT = 2 ] || {{ echo '{{"n": 1}}' {TO_RESULT}; exit 1; }}"""
    job.add_task(first_only, retries=1)
    assert job.submit().wait().state == "Finished"
    assert [row["result.n"] for row in job.results()] == [
        *(n if n % 2 else None for n in range(160)),
        None,
    ]
    assert job.task(1).results(sort="-result.n")[0]["n"] == "159"


@pytest.mark.slow
def test_a_large_grid_is_listed_whole_before_it_runs(cli):
    job = cli.submit("--hold", "--grid", "a=1-101", "--grid", "b=1-100", "true")
    rows = cli.json("job", "results", job)
    cli("job", "cancel", job)
    assert [row["index"] for row in rows] == list(range(1, 10_101))
    assert (rows[-1]["state"], rows[-1]["params"]) == ("Queued", {"a": "101", "b": "100"})


@pytest.mark.slow
def test_results_stay_within_the_quota_and_outlive_the_head(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    cluster.out("cluscfg", "setparams", "output_quota=1M")
    job = cluster.submit("--sweep", "1-30", f"""printf '{{"a": "%060000d"}}' 0 {TO_RESULT}""")
    assert cluster.wait(job)["state"] == "Finished"
    cluster.head.kill()
    cluster.start_head()
    rows = cluster.json("job", "results", job)
    assert sum(bool(row["result"]) for row in rows) == 17 + 4
    assert "output_quota" in rows[-1]["problem"]
