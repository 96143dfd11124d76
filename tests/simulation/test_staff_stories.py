"""Operators, an administrator's word, suspensions and the audit trail, on the real head."""

from functools import partial

import pytest
from msgspec import structs

from hpcnode.head.files import purging
from hpcnode.head.runtime.auditing import REFUSALS_A_MINUTE, STRANGERS_REFUSALS_A_MINUTE
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.store import audit
from hpcnode.model.checks.templates import Limit, Template
from hpcnode.model.errors import BadInput, NotPermitted, Refused
from hpcnode.model.resources import NodeFacts
from hpcnode.model.specs import JobSpec, Origin
from hpcnode.model.states import PauseCause, Priority, State
from hpcnode.protocol import admission, sites
from hpcnode.protocol import requests as r
from hpcnode.protocol.admin import authority, reservations, users
from hpcnode.protocol.admin.audit import ReadAudit
from tests.simulation import story as stories
from tests.simulation.head import ADMIN
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story, task
from tests.simulation.users import USERS

ANN, BO = USERS[1:3]
OPERATOR = Caller(Role.USER, "op", operator=True, address="192.0.2.7")


@pytest.fixture
def story():
    with checked_world(seed=0) as world:
        yield Story(world)


def modify(story, caller, job, clear=(), **terms):
    return story.ask(r.ModifyJob(job, JobSpec(**terms), list(clear)), caller).job


def trail(story, **query):
    entries, cursor = [], 0
    while cursor is not None:
        page = story.ask(ReadAudit(after=cursor, **query))
        entries, cursor = entries + page.entries, page.cursor
    return [entry for entry in entries if entry.action != "node token"]  # made by the simulator


def refuse(story, request, caller, words=""):
    with pytest.raises(NotPermitted, match=words or None):
        story.ask(request, caller)


@pytest.mark.parametrize("staff", [ADMIN, OPERATOR], ids=["administrator", "operator"])
def test_an_owner_cannot_undo_a_hold_or_priority_by_any_request(story, staff):
    job = story.submit(ANN, task(5), hold=True)
    modify(story, staff, job, hold=True, priority=Priority.LOWEST)
    story.cluster.head.crash()
    for request in (
        r.ModifyJob(job, JobSpec(hold=False)),
        r.ModifyJob(job, JobSpec(priority=Priority.NORMAL)),
        r.ModifyJob(job, JobSpec(), ["hold"]),
        r.ModifyJob(job, JobSpec(), ["priority"]),
    ):
        refuse(story, request, ANN, f"was set by .* {staff.name}")
    modify(story, ANN, job, hold=True, name="restated")
    story.ask(r.Cancel(r.Instances(job)), ANN)
    story.cluster.users.send(ANN, r.Requeue(r.Instances(job)), job=job)
    story.run_until(lambda: story.state_of(job) is State.QUEUED)
    view = story.ask(r.ViewJob(job))
    assert (view.held_by, view.priority) == (staff.name, Priority.LOWEST)

    modify(story, staff, job, ["priority"], hold=False)
    modify(story, ANN, job, hold=True, priority=Priority.BELOW_NORMAL)
    assert modify(story, ANN, job, hold=False).held_by == ""


def test_a_draft_is_submitted_with_what_was_imposed_on_it(story):
    job = story.ask(r.CreateJob(JobSpec(tasks=[task(5)]), Origin(), False), ANN).job.id
    modify(story, OPERATOR, job, hold=True, priority=Priority.HIGHEST)
    refuse(story, r.SubmitJob(job, JobSpec(hold=False)), ANN)
    view = story.ask(r.SubmitJob(job), ANN).job
    assert (view.held_by, view.priority) == ("op", Priority.HIGHEST)


def test_an_operator_cannot_undo_an_administrators_hold_even_by_restating_it(story):
    job = story.submit(ANN, task(5))
    modify(story, ADMIN, job, hold=True)
    modify(story, OPERATOR, job, hold=True)
    refuse(story, r.ModifyJob(job, JobSpec(hold=False)), OPERATOR)
    story.ask(r.ModifyJob(job, JobSpec(hold=True), owner_may_undo=True))
    modify(story, ANN, job, hold=False)


def test_an_administrator_extends_a_running_job_past_its_template(story):
    story.add_node(1)
    story.ask(admission.PutTemplate(Template(name="short", limits={"runtime": Limit(max=20.0)})))
    job = story.submit(ANN, task(40), template="short", runtime=20.0)
    story.run_until(lambda: story.state_of(job) is State.RUNNING)
    with pytest.raises(Refused, match="short"):
        modify(story, ANN, job, runtime=100.0)
    modify(story, ADMIN, job, runtime=100.0)
    assert modify(story, ANN, job, name="renamed").runtime_seconds == 100
    with pytest.raises(Refused, match="short"):
        modify(story, ANN, job, runtime=200.0)
    story.run_until(lambda: story.state_of(job) is State.FINISHED)


