import pytest

import hpcnode
from hpcnode.model.errors import BadInput, NotFound, Refused
from hpcnode.protocol import requests
from hpcnode.protocol.admission import DeleteTemplate
from tests.support.live import gate, wait_until

SHORT = """
name = "Short"
[defaults]
runtime = "30m"
[limits]
runtime = { max = "4h" }
cores = { max = 2 }
priority = { max = "Normal" }
[task_defaults]
memory = "100M"
[task_limits]
memory = { max = "1G" }
"""


def terms(bench, job):
    return bench.call(requests.ExportJob(job.id))


def test_defaults_fill_only_what_the_owner_left_out(bench):
    bench.template(SHORT)
    filled = terms(bench, bench.submit(template="short", hold=True))
    assert (filled.template, filled.runtime, filled.cores.high) == ("Short", 1800, 2)
    assert filled.tasks[0].memory == 100 << 20
    assert terms(bench, bench.submit(template="Short", runtime="1h", hold=True)).runtime == 3600


def test_a_refusal_names_the_template_the_term_the_value_and_what_is_allowed(bench):
    bench.template(SHORT)
    with pytest.raises(Refused, match=r"'Short'.*runtime.*5h.*4h"):
        bench.submit(template="Short", runtime="5h")
    with pytest.raises(NotFound, match="Did you mean Short"):
        bench.submit(template="Shrot")


def test_a_job_that_names_no_template_gets_default_and_others_fall_back_on_it(bench):
    bench.template('name = "default"\n[limits]\nruntime = { max = "1h" }')
    bench.template('name = "Bare"')
    for template in (None, "Bare"):
        with pytest.raises(Refused, match="runtime"):
            bench.submit(template=template, runtime="2h")
    assert bench.submit(hold=True).view().template == "Default"


def test_modify_and_add_cannot_pass_the_limits(bench):
    bench.template(SHORT)
    job = bench.submit(template="Short", hold=True)
    with pytest.raises(Refused, match="runtime"):
        job.modify(runtime="5h")
    with pytest.raises(Refused, match="memory"):
        job.add_task("true", memory="2G")
    with pytest.raises(Refused, match="cores"):
        job.add_task("true", cores=4)
    job.modify(runtime=None, cores=None)
    job.add_task("true")
    now = terms(bench, job)
    assert (now.runtime, now.cores.high) == (1800, 2)
    assert [task.memory for task in now.tasks] == [100 << 20] * 2


def test_moving_a_job_to_another_template_holds_it_and_its_tasks_to_that_one(bench):
    bench.template(SHORT)
    greedy = bench.submit(hold=True, task={"memory": "2G"})
    with pytest.raises(Refused, match="memory"):
        greedy.modify(template="Short")
    job = bench.submit(hold=True)
    job.modify(template="Short")
    assert terms(bench, job).tasks[0].memory == 100 << 20


def test_a_job_made_in_steps_is_judged_however_it_reaches_the_queue(bench):
    bench.template(SHORT)
    job = bench.api.create_job(template="Short", runtime="5h").save()
    job.add_task("true")
    with pytest.raises(Refused, match="runtime"):
        job.submit()
    job.cancel()
    with pytest.raises(Refused, match="runtime"):
        job.requeue()
    never_submitted = bench.api.create_job(template="Short", hold=True).save()
    never_submitted.add_task("true")
    never_submitted.cancel()
    never_submitted.requeue()
    now = terms(bench, never_submitted)
    assert (now.runtime, now.tasks[0].memory) == (1800, 100 << 20)


def test_requeue_meets_the_template_as_it_is_now(bench):
    job = bench.submit("false", runtime="2h")
    assert job.wait().state == "Failed"
    bench.template('name = "Default"\n[limits]\nruntime = { max = "1h" }')
    with pytest.raises(Refused, match="runtime"):
        job.requeue()


def test_a_running_job_can_still_be_changed_after_its_template_gained_defaults(bench):
    bench.template('name = "Short"')
    job = bench.submit(gate(bench.path("gate")), template="Short")
    wait_until(lambda: job.view().state == "Running")
    bench.template(SHORT.partition("[limits]")[0] + 'order_by = "cores"')
    job.modify(name="renamed")
    assert (job.view().name, job.view().runtime_seconds) == ("renamed", None)


def test_an_added_task_need_not_itself_meet_the_minimum_that_an_old_one_met(bench):
    bench.template('name = "Wide"\n[limits]\ncores = { min = 4 }')
    job = bench.submit(template="Wide", hold=True, task={"cores": 4})
    assert job.add_task("true").id == 2


