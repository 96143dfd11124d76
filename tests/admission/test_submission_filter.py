import sys
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest

from hpcnode.model.errors import BadInput, NotPermitted, Refused
from hpcnode.model.settings.params import programs_in, read_param
from hpcnode.protocol import requests
from tests.support.live import gate, is_alive, wait_until

R2 = "{http://schemas.microsoft.com/HPCS2008R2/scheduler/}"


def rewrite(*edits):
    return "sed -i " + " ".join(f"-e '{edit}'" for edit in edits) + ' "$1"; exit 1'


def test_it_sees_the_job_with_its_defaults_and_nothing_private(bench):
    seen = bench.path("seen")
    bench.template('name = "Default"\n[defaults]\nruntime = "1h"\n[limits]\ncores = { max = 8 }')
    bench.filter(f'cp "$1" {seen}; env > {seen}.env; echo "$1" > {seen}.path')
    words = ("--hold", "--secret", "API_KEY", "--term", "grant=42", "--cores", "2-3", "true")
    bench.live.submit(*words, env={"API_KEY": "hunter2", "PRIVATE": "diary"})
    job = ElementTree.parse(seen).getroot()
    assert job.tag == f"{R2}Job"
    wanted = {"Id": "0", "JobTemplate": "Default", "MinCores": "2", "MaxCores": "3"}
    assert wanted.items() <= job.attrib.items()
    assert job.get("UserName") == bench.api.view().user
    assert job.get("RuntimeSeconds") == "3600"
    assert job.findtext(f"{R2}ExtendedTerms/{R2}Term/{R2}Value") == "42"
    everything = seen.read_text() + seen.with_suffix(".env").read_text()
    assert [word for word in ("API_KEY", "hunter2", "PRIVATE") if word in everything] == []
    assert not list((bench.live.folder / "head" / "filters").iterdir())


def test_the_defaults_of_a_template_that_it_replaces_do_not_stay(bench):
    bench.template('name = "Long"\n[defaults]\nruntime = "9h"\nproject = "long"')
    bench.template('name = "Short"\n[defaults]\nruntime = "1h"')
    bench.filter(rewrite('s/JobTemplate="Long"/JobTemplate="Short"/'))
    view = bench.submit(hold=True, template="Long").view()
    assert (view.template, view.runtime_seconds, view.project) == ("Short", 3600, "")


def test_several_run_in_a_row_until_one_rejects(bench):
    seen = bench.path("seen")
    first = bench.filter(rewrite('s/Project=""/Project="set"/'))
    second = bench.filter("""if grep -q 'Name="bad"' "$1"; then echo No.; exit 2; fi""")
    third = bench.filter(f'cat "$1" >> {seen}')
    bench.api.set_params(submission_filter=[first, second, third])
    assert bench.submit(hold=True).view().project == "set"
    with pytest.raises(Refused, match=f"filter '{second.name}' rejected the job: No."):
        bench.submit(name="bad")
    assert seen.read_text().count('Project="set"') == 1
    with pytest.raises(Refused, match="'/no/filter' is not a program"):
        bench.api.set_params(submission_filter=f"{first},/no/filter")
    third.unlink()
    for name, fails in (("good", "could not be run"), ("bad", "No.")):
        with pytest.raises(Refused, match=fails):
            bench.submit(name=name)
        assert any(third.name in fault for fault in bench.api.view().faults)


def test_one_path_may_hold_a_comma():
    assert programs_in(read_param("submission_filter", "/a,b/c")[1]) == ["/a,b/c"]
    assert programs_in(read_param("submission_filter", ["/a,b", "/c"])[1]) == ["/a,b", "/c"]
    with pytest.raises(BadInput, match="'c' is not a full path"):
        read_param("submission_filter", ["/a", "c"])


def test_only_exit_1_takes_the_rewritten_job(bench):
    edit = 's/Project=""/Project="set"/'
    bench.filter(rewrite(edit).replace("exit 1", "exit 0"))
    assert bench.submit(hold=True).view().project == ""
    bench.filter(f"echo charged to set; {rewrite(edit)}")
    done = bench.live.run("job", "submit", "--json", "--hold", "true")
    assert '"project": "set"' in done.stdout
    assert "charged to set" in done.stderr


def test_a_rewrite_that_changes_nothing_changes_nothing(bench):
    terms = {"name": "a\tb <&>", "cores": "2-4", "hold": True, "job_env": {"A": " x "}}
    plain = bench.call(requests.ExportJob(bench.submit(**terms).id))
    bench.filter("exit 1")
    assert bench.call(requests.ExportJob(bench.submit(**terms).id)) == plain


def test_it_cannot_change_the_owner_the_tasks_or_the_secrets(bench, users):
    bench.filter(
        rewrite(
            f"s/{users[0].name}/root/g",
            "s/printenv/false/g",
            's/<Job /<Job hpcnode:secret="[\\&quot;HOME\\&quot;]" /',
        )
    )
    words = ("job", "submit", "--wait", "--secret", "KEY", "printenv KEY; id -un")
    output = bench.live.out(*words, user=users[0], env={"KEY": "kept"})
    assert output.split() == ["kept", users[0].name]


