"""A submission is checked once, admitted, and applied as one event. The head is in this process."""

import ast
import threading
from pathlib import Path

import pytest
import trio
from msgspec import structs

import hpcnode
from hpcnode.head.api import jobs
from hpcnode.head.events.jobs import NewJob
from hpcnode.head.role import serve_head
from hpcnode.head.state.callers import Caller, Role
from hpcnode.model.checks import validation
from hpcnode.model.checks.checked import CheckedJob, check_change, check_new
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.protocol.requests import CreateJob

ANN = Caller(Role.USER, "ann")


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
async def head(folder):
    config = HeadConfig(state_dir=str(folder / "h"), socket=str(folder / "s"), listen="127.0.0.1:0")
    _, reloads = trio.open_memory_channel(0)
    async with trio.open_nursery() as nursery:
        yield await nursery.start(serve_head, config, reloads)
        nursery.cancel_scope.cancel()


def record_calls(monkeypatch, holder, name):
    """The first argument of each call."""
    calls, function = [], getattr(holder, name)

    def recorded(first, **others):
        calls.append(first)
        return function(first, **others)

    monkeypatch.setattr(holder, name, recorded)
    return calls


def job_of(count, **terms):
    return JobSpec(tasks=[TaskSpec(command="true") for _ in range(count)], **terms)


@pytest.mark.anyio
async def test_a_submission_is_checked_once_and_is_one_event(head, monkeypatch):
    await head.engine.settled()
    terms = record_calls(monkeypatch, validation, "check_job_terms")
    tasks = record_calls(monkeypatch, validation, "check_task")
    events = record_calls(monkeypatch, head.engine, "apply")

    await jobs.create_job(head, ANN, CreateJob(job_of(2), Origin()))

    assert (len(terms), len(tasks)) == (1, 2)
    assert [type(event) for event in events] == [NewJob]


@pytest.mark.anyio
async def test_others_are_served_while_a_large_job_is_checked(head, monkeypatch):
    has_begun, may_end, check = threading.Event(), threading.Event(), validation.check_job_terms

    def slow_for_the_large(spec):
        if spec.name == "large":
            has_begun.set()
            assert may_end.wait(30), "The check holds up the loop."
        check(spec)

    monkeypatch.setattr(validation, "check_job_terms", slow_for_the_large)
    large = CreateJob(job_of(1000, name="large"), Origin())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(jobs.create_job, head, ANN, large)
        await trio.to_thread.run_sync(has_begun.wait)
        small = await jobs.create_job(head, ANN, CreateJob(job_of(1), Origin()))
        may_end.set()

    assert small.job.id == 1
    assert len(head.state.jobs.by_id[2].tasks) == 1000


def test_only_the_checks_make_a_checked_job():
    with pytest.raises(TypeError, match="comes from check_new"):
        CheckedJob(object(), job_of(1))


def test_only_admission_makes_an_admitted_job():
    makers = {
        file.parent.name
        for file in Path(hpcnode.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("AdmittedJob")
    }
    assert makers == {"admission"}


def test_only_what_admission_changed_is_checked_again(monkeypatch):
    checked = check_new(job_of(3), Origin())
    terms = record_calls(monkeypatch, validation, "check_job_terms")
    tasks = record_calls(monkeypatch, validation, "check_task")
    clashing = TaskSpec(command="true", retries=1, rerunnable=False)

    with pytest.raises(BadInput, match="has retries, but is not rerunnable"):
        checked.amended(structs.replace(checked.spec, tasks=[*checked.spec.tasks[:2], clashing]))

    assert (terms, tasks) == ([], [clashing])


def test_tasks_need_commands_once_their_job_loses_its_application():
    checked = check_new(JobSpec(app="solver", tasks=[TaskSpec()]))
    with pytest.raises(BadInput, match="has no command"):
        checked.amended(structs.replace(checked.spec, app=None))
    with pytest.raises(BadInput, match="has no command"):
        check_change(JobSpec(), checked.spec.tasks)
