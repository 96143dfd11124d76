"""Parsing, help and completion, none of which needs a head."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from hpcnode.cli import reference
from hpcnode.cli.framework import catalog
from hpcnode.cli.framework.completion import candidates
from hpcnode.cli.framework.parsing import parse
from hpcnode.cli.jobs import submit
from hpcnode.cli.main import main
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import terms_of
from hpcnode.model.units import Span
from hpcnode.version import VERSION
from tests.support.live import HPCNODE
from tests.support.needs import REPOSITORY, needs_programs

COMMANDS = [command for first in catalog.FIRST_WORDS for command in catalog.commands_of(first)]


@pytest.fixture(autouse=True)
def no_head(monkeypatch, tmp_path):
    monkeypatch.setenv("HPCNODE_SCHEDULER", str(tmp_path / "none.sock"))
    monkeypatch.chdir(tmp_path)


def job_of(line):
    return submit.job_from(parse(catalog.find("job", "submit"), shlex.split(line)))


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_every_command_has_help_with_an_example(command, capsys):
    assert main([*command.name.split(), "--help"]) == 0
    assert f"hpcnode {command.name}" in capsys.readouterr().out.partition("Example")[2]
    names = [n for option in command.options for n in (option.name, option.opposite) if n]
    assert len(names) == len(set(names))
    for line in command.example.splitlines():
        start, found, rest = line.partition(f"hpcnode {command.name}")
        is_native = not re.search(r" /\w+:", line)
        if found and is_native and not set(start + rest) & set("|$<"):
            words = shlex.split(rest, comments=True)
            parse(command, words[: words.index(">")] if ">" in words else words)


def test_the_reference_page_is_current():
    written = (REPOSITORY / "docs/reference.md").read_text()
    assert written == reference.page(), "run: python -m hpcnode.cli.reference > docs/reference.md"


def test_every_term_with_an_option_is_an_option_of_job_submit():
    offered = {option.term for option in catalog.find("job", "submit").options}
    for holder in (JobSpec, TaskSpec):
        assert {(holder, n) for n, term in terms_of(holder).items() if term.option} <= offered


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("jb list", "Did you mean job?"),
        ("submit true", "Did you mean job submit?"),
        ("job sumbit true", "Did you mean submit?"),
        ("job submit --coers 2 true", "Did you mean --cores?"),
        ("job submit --cores", "--cores needs a value"),
        ("job submit --name --wait true", "--name needs a value"),
        ("job submit --cores x true", "--cores: 'x' is not a count"),
        ("job submit --runtime 10 true", "10 seconds or 10 minutes"),
        ("job submit --runtime 1:30 true", "1m30s or 1h30m"),
        ("job submit --priority urgent true", "Highest"),
        ("job submit --env A true", "NAME=VALUE"),
        ("job submit --sweep 5-1 true", "'5-1' runs backwards"),
        ("job submit --sweep 1,1-10:0 true", "'1-10:0' has a step of zero"),
        ("job submit --sweep 0-9999999999 true", "the limit is 10,000,000"),
        ("job submit --each-line nowhere true", "nowhere"),
        ("job submit --file nowhere.toml", "nowhere.toml"),
        ("job submit --secret NOT_SET_ANYWHERE true", "not in your environment"),
        ("job submit --id 3 true", "job add 3"),
        ("job submit --id 3 --secret HOME", "job new --secret"),
        ("job submit", "needs a COMMAND"),
        ("job submit ''", "empty"),
        ("job view", "needs JOB"),
        ("job view 1 2", "one word too many"),
        ("job view seven", "not a job's id"),
        ("job cancel 1 x", "not a job's id"),
        ("job modify 1", "No change"),
        ("job modify 1 --clear runtim", "Did you mean runtime?"),
        ("job signal 1 NOPE", "not a signal"),
        ("job list --since soon", "neither a time nor a duration"),
        ("job list --all --limit 3", "contradict each other"),
        ("job output 7 --label --json", "Leave out --label"),
        ("clusrun --follow --json true", "contradict each other"),
        ("task view 7", "7.1"),
        ("job output 7.1.1-3", "several indices"),
        ("cluscfg setparams hartbeat_interval=1s", "Did you mean heartbeat_interval?"),
        ("completion fish", "bash"),
        ("job", "Verbs:"),
        ("", "Usage:"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_remedy(line, said, capsys):
    assert main(shlex.split(line)) == 2
    printed = capsys.readouterr()
    assert said in printed.err
    assert printed.out == ""


def test_a_secret_given_with_its_value_is_refused_without_repeating_it(capsys):
    assert main(["job", "submit", "--secret", "KEY=hunter2", "true"]) == 2
    assert "hunter2" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "line",
    ["--scheduler {} job view 1", "job --scheduler={} view 1", "job view 1 --json --scheduler {}"],
)
def test_global_options_work_anywhere_and_a_missing_head_exits_3(line, tmp_path, capsys):
    assert main(line.format(tmp_path / "named.sock").split()) == 3
    assert "named.sock" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("ls -l --json --help", ["ls", "-l", "--json", "--help"]),
        ("-- -odd -- x", ["-odd", "--", "x"]),
        ("true", ["true"]),
        ("'a | b'", "a | b"),
        ("echo '$HOME' ''", ["echo", "$HOME", ""]),
        ("--app blast 'one argument'", ["one argument"]),
    ],
)
def test_options_stop_at_the_command_and_only_a_lone_word_can_be_for_a_shell(line, command):
    assert job_of(line).tasks == [TaskSpec(command=command)]


def test_the_client_fills_in_no_defaults():
    assert job_of("true") == JobSpec(tasks=[TaskSpec(command=["true"])])


def test_cores_size_the_job_and_its_one_task_but_not_the_instances_of_a_sweep():
    four, two = Span(4, 4), Span(2, 2)
    for line, task_cores in (("", four), ("--sweep 1-9", None), ("--task-cores 2", two)):
        job = job_of(f"--cores 4 {line} true")
        assert (job.cores, job.tasks[0].cores) == (four, task_cores)


def test_repeated_options_add_up_and_opposites_say_false():
    job = job_of("--env A=1 --env=B=x=y --after 1,2 --after 3 --shared --no-rerunnable true")
    assert (job.after, job.exclusive) == ([1, 2, 3], False)
    assert (job.tasks[0].env, job.tasks[0].rerunnable) == ({"A": "1", "B": "x=y"}, False)


def test_options_override_a_job_file(tmp_path):
    (tmp_path / "j.toml").write_text(
        'name = "old"\nproject = "p"\nsockets = 1\n'
        '[[task]]\ncommand = "a"\nenv = {A = "1", B = "1"}'
    )
    job = job_of("--file j.toml --name new --cores 2 --env B=2")
    assert (job.name, job.project, job.cores, job.sockets) == ("new", "p", Span(2, 2), None)
    assert job.tasks == [TaskSpec(command="a", env={"A": "1", "B": "2"})]


def test_in_job_add_the_short_names_mean_the_task():
    words = shlex.split("7 --name a --cores 2 --task-runtime 1m --exclusive true")
    args = parse(catalog.find("job", "add"), words)
    assert args.terms(TaskSpec) == {
        "name": "a",
        "cores": Span(2, 2),
        "runtime": 60,
        "exclusive": True,
    }


def test_job_check_reads_a_file_with_no_head(tmp_path, capsys):
    (tmp_path / "j.toml").write_text('runtime = "1h"\n[[task]]\ncommand = "a"\nsweep = "1-4"')
    assert main(["job", "check", "j.toml", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {
        "name": "",
        "priority": "Normal",
        "runtime_seconds": 3600,
        "tasks": [{"name": "", "command": "a", "sweep": "1-4", "instances": 4}],
        "warnings": [],
    }


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("job li", ["list", "listtasks"]),
        ("job submit --wa", ["--wait", "--warn-signal", "--warn-before", "--warn-target"]),
        ("--json job submit --name x --priority Be", ["BelowNormal"]),
        ("job submit ls --wa", []),
        ("job view ", []),
        ("completion z", ["zsh"]),
    ],
)
def test_completion_follows_the_declarations(line, found):
    assert candidates(line.split(" ")) == found


def test_bash_completes_through_the_script():
    code = f"""source <({HPCNODE} completion bash); COMP_WORDS=(hpcnode node pa); COMP_CWORD=2
        _hpcnode {HPCNODE}; echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", code], text=True) == "pause\n"


