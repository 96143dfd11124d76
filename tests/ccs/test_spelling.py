import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hpcnode.cli.compat.ccs import dispatch
from hpcnode.cli.compat.ccs.detection import is_ccs_line
from hpcnode.cli.compat.ccs.shell_line import join_for_shell
from hpcnode.cli.compat.ccs.spelling import TOOLS
from hpcnode.client.connection import Connection
from hpcnode.formats.ccs_values import parse_runtime
from hpcnode.model.errors import Unreachable
from tests.ccs.parsers import fields, terms_at_head

VERBS = [verb for tool in TOOLS for verb in dispatch._verbs(tool).values()]


@pytest.mark.parametrize(
    ("line", "is_ccs"),
    [
        ("job submit /numprocessors:8 mpiexec app", True),
        ("job submit --wait --name a /NumCores:2 app", True),
        ("job submit /numcore:4 app", True),
        ("job submit /exclusiv app", True),
        ("job add 7 -parametric:1-9 app", True),
        ("job view 7 /scheduler:h", True),
        ("job wait 7 /scheduler:h", True),
        ("job /?", True),
        ("node offline n1", True),
        ("clusrun /all date", True),
        ("job submit /bin/date", False),
        ("job submit /simulation /name:a", False),
        ("job submit mpiexec /numcores:2", False),
        ("job submit --workdir /runtime app", False),
        ("job submit -- /exclusive", False),
        ("job check /job.toml", False),
        ("clusrun ls /all", False),
    ],
)
def test_only_an_option_before_the_command_makes_a_ccs_line(line, is_ccs):
    assert is_ccs_line(line.split()) == is_ccs


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("12", 720), ("10:30", 37800), ("1:0:0", 86400), ("0:90", 5400), ("INFINITE", 0)],
)
def test_a_run_time_has_no_seconds_field(text, seconds):
    assert parse_runtime(text) == seconds


@pytest.mark.parametrize(
    ("words", "printed"),
    [
        (["a b", "", "f(1)", r"c:\d", "it's", "#x"], r"[a b][][f(1)][c:\d][it's][#x]"),
        (["$X", '"$X y"', "$(pwd)", '"\\\\srv\\"'], "[x][x y][/][\\\\srv\\]"),
        (["a", "|", "tr", "a", "b", "&&", "printf", "c", "2>&1"], "[b]c"),
    ],
)
def test_words_stay_arguments_unless_they_are_shell_syntax(words, printed):
    code = join_for_shell(["printf", "[%s]", *words])
    env = {"X": "x", "PATH": "/usr/bin:/bin"}
    assert subprocess.check_output(["sh", "-c", code], env=env, cwd="/", text=True) == printed


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("job submit /numcore:4 a", "Did you mean /numcores?"),
        ("job submit /numcores a", "/numcores needs a value"),
        ("job submit /numcores:2 /numnodes:1 a", "/numcores and /numnodes do not go together"),
        ("job submit /runtime:10m a", "Write [[days:]hours:]minutes"),
        ("job submit /priority:4001 a", "is not a priority"),
        ("job submit /parametric:5-1 a", "runs backwards"),
        ("job submit /env:A a", "NAME=VALUE"),
        ("job submit /numcores:2 --cores 3 a", "both spellings"),
        ("job submit /id:7 /workdir:a", "/id takes job options only"),
        ("job submit /id: a", "needs /id:ID"),
        ("job submit /pasword:hunter2 a", "Did you mean /password?"),
        ("job submit -pasword:hunter2 a", "Did you mean /password?"),
        ("job new /notifyonstart", "does not honour /notifyonstart"),
        ("job new /nodegroup:a,b /nodegroupop:Uniform", "does not honour /nodegroupop:Uniform"),
        ("job add 7 /type:Service a", "does not honour Service"),
        ("job add 7 /type:ParametricSweep a", "needs /parametric"),
        ("job add 7 /jobname:a a", "'/jobname' is not an option of `job add`"),
        ("job add !! a", "No earlier job"),
        ("job list /pool:a", "does not honour /pool"),
        ("job list /state:Runing", "Did you mean Running?"),
        ("job veiw 7", "Did you mean view?"),
        ("job view", "needs ID"),
        ("cluscfg setparams preemptiontype=None", "does not honour PreemptionType"),
        ("clusrun /nodes: reboot", "/nodes is empty"),
        ("node offline", "either a node's name or /all"),
    ],
)
def test_a_bad_line_is_refused_by_name_before_the_head_is_asked(call, line, complaint):
    done = call(None, "ccs", *line.split())
    assert (done.status, done.out) == (2, "")
    assert complaint in done.err and "hunter2" not in done.err