def test_the_template_that_it_chooses_is_the_one_that_judges(bench):
    bench.template('name = "Short"\n[limits]\nruntime = { max = "1h" }')
    bench.template('name = "Closed"\n[deny]\nsubmit = ["*"]')
    bench.filter(rewrite('s/JobTemplate="Default"/JobTemplate="Short"/'))
    assert bench.submit(hold=True).view().template == "Short"
    with pytest.raises(Refused, match="'Short'"):
        bench.submit(runtime="2h")
    bench.filter(rewrite('s/JobTemplate="Default"/JobTemplate="Closed"/'))
    with pytest.raises(NotPermitted, match="'Closed'"):
        bench.submit()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("echo No budget left. >&2; exit 2", "rejected the job: No budget left."),
        ("exit 255", "exit code 255"),
        ("kill -SEGV $$", "crashed with signal 11"),
        (f"exec {sys.executable} -Sc '1/0'", "crashed: ZeroDivisionError"),
        ('echo "<Job" > "$1"; exit 1', "cannot be read"),
        ('rm "$1"; mkfifo "$1"; exit 1', "The file is gone"),
        ("printf '\\033[2J\\377'; exit 3", r"\\x1b\[2J"),
        (
            "head -c 5000000 /dev/zero | tr '\\0' x; echo END; exit 2",
            r": x{1000} \.\.\. x{996}END$",
        ),
    ],
)
def test_anything_else_rejects_with_the_reason(bench, code, message):
    bench.filter(code)
    before = len(bench.api.jobs())
    with pytest.raises(Refused, match=message):
        bench.submit()
    assert len(bench.api.jobs()) == before


def test_a_filter_that_cannot_run_rejects_all_but_clusrun(bench):
    bench.filter("exit 0").chmod(0o644)
    with pytest.raises(Refused, match="could not be run: Permission denied"):
        bench.submit()
    assert "alive" in bench.live.out("clusrun", "echo", "alive")


def test_at_its_time_out_it_is_killed_with_all_its_children(bench):
    pids = bench.path("pids")
    child = f"sleep 600 & echo $! >> {pids}"
    bench.filter(
        f"echo $$ > {pids}; {child}; setsid env -i {child}; (setsid {child}); echo stuck; wait",
        submission_filter_timeout="2s",
    )
    with pytest.raises(Refused, match=r"timed out after 2s\. stuck"):
        bench.submit()
    started = list(map(int, pids.read_text().split()))
    assert len(started) == 4
    wait_until(lambda: not any(map(is_alive, started)), "the filter's processes to end")


def test_a_child_that_keeps_its_output_open_delays_nothing(bench):
    pid = bench.path("pid")
    bench.filter(f"sleep 600 & echo $! > {pid}", submission_filter_timeout="10m")
    assert bench.submit(hold=True).view().state == "Queued"
    wait_until(lambda: not is_alive(int(pid.read_text())), "its child to end")


def test_a_slow_filter_stalls_nothing_else(bench):
    entered, go = bench.path("entered"), bench.path("go")
    code = f"""if grep -q 'Name="slow"' "$1"; then touch {entered}; {gate(go)}; fi"""
    bench.filter(code, submission_filter_timeout="10m")
    with ThreadPoolExecutor() as pool:
        try:
            slow = pool.submit(bench.submit, name="slow")
            wait_until(entered.exists)
            assert bench.submit().wait().state == "Finished"
            assert not slow.done()
        finally:
            go.touch()
        assert slow.result().wait().state == "Finished"


def test_every_change_but_progress_meets_it_with_the_whole_job(bench):
    asked = bench.path("asked")
    bench.filter(f'echo $HPCNODE_ACTION $(grep -c "<Task " "$1") >> {asked}')
    job = bench.api.create_job(hold=True).save()
    job.add_task("true")
    job.submit()
    job.add_task("true")
    job.modify(progress=50, progress_message="half")
    job.modify(name="other")
    job.cancel()
    job.requeue()
    assert asked.read_text().splitlines() == ["submit 1", "add 2", "modify 2", "requeue 2"]
    bench.filter("exit 2")
    for change in (lambda: job.add_task("true"), lambda: job.modify(name="third")):
        with pytest.raises(Refused, match="rejected"):
            change()
    job.cancel()
    with pytest.raises(Refused, match="rejected"):
        job.requeue()
    assert (job.view().name, len(list(job.tasks()))) == ("other", 2)


def test_its_rewrite_counts_on_add_and_requeue_too(bench):
    job = bench.submit(hold=True, project="first")
    bench.filter(rewrite('s/Project="first"/Project="second"/'))
    job.add_task("true")
    assert job.view().project == "second"
    job.cancel()
    bench.filter(rewrite('s/Project="second"/Project="third"/'))
    assert job.requeue().project == "third"


def test_tasks_added_at_once_each_meet_it_once(bench):
    asked = bench.path("asked")
    job = bench.submit(hold=True)
    bench.filter(f'grep -c "<Task " "$1" >> {asked}')
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(lambda _: job.add_task("true"), range(25)))
    assert list(map(int, asked.read_text().split())) == list(range(2, 27))