def test_a_suspension_refuses_new_work_and_holds_the_queue_until_it_ends(story):
    queued, held = story.submit(ANN, task(1)), story.submit(ANN, task(1), hold=True)
    assert story.ask(users.SuspendUser(ANN.name, "Unpaid bills")).queued_jobs == 2
    story.cluster.head.crash()
    story.add_node(1)
    for request in (
        r.CreateJob(JobSpec(tasks=[task(1)]), Origin()),
        r.AddTasks(queued, [task(1)], Origin()),
        r.Requeue(r.Instances(queued)),
    ):
        with pytest.raises(Refused, match="Unpaid bills"):
            story.ask(request, ANN)
    modify(story, ANN, queued, hold=False)
    others = story.submit(BO, task(1))
    story.run_until(lambda: story.state_of(others) is State.FINISHED)
    assert "Unpaid bills" in story.ask(r.WhyJob(queued)).message
    story.ask(users.ResumeUser(ANN.name))
    story.run_until(lambda: story.state_of(queued) is State.FINISHED)
    assert story.state_of(held) is State.QUEUED


def test_an_administrator_can_clear_a_node_of_a_suspended_users_job(story):
    node = story.add_node(1)
    job = story.submit(ANN, task(600))
    story.run_until(lambda: story.jobs_on(node))
    story.ask(users.SuspendUser(ANN.name))
    story.ask(r.Requeue(r.Instances(job)))
    story.run_for(100)
    assert (story.state_of(job), story.jobs_on(node)) == (State.QUEUED, set())
    story.ask(users.ResumeUser(ANN.name))
    story.run_until(lambda: story.jobs_on(node))


def test_secrets_are_no_way_past_the_record_quota(story):
    story.ask(r.SetParams({"record_quota": "100K"}))
    short, long = {"KEY": "k"}, {"KEY": "k" * 120_000}
    spec = partial(JobSpec, tasks=[task(1)], secret=["KEY"], hold=True)
    new = story.ask(r.CreateJob(spec(name="a"), Origin(), submit=False, secrets=short), ANN).job.id
    ended = story.ask(r.CreateJob(spec(name="b"), Origin(), secrets=short), ANN).job.id
    story.ask(r.Cancel(r.Instances(ended)), ANN)
    for request in (
        partial(r.CreateJob, spec(name="c"), Origin()),
        partial(r.SubmitJob, new),
        partial(r.Requeue, r.Instances(ended)),
    ):
        with pytest.raises(Refused, match="record_quota"):
            story.ask(request(secrets=long), ANN)
    story.ask(r.SubmitJob(new, secrets=short), ANN)


def test_a_notice_is_one_line_that_comes_with_each_submission(story):
    def warnings(name):
        return story.ask(r.CreateJob(JobSpec(name=name, tasks=[task(1)]), Origin()), ANN).warnings

    story.ask(users.SetNotice("Down on Friday"))
    for text in ("two\nlines", "\x1b[2J", "x" * 241):
        with pytest.raises(BadInput):
            story.ask(users.SetNotice(text))
    assert warnings("first")[0] == "Notice: Down on Friday"
    story.ask(users.SetNotice(""))
    assert "Notice" not in str(warnings("second"))


def test_the_trail_says_who_did_what_from_where_and_holds_no_secret(story):
    job = story.submit(ANN, task(5))
    modify(story, ANN, job, name="her own")
    story.ask(r.SetEnv({"KEY": "hush"}))
    modify(story, ADMIN, job, job_env={"KEY": "hush"}, priority=Priority.LOWEST)
    refuse(story, r.SetEnv({"KEY": "hush"}), BO)
    refuse(story, r.Cancel(r.Instances(job)), BO)
    story.ask(r.Cancel(r.Instances(job)), OPERATOR)
    entries = trail(story)
    assert [(e.user, e.action, e.target, e.refused) for e in entries] == [
        ("root", "cluscfg setenvs", "KEY", False),
        ("root", "job modify", str(job), False),
        (BO.name, "cluscfg setenvs", "KEY", True),
        (BO.name, "job cancel", str(job), True),
        ("op", "job cancel", str(job), False),
    ]
    assert entries[1].detail == f"owner={ANN.name} priority=Lowest job_env"
    assert (entries[0].source, entries[-1].source) == ("local", "192.0.2.7")
    assert "hush" not in str(entries)


def test_terms_that_make_no_sense_are_refused_as_bad_input_and_leave_no_entry(story):
    job = story.submit(ANN, task(5))
    for terms in ({"runtime": float("nan")}, {"runtime": -1.0}, {"progress": 101}):
        with pytest.raises(BadInput):
            modify(story, ADMIN, job, **terms)
    assert trail(story) == []


