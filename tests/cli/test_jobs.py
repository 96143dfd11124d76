"""Jobs and tasks as a user drives them, on a real cluster."""

import os
import sys
from datetime import datetime

import pytest

from tests.support.live import gate, wait_until


def test_wait_prints_each_stream_to_its_own_and_fails_with_the_job(cli):
    done = cli("job", "submit", "--wait", "echo out; echo err >&2")
    assert (done.stdout, done.stderr) == ("out\n", "err\n")
    done = cli("job", "submit", "--wait", "echo out; exit 7", status=1)
    assert done.stdout == "out\n" and "Failed" in done.stderr and "7" in done.stderr


def test_json_has_the_promised_keys_and_nothing_else_is_printed(cli):
    job = cli.json("job", "submit", "--wait", "--name", "n", "echo", "noise")
    assert (job["name"], job["state"], job["priority"]) == ("n", "Finished", "Normal")
    assert job["counts"]["Finished"] == 1 and job["nodes"][0] in ("ash", "birch")
    times = [
        datetime.fromisoformat(job[f"{when}_at"]) for when in ("submitted", "started", "ended")
    ]
    assert times == sorted(times) and times[0].tzinfo
    assert cli.json("job", "view", job["id"]).items() >= job.items()
    (task,) = cli.json("job", "listtasks", job["id"])
    assert (task["id"], task["exit_code"], task["attempts"]) == (1, 0, 1)
    assert [piece["text"] for piece in cli.json("job", "output", job["id"])] == ["noise\n"]
    assert set(cli.json("job", "why", job["id"])) == {"message", "expected_start"}


def test_arguments_arrive_byte_for_byte(cluster):
    words = [
        b"a b.txt",
        b"",
        b"$HOME;",
        b"'\"",
        b"\xff\xfe",
        "é\n\t".encode(),
        b"*",
        b"{}",
        b"--json",
    ]
    done = cluster.run("job", "submit", "--wait", "printf", r"%s\0", *words, text=False)
    assert done.stdout.split(b"\0")[:-1] == words


def test_a_task_has_the_submitters_folder_environment_and_umask(cli, folder, monkeypatch):
    monkeypatch.setenv("MINE", os.fsdecode(b"a\n\xff"))
    mask = os.umask(0o027)
    try:
        done = cli("job", "submit", "-w", "--env", "B=2", 'pwd; echo "$MINE" $B; umask')
    finally:
        os.umask(mask)
    assert os.fsencode(done.stdout) == bytes(folder) + b"\na\n\xff 2\n0027\n"


@pytest.mark.parametrize("name", ["a|b", "two\nlines\there", "[red]\x1b[2J:smile:"])
def test_an_odd_name_is_one_record_in_every_format(cli, folder, name):
    job = cli.submit("--name", name, "--task-name", name, "--project", folder.name, "true")
    cli("job", "wait", job)
    assert [row["name"] for row in cli.json("job", "list", "--project", folder.name)] == [name]
    for words in (("job", "list", "--project", folder.name), ("job", "listtasks", job)):
        headings, row = cli(*words).stdout.splitlines()
        assert row.count("\t") == headings.count("\t") and "\x1b" not in row
    assert "\x1b" not in cli("job", "view", job).stdout
    (folder / "back.toml").write_text(cli("job", "export", job).stdout)
    assert cli.json("job", "check", "back.toml")["name"] == name


@pytest.mark.parametrize(
    ("sweep", "indices"),
    [
        ("1,2,7-10,25-40:5", [1, 2, 7, 8, 9, 10, 25, 30, 35, 40]),
        ("1-5,3-8", [1, 2, 3, 4, 5, 6, 7, 8]),
        ("0-0", [0]),
        ("1000000-1000001", [1000000, 1000001]),
    ],
)
def test_each_index_of_a_sweep_runs_once(cli, sweep, indices):
    done = cli("job", "submit", "--wait", "--sweep", sweep, "echo", "{index}")
    assert done.stdout.split() == [str(index) for index in indices]


@pytest.mark.slow
def test_a_sweep_of_thousands_runs_and_is_one_row(cli):
    job = cli.json("job", "submit", "--wait", "--sweep", "0-6049", "true")
    assert job["counts"]["Finished"] == 6050
    assert len(cli.json("job", "listtasks", job["id"])) == 1
    assert len(cli.json("job", "listtasks", job["id"], "--expand")) == 6050


