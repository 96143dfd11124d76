"""A real head with jobs large enough to be prepared in a thread, and read in parts."""

import pytest

from hpcnode.cli.compat.slurm import main
from hpcnode.client.connection import Connection
from hpcnode.model.errors import NotFound
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.protocol import requests as r
from hpcnode.protocol.experiments import Resubmit

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def live(make_module_cluster):
    return make_module_cluster(nodes={"ash": 2})


@pytest.fixture
def call(live):
    with Connection(live.socket) as connection:
        yield connection.call


def held(call, tasks, **terms):
    spec = JobSpec(tasks=tasks, hold=True, **terms)
    return call(r.CreateJob(spec, Origin(cwd="/"))).job.id


def named(numbers, **terms):
    return [TaskSpec(command=["/bin/echo", str(n)], name=f"t{n}", **terms) for n in numbers]


def test_a_large_job_keeps_its_tasks_through_a_cancel_requeue_copy_and_restart(live, call):
    job = held(call, named(range(1, 2401)))
    added = call(r.AddTasks(job, named(range(2401, 2701), depend=["t1"]), Origin(cwd="/tmp")))
    assert added.task_ids == list(range(2401, 2701))
    call(r.Cancel(r.Instances(job), "enough"))

    for number in (1, 200, 201, 2700):
        view = call(r.ViewTask(job, number))
        assert (view.name, view.state) == (f"t{number}", State.CANCELLED)
        assert view.message.endswith("enough") and view.ended_at
    for number in (-1, 0, 2701, 1 << 63):
        with pytest.raises(NotFound, match="it has 2,700 tasks"):
            call(r.ViewTask(job, number))
    assert len(call(r.ListTasks(job, states=[State.CANCELLED]))) == 2700
    copy = call(Resubmit(job, JobSpec(hold=True), TaskSpec())).job.id

    call(r.Requeue(r.Instances(job, 300)))
    call(r.AddTasks(job, named([2701]), Origin(cwd="/")))
    live.head.kill()
    live.start_head()
    assert call(r.ExportJob(copy)).tasks == call(r.ExportJob(job)).tasks[:2700]
    call(r.ModifyJob(job, JobSpec(hold=False)))
    assert call(r.WaitJob(job, 60))[1]
    assert [row.id for row in call(r.ListTasks(job, states=[State.FINISHED]))] == [300, 2701]
    assert [piece.data for piece in call(r.ReadOutput(job, 300)).pieces] == [b"300\n"]

    call(r.Requeue(r.Instances(job, 5)))  # What was kept for readers is now out of date.
    assert call(r.WaitJob(job, 60))[1]
    assert call(r.ViewTask(job, 5)).state is State.FINISHED
    call(r.Cancel(r.Instances(copy)))


def test_sacct_asks_for_the_terms_of_many_jobs_at_once(live, call, monkeypatch, capsys):
    for number in range(150):
        held(call, named([1]), name="many", extended={"slurm.partition": f"p{number}"})
    asked, really_call = [], Connection.call

    def counted(connection, request, **options):
        asked.append(request)
        return really_call(connection, request, **options)

    monkeypatch.setenv("HPCNODE_SCHEDULER", live.socket)
    monkeypatch.setattr(Connection, "call", counted)
    main(["sacct", "-n", "--name", "many", "-o", "Partition"])
    assert capsys.readouterr().out.split() == [f"p{number}" for number in range(150)]
    assert len(asked) <= 5


def test_the_terms_of_anothers_job_are_not_listed(live, call, users):
    ours = [held(call, named([1]), name="ours", extended={"slurm.qos": "high"}) for _ in range(5)]
    words = ("slurm", "sacct", "-anP", "--name", "ours", "-o", "JobID,QOS")
    assert live.out(*words).split() == [f"{job}|high" for job in ours]
    assert live.out(*words, user=users[0]).split() == [f"{job}|" for job in ours]