def test_an_act_and_its_entry_are_in_one_commit(story):
    story.ask(r.ListEnv())
    commits = []
    story.cluster.head.service.engine.on_commit.append(lambda commit, _: commits.append(commit))
    story.ask(r.SetEnv({"A": "b"}))
    [commit] = [commit for commit in commits if any(row.kind == "env" for row in commit.items)]
    assert [row.action for row in commit.audit] == ["cluscfg setenvs"]


def test_the_trail_is_read_in_pages_by_time_and_user_and_ages_out(story, monkeypatch):
    monkeypatch.setattr(audit, "PAGE_ROWS", 2)
    story.ask(r.SetParams({"keep_audit": "100s"}))
    story.run_for(70)
    for number in range(3):
        story.ask(r.SetEnv({f"N{number}": "a"}))
        refuse(story, r.SetEnv({}), BO)
    since = trail(story)[1].at.replace(microsecond=0)
    assert [e.target for e in trail(story, since=since, user="root")] == ["N0", "N1", "N2"]
    assert trail(story, since=since.replace(year=3000)) == []

    monkeypatch.setattr(purging, "MOST_AUDIT_ENTRIES", 1)
    story.run_for(40)
    story.world.start_task(purging.purge_audit, story.cluster.head.service)
    story.run_for(5)
    assert [e.target for e in trail(story)] == ["N0", "N1", "N2", ""]


@pytest.mark.slow
def test_a_flood_of_refusals_is_bounded_and_hides_no_one_elses(story):
    for number in range(STRANGERS_REFUSALS_A_MINUTE + 5):
        refuse(story, r.SetEnv({}), Caller(Role.ANONYMOUS, address=f"192.0.2.{number}"))
    for _ in range(REFUSALS_A_MINUTE + 5):
        refuse(story, r.SetEnv({"x" * 10_000: "y"}), ANN)
    refuse(story, r.SetEnv({}), BO)
    counts = [len(trail(story, user=name)) for name in ("", ANN.name, BO.name)]
    assert counts == [STRANGERS_REFUSALS_A_MINUTE, REFUSALS_A_MINUTE, 1]
    last = trail(story, user=ANN.name)[-1]
    assert "No more are recorded" in last.detail and len(last.target) <= 300
    story.run_for(60)
    refuse(story, r.SetEnv({}), ANN)
    assert len(trail(story, user=ANN.name)) == REFUSALS_A_MINUTE + 1


def test_an_operators_attempts_are_recorded_without_a_token_pasted_in_the_wrong_place(story):
    token = story.ask(r.MakeNodeToken())
    attempts = {
        "site move": sites.MoveSite(token, ["127.0.0.1:1"]),
        "user suspend": users.SuspendUser(token),
        "node reboot": r.RebootNodes([token]),
        "reservation add": reservations.AddReservation(token, 60.0),
        "reservation remove": reservations.RemoveReservation(token),
        "authority rotate": authority.RotateAuthority(),
        "authority retire": authority.RetireAuthority(),
    }
    for request in attempts.values():
        refuse(story, request, OPERATOR)
    story.ask(r.ChangeNodes([story.add_node(1).name], "pause", token), OPERATOR)
    entries = trail(story, user="op")
    assert [entry.action for entry in entries] == [*attempts, "node pause"]
    assert token[:40] not in str(entries) and entries[-1].detail == "(a token)"


def test_an_operators_resume_does_not_call_off_an_administrators_reboot(story, monkeypatch):
    monkeypatch.setattr(stories, "NodeFacts", partial(NodeFacts, can_reboot=True))
    name = story.add_node(2).name
    story.submit(ANN, task(60))
    story.run_for(5)
    story.ask(r.ChangeNodes([name], "pause"), OPERATOR)
    story.ask(r.RebootNodes([name]))
    resume = r.ChangeNodes([name], "resume")
    assert story.ask(resume, OPERATOR)[0].pause_cause is PauseCause.REBOOT
    assert story.ask(resume, ADMIN)[0].pause_cause is None


def test_no_node_is_rebooted_once_another_has_failed_its_turn(story, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setattr(stories, "NodeFacts", partial(NodeFacts, can_reboot=True))
    nodes = sorted((story.add_node(1) for _ in range(4)), key=lambda node: node.name)
    first, second, third, other = (node.name for node in nodes)
    story.submit(ANN, task(600), asked_nodes=[first])
    story.submit(ANN, task(600), asked_nodes=[other])
    story.run_for(5)
    story.ask(r.RebootNodes([first, other], at_once=2))
    story.ask(r.RebootNodes([second, third], at_once=2))
    nodes[1].facts = structs.replace(nodes[1].facts, can_reboot=False)
    nodes[1].hang_up()
    story.run_for(5)

    story.ask(r.ChangeNodes([first, other], "resume"))  # So both get their turn at once.
    story.run_for(30)
    assert f"not rebooted: {third}." in caplog.text
    assert "is told to reboot" not in caplog.text
