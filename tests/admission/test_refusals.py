"""A request that is refused leaves its job as it was, whatever admission had given it meanwhile."""

import pytest

from hpcnode.model.errors import HpcnodeError, Refused
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.units import Span
from hpcnode.protocol import requests as r
from tests.support.live import is_alive, wait_until


def adding(**terms):
    return lambda job: r.AddTasks(job, [TaskSpec(command="true", **terms)], Origin())


@pytest.mark.parametrize(
    ("request_for", "complaint"),
    [
        (adding(depend=["nothing"]), "no task has that name"),
        (adding(cores=Span(999, 999)), "999"),
        (lambda job: r.Requeue(r.Instances(job)), "nothing failed"),
        (lambda job: r.Requeue(r.Instances(job, task=9)), "has no task 9"),
        (lambda job: r.ModifyJob(job, JobSpec(after=[job])), "wait for itself"),
    ],
)
def test_a_refused_request_does_not_keep_what_the_filter_rewrote(bench, request_for, complaint):
    job = bench.submit(hold=True)
    before = bench.call(r.ExportJob(job.id))
    bench.filter("""sed -i 's/Project=""/Project="set"/' "$1"; exit 1""")

    with pytest.raises(HpcnodeError, match=complaint):
        bench.call(request_for(job.id))

    assert bench.call(r.ExportJob(job.id)) == before
    bench.call(adding()(job.id))
    assert job.view().project == "set"


def test_force_still_reaches_a_cancelled_task_whose_process_lingers(bench):
    pid_file = bench.path("pid")
    job = bench.submit(
        f"trap '' TERM; echo $$ > {pid_file}; exec sleep 600", run_until_canceled=True
    )
    wait_until(lambda: pid_file.exists() and pid_file.read_text())
    task = r.Instances(job.id, task=1)
    bench.call(r.Cancel(task))
    with pytest.raises(Refused, match="nothing left to cancel"):
        bench.call(r.Cancel(task))

    bench.call(r.Cancel(task, force=True))

    wait_until(lambda: not is_alive(int(pid_file.read_text())))