def test_an_item_is_data_even_in_a_shell_string(cli, folder):
    items = ["a b", "$(touch made)", 'it\'s; "x"', "{index}"]
    (folder / "items").write_text("\r\n".join(items), encoding="utf-8-sig")
    done = cli("job", "submit", "--wait", "--each-line", "items", "printf '%s\\n' {item} | cat")
    assert done.stdout.splitlines() == items
    assert not (folder / "made").exists()


def test_a_script_is_sent_as_it_was_and_takes_arguments(cli, folder):
    (folder / "s").write_text(f"#!{sys.executable}\nimport sys; print(sys.argv[1:])\n")
    job = cli.submit("--hold", "--script", "s", "a b")
    (folder / "s").unlink()
    cli("job", "modify", job, "--release")
    assert cli("job", "output", job, "--follow").stdout == "['a b']\n"


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["--workdir", "/no/such/dir", "pwd"], "/no/such/dir"),
        (["no-such-tool", "x"], "no-such-tool"),
    ],
)
def test_a_missing_folder_or_program_is_named_with_the_node(cli, words, named):
    done = cli("job", "submit", "--wait", "--asked-nodes", "birch", *words, status=1)
    assert done.stdout == "" and named in done.stderr and "birch" in done.stderr


def test_files_stand_in_for_the_streams_and_a_missing_folder_is_made(cli, folder):
    (folder / "in").write_text("data")
    done = cli("job", "submit", "--wait", "--stdin", "in", "--stdout", "new/dir/out", "cat")
    assert (done.stdout, (folder / "new/dir/out").read_text()) == ("", "data")


def test_a_request_that_no_node_can_meet_is_refused_with_the_numbers(cli):
    said = cli("job", "submit", "--cores", "64", "true", status=1).stderr
    assert "64" in said and "8" in said


def test_when_a_task_fails_its_dependents_name_it_and_the_others_go_on(cli):
    job = int(cli("job", "new").stdout)
    assert cli("job", "add", job, "--name", "bad", "false").stdout == f"{job}.1\n"
    cli("job", "add", job, "--depend", "bad", "echo", "never")
    assert cli.json("job", "add", job, "echo", "other")["task_ids"] == [3]
    assert cli("job", "submit", "--id", job, "--wait", status=1).stdout == "other\n"
    bad, dependent, other = cli.json("job", "listtasks", job)
    assert (bad["state"], dependent["attempts"], other["state"]) == ("Failed", 0, "Finished")
    assert "bad" in dependent["message"]


def test_view_groups_failures_and_its_command_reruns_only_those(cli, folder):
    code = "echo >> ran.{index}; [ -e fixed ] || { echo why {index} >&2; exit $(({index} % 3)); }"
    job = cli.submit("--sweep", "1-6", code)
    cli("job", "wait", job, status=1)
    text = cli("job", "view", job).stdout
    assert "exit code 2" in text and "| why 2" in text
    assert f"hpcnode task requeue {job}.1.2,5\n" in text
    (folder / "fixed").touch()
    cli("task", "requeue", f"{job}.1.2,5")
    assert cli.json("job", "wait", job, status=1)["counts"]["Failed"] == 2
    cli("task", "requeue", f"{job}.1", "--failed")
    cli("job", "wait", job)
    assert [len((folder / f"ran.{n}").read_text()) for n in range(1, 7)] == [2, 2, 1, 2, 2, 1]
    assert [a["exit_code"] for a in cli.json("task", "view", f"{job}.1.5")["history"]] == [2, 0]
    assert "exit 2" in cli("task", "view", f"{job}.1.5").stdout


def test_output_can_be_narrowed_and_labelled(cli):
    job = cli.submit("--sweep", "1-2", "echo a{index}; printf b; echo e{index} >&2")
    cli("job", "wait", job)
    assert cli("job", "output", f"{job}.1.2", "--stream", "stderr").stdout == "e2\n"
    assert cli("job", "output", job, "--label").stdout == "1.1: a1\n1.1: b\n1.2: a2\n1.2: b"


def test_output_past_the_limit_keeps_its_start_and_end_and_says_so(cli):
    done = cli("job", "submit", "--wait", "seq", "1000000")
    assert done.stdout.startswith("1\n2\n") and done.stdout.endswith("\n1000000\n")
    assert "were not kept" in done.stderr


