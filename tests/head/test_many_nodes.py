"""What screens and lists cost for each node of a full cluster. Work is counted, and never timed."""

import pytest

from hpcnode.head.core.nodes import sessions
from hpcnode.head.monitoring import summaries
from hpcnode.head.state.records import NodeRecord
from hpcnode.head.views import job_views
from hpcnode.model.resources import NodeFacts
from hpcnode.model.specs import TaskSpec
from hpcnode.model.states import NodeState
from hpcnode.model.units import Span
from tests.head.bare_head import BareHead, counting

TASKS = [TaskSpec(command=["true"])]


def full_cluster(count):
    """Its state, and two unlike jobs that wait for the one that holds every core."""
    head, facts = BareHead(), NodeFacts(cores=8, memory=64 << 30, protocol=2)
    for name in (f"n{number}" for number in range(count - 1)):
        record = NodeRecord(name=name, key_id=name, facts=facts, approval=NodeState.READY)
        sessions.enter(head.state, record)
        node = head.state.node(name)
        node.connected = node.info.available = True
    head.submit(TASKS, nodes=Span(count, count), runtime=7200, run_until_canceled=True)
    return head.state, [head.submit(TASKS, cores=Span(n, n), runtime=60) for n in (1, 2)]


def in_a_list(state, jobs):
    return [job_views.job_view(state, job.record).message for job in jobs]


def on_a_screen(state, jobs):
    shown = summaries.waiting(state, [job.id for job in jobs])
    assert [job.due for job in shown] == [7200, 7200]
    return [job.message for job in shown]


@pytest.mark.parametrize(("reasons", "most_calls"), [(in_a_list, 1), (on_a_screen, 12)])
def test_saying_why_jobs_wait_costs_few_steps_for_a_full_node(reasons, most_calls):
    calls = []
    for count in (10, 210):
        state, jobs = full_cluster(count)
        with counting() as work:
            assert reasons(state, jobs) == ["needs 1 core", "needs 2 cores"]
        calls.append(work.calls)
    assert calls[1] - calls[0] < 200 * most_calls