def test_a_default_that_contradicts_the_job_is_refused(bench):
    bench.template('name = "Stubborn"\n[task_defaults]\nretries = 2')
    with pytest.raises(BadInput, match="not rerunnable"):
        bench.submit(template="Stubborn", task={"rerunnable": False})


def test_an_administrator_is_bound_too_but_may_raise_a_queued_jobs_priority(bench, users):
    bench.template(SHORT)
    with pytest.raises(Refused, match="priority"):
        bench.submit(template="Short", priority="Highest")
    live, ada = bench.live, users[0]
    job = live.submit("--template", "Short", "--hold", "true", user=ada)
    assert "priority" in live.run("job", "modify", job, "--priority", "Highest", user=ada).stderr
    bench.api.job(job).modify(priority="Highest")
    assert live.json("job", "modify", job, "--name", "kept", user=ada)["priority"] == "Highest"
    bench.template('name = "Other"')
    moved = live.run("job", "modify", job, "--template", "Other", user=ada)
    assert "Highest is for administrators" in moved.stderr


def test_a_template_can_open_the_top_priorities_to_its_users(bench, users):
    bench.template('name = "Urgent"\n[limits]\npriority = { max = "AboveNormal" }')
    words = ("job", "submit", "--hold", "--priority", "AboveNormal")
    assert bench.live.run(*words, "true", user=users[0]).returncode == 1
    assert bench.live.run(*words, "--template", "Urgent", "true", user=users[0]).returncode == 0


def test_permission_is_the_owners_by_name_or_group_and_a_denial_wins(bench, users):
    live, (ada, bob) = bench.live, users
    bench.template(SHORT)
    submit = ("job", "submit", "--hold", "--template", "Short", "true")
    assert "only those" in live.run("jobtemplate", "grant", "Short", f"@{ada.name}").stderr
    job = bench.api.job(live.submit(*submit[2:], user=ada))
    refused = live.run(*submit, user=bob)
    assert refused.returncode == 1
    assert f"{bob.name} may not submit with the template 'Short'" in refused.stderr
    job.modify(name="by an administrator who could not submit it")
    live.out("jobtemplate", "deny", "Short", ada.name)
    with pytest.raises(hpcnode.NotPermitted, match=ada.name):
        job.add_task("true")
    live.out("jobtemplate", "remove", "Short", ada.name)
    job.add_task("true")


def test_only_those_with_permission_change_a_template(bench, users):
    live, ada, file = bench.live, users[0], bench.path("short")
    file.write_text(SHORT)
    assert "Only administrators" in live.run("jobtemplate", "add", file, user=ada).stderr
    assert live.out("jobtemplate", "add", file) == "Added template Short.\n"
    assert "permission modify" in live.run("jobtemplate", "add", file, user=ada).stderr
    live.out("jobtemplate", "grant", "Short", ada.name, "--perm", "modify")
    assert live.json("jobtemplate", "add", file, user=ada)["grant"] == {"modify": [ada.name]}
    file.write_text(f'{SHORT}[grant]\nfull = ["{ada.name}"]')
    for words in (("add", file), ("delete", "Short"), ("grant", "Short", ada.name)):
        assert "permission full" in live.run("jobtemplate", *words, user=ada).stderr


def test_default_and_a_template_in_use_cannot_be_deleted(bench):
    bench.template(SHORT)
    job = bench.submit(template="Short", hold=True)
    with pytest.raises(Refused, match=f"job {job.id}"):
        bench.call(DeleteTemplate("SHORT"))
    with pytest.raises(Refused, match="default template"):
        bench.call(DeleteTemplate("default"))
    job.cancel()
    bench.live.out("jobtemplate", "delete", "Short")
    assert [each["name"] for each in bench.live.json("jobtemplate", "list")] == ["Default"]


def test_what_view_prints_can_be_added_again_and_outlasts_a_restart(make_cluster):
    live = make_cluster()
    file = live.work / "short.toml"
    file.write_text(f'description = "a\u00a0b\\u001b"{SHORT}[deny]\nsubmit = ["no-such-user"]')
    assert "has no user 'no-such-user'" in live.run("jobtemplate", "add", file).stderr
    printed = live.out("jobtemplate", "view", "Short")
    live.out("jobtemplate", "add", "-", "--name", "Copy", input=printed)
    live.head.kill()
    live.start_head()
    assert live.out("jobtemplate", "view", "Copy") == printed.replace("Short", "Copy")