def test_cancel_goes_on_past_a_job_that_has_ended(cli):
    ended = cli.json("job", "submit", "--wait", "true")["id"]
    waiting = cli.submit("--hold", "true")
    done = cli("job", "cancel", ended, 99999999, waiting, "--message", "my reason", status=1)
    assert done.stdout == f"Cancelled job {waiting}.\n" and "99999999" in done.stderr
    first, second = cli.json("job", "wait", ended, waiting, status=1)
    assert (first["state"], second["state"]) == ("Finished", "Cancelled")
    assert "my reason" in second["message"]


def test_some_instances_are_cancelled_and_the_rest_finish(cli, folder):
    job = cli.submit("--sweep", "1-12", "--cores", "2", gate(folder / "go"))
    cli("task", "cancel", f"{job}.1.7-12")
    cli("job", "wait", job, "--timeout", "50ms", status=1)
    (folder / "go").touch()
    counts = cli.json("job", "wait", job, status=1)["counts"]
    assert (counts["Finished"], counts["Cancelled"]) == (6, 6)


def test_a_job_waits_for_another_and_says_why(cli, folder):
    first = cli.submit(f"{gate(folder / 'go')}; echo made > file")
    second = cli.submit("--after", first, "--runtime", "1h", "cat", "file")
    wait_until(lambda: str(first) in cli("job", "why", second).stdout)
    changed = cli.json("job", "modify", second, "--priority", "lowest", "--clear", "runtime")
    assert (changed["priority"], changed["runtime_seconds"]) == ("Lowest", None)
    (folder / "go").touch()
    assert cli("job", "output", "-f", second).stdout == "made\n"


@pytest.mark.parametrize("format", ["toml", "xml"])
def test_an_exported_job_runs_again(cli, folder, format):
    job = cli.json("job", "submit", "--wait", "--sweep", "2-6:2", "echo", "a b", "{index}")["id"]
    (folder / "job").write_text(cli("job", "export", job, "--format", format).stdout)
    assert cli("job", "submit", "--wait", "--file", "job").stdout == "a b 2\na b 4\na b 6\n"


def test_a_secret_reaches_tasks_added_later_and_must_be_given_again_to_requeue(
    cli, cluster, monkeypatch
):
    value = os.urandom(8).hex()
    monkeypatch.setenv("KEY", value)
    job = int(cli("job", "new", "--secret", "KEY").stdout)
    cli("job", "add", job, "echo ${#KEY}; false")
    assert cli("job", "submit", "--id", job, "--wait", status=1).stdout == "16\n"
    assert value not in cli("job", "export", job).stdout
    stored = [file for file in (cluster.folder / "head").rglob("*") if file.is_file()]
    assert not any(value.encode() in file.read_bytes() for file in stored)
    monkeypatch.delenv("KEY")
    assert "KEY" in cli("job", "requeue", job, status=2).stderr
    monkeypatch.setenv("KEY", "new")
    cli("job", "requeue", job)
    cli("job", "wait", job, status=1)
    assert cli("job", "output", job).stdout == "3\n"


def test_a_list_that_is_cut_keeps_the_newest_and_says_so(cli, folder, monkeypatch):
    monkeypatch.setattr("hpcnode.cli.jobs.job_views._LISTED", 2)
    jobs = [cli.submit("--hold", "--project", folder.name, "true") for _ in range(3)]
    done = cli("job", "list", "--project", folder.name)
    assert [int(line.split()[0]) for line in done.stdout.splitlines()[1:]] == jobs[1:]
    assert "--all" in done.stderr
    filters = "--project", folder.name, "--mine", "--since", "1h"
    assert len(cli.json("job", "list", *filters, "--all", "--state", "queued")) == 3
    assert [job["id"] for job in cli.json("job", "list", *filters, "--limit", "1")] == jobs[2:]
    cli("job", "cancel", *jobs)
    assert cli.json("job", "list", *filters, "--state", "queued") == []


def test_a_free_term_called_attached_means_nothing_to_the_scheduler(cli):
    job = cli.submit("--task-term", "attached=photo.png", "true")
    assert cli.json("job", "wait", job, "--timeout", "30s")["state"] == "Finished"
