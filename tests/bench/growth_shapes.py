"""The work that `growth` measures. Each shape takes the bench and a size, and leaves no job."""

import math
import resource

from hpcnode.model.checks.templates import Template
from hpcnode.model.checks.term_limits import Limit
from hpcnode.model.limits import MIB
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.model.states import State
from hpcnode.model.sweep import Sweep
from hpcnode.protocol import requests as r
from hpcnode.protocol.admin.audit import ReadAudit
from hpcnode.protocol.admin.limit_views import ListLimits, ListProjects
from hpcnode.protocol.admission import PutTemplate
from hpcnode.protocol.experiments import ListCommands, Resubmit
from hpcnode.protocol.overview import WatchOverview
from hpcnode.protocol.results import ListResults
from hpcnode.protocol.sites import ReadUsage
from tests.bench.rig import Finding, memory_mib

SHAPES = {}
_HERE = Origin(cwd="/")


def shape(size):
    def register(function):
        SHAPES[function.__name__] = function, size
        return function

    return register


def _task(*words, **terms):
    """To the pretended nodes, one that ends at once."""
    return TaskSpec(command=["report", "0", *words], **terms)


def _job(tasks, *, submit=True, **terms):
    return r.CreateJob(JobSpec(tasks=tasks, exclusive=False, **terms), _HERE, submit)


def _indices(count, step=1):
    return Sweep.of([range(0, count, step)])


def _cancel(job):
    return r.Cancel(r.Instances(job))


def _wait(bench, job, outcome=State.FINISHED):
    view, _ = bench.call(r.WaitJob(job, 300))
    assert view.state is outcome, view
    return job


def _run(bench, title, tasks):
    with bench.step(title):
        return _wait(bench, bench.call(_job(tasks)).job.id)


def _read_one_task(bench, job, task, when, index=None):
    bench.flat(f"view a task, {when}", r.ViewTask(job, task, index))
    with bench.step(f"its output and command, {when}", "flat"):
        bench.call(r.ReadOutput(job, task, index))
        bench.call(ListCommands(r.Instances(job, task)))
    bench.flat(f"view the job, {when}", r.ViewJob(job))


def _read_results(bench, job):
    with bench.step("read all results"):
        start = (0, 0)
        while start:
            start = bench.call(ListResults(r.Instances(job), start)).next


def _read_everything(bench, job):
    with bench.step("list all instances"):
        after = None
        while page := bench.call(r.ListTasks(job, expand=True, after=after)):
            after = page[-1].id, -1 if page[-1].index is None else page[-1].index
    with bench.step("read all output"):
        page = r.OutputPage([], [], more=True)
        while page.more:
            page = bench.call(r.ReadOutput(job, cursor=page.cursor))
    _read_results(bench, job)


def _submit_all(bench, specs):
    jobs = []
    while len(jobs) < len(specs):
        some = specs[len(jobs) : len(jobs) + 100]
        jobs += [job for job, _ in bench.call(r.CreateJobs(some, _HERE))]
    return jobs


def _cpu_of_command(bench, *words):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    with bench.step(" ".join(words)):
        bench.live.out(*words)
    return used() - before + bench.steps[" ".join(words)].cpu_seconds


@shape(2000)
def jobs(bench, size):
    """More than the limit lets run. It is the first shape, so that listings show only these."""
    gate = bench.call(_job([_task()], hold=True)).job.id
    with bench.step("submit"):
        ids = _submit_all(bench, [_job([_task()], after=[gate]).spec] * size)
    last = bench.once("submit one that waits for all", _job([_task()], after=ids)).job.id
    bench.once("list", r.ListJobs(limit=10_000))
    bench.once("overview", WatchOverview())
    bench.flat("limits", ListLimits())
    bench.flat("projects", ListProjects())
    bench.flat("nodes", r.ListNodes())
    bench.flat("cluster", r.ViewCluster())
    with bench.step("run"):
        bench.call(r.ModifyJob(gate, JobSpec(hold=False)))
        _wait(bench, last)
    bench.once("usage", ReadUsage())
    bench.once("events", r.ReadEvents(after=0))
    ours = _cpu_of_command(bench, "job", "list", "--all")
    theirs = _cpu_of_command(bench, "slurm", "sacct")
    text = f"{theirs:.2f} s of CPU time; `job list` {ours:.2f} s"
    bench.findings.append(
        Finding(f"`sacct` over {size:,} jobs", text, "3 times", theirs <= 3 * ours)
    )