@needs_programs("zsh")
def test_zsh_completes_through_the_script():
    code = f"""compdef() {{ :; }}; compadd() {{ echo ${{(P)2}}; }}
        source <({HPCNODE} completion zsh)
        words=({HPCNODE} node res); CURRENT=3; _hpcnode"""
    assert subprocess.check_output(["zsh", "-fc", code], text=True) == "resume\n"


def test_version_and_running_as_a_module():
    printed = subprocess.check_output([sys.executable, "-m", "hpcnode", "--version"], text=True)
    assert printed == f"hpcnode {VERSION}\n"


def test_a_closed_pipe_or_a_full_disk_gives_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed, open("/dev/full", "wb") as full:
        for target, status, said in ((closed, 141, ""), (full, 1, "hpcnode: No space left")):
            done = subprocess.run([HPCNODE, "--help"], stdout=target, stderr=subprocess.PIPE)
            assert (done.returncode, done.stderr.decode()[:22]) == (status, said)


def test_closed_streams_give_no_traceback_and_errors_never_reach_standard_output(tmp_path):
    (tmp_path / "j.toml").write_text('[[task]]\ncommand = "a"')
    code = f"{HPCNODE} job check --json j.toml >&- <&- && {HPCNODE} job view 1 2>&-"
    done = subprocess.run(["sh", "-c", code], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, b"", b"")


def test_a_submission_imports_nothing_slow():
    code = (
        "import sys; from hpcnode.cli.main import main; main(['job', 'submit', 'true']);"
        "print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "hpcnode.client.connection" in loaded
    assert not loaded & {"argparse", "dataclasses", "rich", "ssl", "trio", "psutil", "cryptography"}