@pytest.mark.parametrize("verb", VERBS, ids=lambda verb: verb.name)
def test_each_verb_lists_its_options(call, verb):
    done = call(None, "ccs", *verb.name.split(), "/?")
    assert done.status == 0
    assert all(f"/{name}" in done.out for name in verb.options if name not in ("?", "help"))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(st.data())
def test_any_line_reaches_for_the_head_or_is_refused_clearly(call, monkeypatch, data):
    def no_head(*_, **__):
        raise Unreachable("There is no head.")

    monkeypatch.setattr(Connection, "call", no_head)
    verb = data.draw(st.sampled_from([verb for verb in VERBS if "creds" not in verb.name]))
    values = ["", ":", ":1", ":*", ":0-", ":1:1:1:1", ":" + "9" * 30, ":a=;=", ":\udcff", ":true"]
    names = [name for name in (*verb.options, *verb.refused) if name not in ("scheduler", "user")]
    option = st.builds("/{}{}".format, st.sampled_from(names), st.sampled_from(values))
    others = st.sampled_from(["7", "7.1.2", "!!", "", ",", "--", "-", "--json", "A=1", "/", "-x"])
    words = data.draw(st.lists(option | option | others, max_size=4))
    done = call(None, *data.draw(st.sampled_from([[], ["ccs"]])), *verb.name.split(), *words)
    assert done.out.startswith("Usage") or (done.status and done.err.startswith("hpcnode: "))


def test_under_hpcnode_only_the_spelling_changes(call, empty_cluster):
    done = call(empty_cluster, "job", "submit", "/numprocessors:8", "--shared", "ls", "*", ">")
    job, (task,) = terms_at_head(empty_cluster, done.out)
    assert (job["cores"], job["exclusive"]) == (8, False) and "fail_dependent_tasks" not in job
    assert task == {"command": ["ls", "*", ">"], "cores": 8}
    shown = call(empty_cluster, "job", "view", "--json", "/detailed", done.out.strip())
    assert json.loads(shown.out)["state"] == "Queued"


def test_quotes_keep_the_semicolons_in_a_value(call, empty_cluster):
    option = """/jobenv:A="x;B=y"; C='1;2';D=it's;E="plain";F=it's"""
    job = call(empty_cluster, "ccs", "job", "new", option).out.split()[3]
    expected = {"A": "x;B=y", "C": "1;2", "D": "it's", "E": '"plain"', "F": "it's"}
    assert terms_at_head(empty_cluster, job)[0]["job_env"] == expected


def test_modify_adds_to_tables_and_lists_and_empties_what_is_given_empty(call, empty_cluster):
    def modify(*options):
        assert call(empty_cluster, "ccs", "job", "modify", job, *options).status == 0
        return terms_at_head(empty_cluster, job)[0]

    options = ["/jobenv:A=1;B=2", "/holduntil:60", "/numnodes:2", "/memorypernode:512-0"]
    job = call(empty_cluster, "ccs", "job", "new", *options).out.split()[3]
    terms = modify("/jobenv:A=;C=3", "/numcores:3", "/singlenode", "/addexcludednodes:a,b")
    assert (terms["job_env"], terms["cores"], terms["nodes"]) == ({"B": "2", "C": "3"}, 3, 1)
    assert timedelta(minutes=55) < terms["hold_until"] - datetime.now(UTC) < timedelta(minutes=61)
    terms = modify("/holduntil:", "/removeexcludednodes:A", "/singlenode:false")
    assert terms["excluded_nodes"] == ["b"] and not terms.keys() & {"hold_until", "nodes"}
    assert "excluded_nodes" not in modify("/clearexcludednodes")
    detailed = fields(call(empty_cluster, "ccs", "job", "view", job, "/detailed").out)
    assert (detailed["EnvironmentVariables"], detailed["NodeMemory"]) == ("B=2;C=3", "512-*")


def test_a_task_file_takes_its_command_and_more_options_from_the_line(call, empty_cluster, folder):
    (folder / "t.xml").write_text('<Task Name="t" MinNodes="2" StdOutFilePath="o"/>')
    job = call(empty_cluster, "ccs", "job", "new").out.split()[3]
    call(empty_cluster, "ccs", "job", "add", job, "/taskfile:t.xml", "/numcores:3", "/env:A=", "a")
    assert terms_at_head(empty_cluster, job)[1] == [
        {"name": "t", "command": "a", "stdout": "o", "cores": 3, "unset_env": ["A"], "style": "ccs"}
    ]