@shape(100_000)
def tasks(bench, size):
    specs = [_task(f"input-{n}.dat", name=f"t{n}") for n in range(size - 10)]
    job = bench.once("submit", _job(specs, hold=True)).job.id
    bench.flat("add one that depends", r.AddTasks(job, [_task(depend=["t0"])], _HERE))
    bench.flat("report progress", r.ModifyJob(job, JobSpec(progress=1)))
    bench.once("rename", r.ModifyJob(job, JobSpec(name="other")))
    bench.flat("why", r.WhyJob(job))
    _read_one_task(bench, job, size // 2, "queued")
    bench.once("export", r.ExportJob(job))
    bench.once("cancel", _cancel(job))
    _read_one_task(bench, job, size // 2, "ended")
    bench.once("list failures", r.ListFailures(job))
    bench.once("requeue one", r.Requeue(r.Instances(job, 1)))
    bench.once("requeue all", r.Requeue(r.Instances(job)))
    bench.call(_cancel(job))
    bench.once("delete", r.DeleteJob(job, with_record=True))


@shape(50_000)
def admitted(bench, size):
    """All at once that makes a submission dear: a filter, a template, a chain and many sizes."""
    limits, defaults = {"retries": Limit(max=3)}, TaskSpec(retries=1)
    bench.call(PutTemplate(Template(name="strict", task_limits=limits, task_defaults=defaults)))
    bench.call(r.SetParams({"submission_filter": "/bin/true"}))
    specs = [
        _task(name=f"t{n}", depend=[f"t{n - 1}"] if n else None, memory=(n + 100) * MIB)
        for n in range(size)
    ]
    job = bench.once("submit", _job(specs, hold=True, template="strict")).job.id
    bench.call(r.SetParams({"submission_filter": ""}))
    with bench.step("cancel the first, which fails all"):
        bench.call(r.Cancel(r.Instances(job, 1)))
        _wait(bench, job, State.CANCELLED)


@shape(100_000)
def draft(bench, size):
    job = bench.call(_job([], submit=False, hold=True)).job.id
    bench.once("add tasks", r.AddTasks(job, [_task(str(n)) for n in range(size)], _HERE))
    bench.once("submit", r.SubmitJob(job))
    bench.call(_cancel(job))


@shape(1_000_000)
def items(bench, size):
    spec = _task("{item}", items=[f"sample-{n:09}.dat" for n in range(size)])
    job = bench.once("submit", _job([spec], hold=True)).job.id
    _read_one_task(bench, job, 1, "queued", index=2)
    bench.once("cancel", _cancel(job))
    copy = bench.once("resubmit", Resubmit(job, JobSpec(hold=True), TaskSpec())).job.id
    bench.call(_cancel(copy))


@shape(500_000)
def table(bench, size):
    rows = {name: [f"{name}{n}" for n in range(size)] for name in "ab"}
    job = bench.once("submit", _job([_task("{a}", "{b}", rows=rows)], hold=True)).job.id
    bench.call(_cancel(job))


@shape(200_000)
def ranges(bench, size):
    job = bench.call(_job([_task(sweep=_indices(size))], hold=True)).job.id
    bench.once("cancel every second", r.Cancel(r.Instances(job, 1, _indices(size, 2))))
    bench.once("view", r.ViewTask(job, 1, 1))
    bench.once("cancel the rest", _cancel(job))
    bench.once("requeue", r.Requeue(r.Instances(job)))
    bench.call(_cancel(job))


@shape(90_000)
def edges(bench, size):
    names = [f"a{n}" for n in range(math.isqrt(size))]
    first = [_task(name=name) for name in names]
    _run(bench, "run all on all", [*first, *(_task(depend=names) for _ in names)])


@shape(10_000)
def fan_in(bench, size):
    names = [f"a{n}" for n in range(size)]
    job = _run(bench, "run one on all", [*(_task(name=n) for n in names), _task(depend=names)])
    _read_everything(bench, job)


@shape(300)
def chain(bench, size):
    links = [_task(name=f"c{n}", depend=[f"c{n - 1}"] if n else None) for n in range(size)]
    _run(bench, "run", links)


@shape(5000)
def memory_sizes(bench, size):
    for count in (size // 10, size):
        _run(bench, "run equal", [_task(memory=600 * MIB) for _ in range(count)])
        own = [100 * MIB + 500 * MIB * n // count for n in range(count)]
        _run(bench, "run each its own", [_task(memory=memory) for memory in own])
        own, equal = (bench.steps[f"run {how}"].cpu_seconds for how in ("each its own", "equal"))
        if count < size:
            work = f"{count:,} tasks, each with its own memory"
            text = f"{own:.2f} s of the head's time; {equal:.2f} s when equal"
            bench.findings.append(Finding(work, text, "2 times", own <= 2 * equal))


@shape(30_000)
def grid(bench, size):
    axes = {"x": f"1-{size // 10}", "y": list("abcdefghij")}
    job = _run(bench, "run", [_task("{x}", "{y}", grid=axes)])
    _read_one_task(bench, job, 1, "ended", index=2)
    _read_everything(bench, job)


@shape(10_000)
def counterparts(bench, size):
    sweep = _indices(size)
    pair = [_task(name="a", sweep=sweep), _task(sweep=sweep, depend_each=["a"])]
    _run(bench, "run with depend_each", pair)
    first = bench.call(_job(pair[:1], hold=True)).job.id
    second = bench.call(_job(pair[:1], after_each=[first])).job.id
    with bench.step("run with after_each, every second cancelled"):
        bench.call(r.Cancel(r.Instances(first, 1, _indices(size, 2))))
        bench.call(r.ModifyJob(first, JobSpec(hold=False)))
        assert bench.call(r.WaitJob(second, 300))[0].counts["Finished"] == size // 2


@shape(3000)
def audit(bench, size):
    with bench.step("write"):
        for number in range(size):
            bench.call(r.SetEnv({"A": str(number)}))
    with bench.step("read all"):
        after = 0
        while after is not None:
            after = bench.call(ReadAudit(after=after)).cursor
    bench.flat("read one user's", ReadAudit(user="nobody"))


@shape(3000)
def restart(bench, size):
    """The last shape, since it leaves its jobs, and the second client knows only the first head."""

    def start_anew():
        bench.live.head.stop()
        return memory_mib(bench.live.start_head().head.pid)

    empty, usual = start_anew(), tuple(f"VARIABLE_{n}={'x' * 100}" for n in range(100))
    for number in range(size):
        origin = Origin(cwd="/", env=(*usual, f"NUMBER={number}"))
        bench.call(r.CreateJob(JobSpec(tasks=[_task()], hold=True), origin))
    before = memory_mib(bench.live.head.pid) - empty
    after = start_anew() - empty
    work = f"restart with {size:,} jobs whose environments nearly match"
    text = f"they take {after:.0f} MiB; {before:.0f} MiB before it"
    bench.findings.append(Finding(work, text, "no more", after <= before))
