"""One job: its tasks, a sweep's instances, their attempts and their output."""

from collections.abc import Mapping

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import DataTable, Footer

from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.console.manager import actions
from hpcnode.console.manager.output import Tail
from hpcnode.console.manager.pages import JobPage
from hpcnode.console.manager.remote import Remote
from hpcnode.console.manager.widgets import CommandLine, KeyedTable, Lines
from hpcnode.console.status.sections import heading, table
from hpcnode.model.errors import HpcnodeError, NotPermitted
from hpcnode.model.states import State
from hpcnode.model.sweep import Sweep
from hpcnode.model.text import plural
from hpcnode.model.units import rough_duration, rough_size
from hpcnode.model.views import AttemptView, JobStats, JobView, TaskView
from hpcnode.protocol import requests
from hpcnode.protocol.gpus import ReadJobStats
from hpcnode.protocol.requests import Instances

_PAGE = 200
_ATTEMPTS = 4
_SHOWN_STATES: tuple[list[State], ...] = ([], [State.FAILED], [State.RUNNING])
_TASK_COLUMNS = [
    Column("Task"),
    Column("Name", least=10, spare=1),
    Column("State"),
    Column("Progress", spare=1),
    Column("Done", right=True, spare=2),
    Column("Tries", right=True, spare=4),
    Column("Nodes", least=8, spare=3),
    Column("Time", right=True),
    Column("Message", least=14),
]
_ATTEMPT_COLUMNS = [
    Column(""),
    Column("node", least=8),
    Column("time", right=True),
    Column("CPU", right=True),
    Column("memory", right=True),
    Column("outcome", least=12),
]


def elapsed(view: JobView | TaskView | AttemptView, now: float) -> str:
    if view.started_at is None:
        return ""
    return d.span(
        (view.ended_at.timestamp() if view.ended_at else now) - view.started_at.timestamp()
    )


def progress(counts: Mapping[str, int], width: int) -> tuple[Cell, Cell]:
    """A bar and its figures, where there is more than one thing to do."""
    size, failed = sum(counts.values()), counts.get(State.FAILED, 0)
    ended = failed + counts.get(State.FINISHED, 0)
    if size < 2:
        return None, None
    return d.progress(ended, failed, size, width), f"{d.compact(ended)}/{d.compact(size)}"


def _use_now(stats: JobStats) -> str:
    parts = [
        f"{stats.cores_busy:.1f} of {plural(stats.cores, 'core')}",
        rough_size(stats.memory_bytes),
    ]
    if stats.gpus:
        memory = rough_size(stats.gpu_memory_bytes)
        parts.append(f"{stats.gpus_busy:.2f} of {stats.gpus:g} GPUs with {memory}")
    return f"In use now: {', '.join(parts)}"


class TasksPage(JobPage):
    BINDINGS = [
        Binding("escape", "back", "Back"),
        Binding("c", "cancel", "Cancel"),
        Binding("r", "requeue", "Requeue"),
        Binding("m", "edit(False)", "Modify job"),
        Binding("f", "next_states", "Filter"),
        Binding("o", "widen", "Output"),
        Binding("left_square_bracket", "turn(False)", show=False),
        Binding("right_square_bracket", "turn(True)", show=False),
    ]

    def __init__(self, remote: Remote, job: int) -> None:
        super().__init__(remote)
        self._job = job
        self._sweep: int | None = None  # the task whose instances are listed
        self._states = 0
        self._after: list[tuple[int, int]] = []  # the last row of each earlier page
        self._rows: dict[str, TaskView] = {}
        self._has_more = False
        self._tail: Tail | None = None
        self._stats: JobStats | None = None
        self._is_measuring = False

    def compose(self) -> ComposeResult:
        yield Lines(id="summary")
        yield KeyedTable(_TASK_COLUMNS, id="tasks")
        yield Lines(id="attempts")
        yield Lines(id="output-title")
        with VerticalScroll(id="output-box"):
            yield Lines(id="output")

    def on_mount(self) -> None:
        self.query_one("#output-box").anchor()
        self.query_one(KeyedTable).focus()

    def _chosen(self) -> TaskView | None:
        return self._rows.get(self.query_one(KeyedTable).chosen or "")

    def target(self) -> Instances:
        task = self._chosen()
        return _instances(task) if task else Instances(self._job)

    async def load(self) -> None:
        states, sweep = _SHOWN_STATES[self._states], self._sweep
        after = self._after[-1] if self._after else None
        query = requests.ListTasks(self._job, sweep, sweep is not None, states, after, _PAGE + 1)
        job, tasks = (
            await self.remote.ask(requests.ViewJob(self._job)),
            await self.remote.ask(query),
        )
        why = await self.remote.ask(requests.WhyJob(job.id)) if job.state is State.QUEUED else None
        now, self._has_more = self.remote.feed.now, len(tasks) > _PAGE
        self._rows = {actions.address(_instances(task))[1]: task for task in tasks[:_PAGE]}
        self.query_one(KeyedTable).show(
            {k: _task_row(k, task, now) for k, task in self._rows.items()}
        )
        notes = [f"Only {states[0]}: f changes that."] if states else []
        if self._has_more:
            notes.append("Press ] for more rows.")
        if after:
            notes.append("Press [ for earlier ones.")
        summary = _summary(job, why.message if why else job.message, now, self.size.width)
        if job.state is State.RUNNING and self._stats:
            summary.append(plain(_use_now(self._stats)))
        if job.state is State.RUNNING and not self._is_measuring:
            self._is_measuring = True
            self.run_worker(self._measure(), group="stats")
        if notes:
            summary.append(plain(" ".join(notes), "dim"))
        self.query_one("#summary", Lines).show(summary)
        await self._load_chosen()
        if job.state is State.RUNNING:
            self.reload(at_once=False)  # Output grows without the head's knowing.

    async def _measure(self) -> None:
        """Apart from the page, which must not wait for the nodes."""
        try:
            self._stats = await self.remote.ask(ReadJobStats(self._job))
        except HpcnodeError:
            self._stats = None
        finally:
            self._is_measuring = False

    async def _load_chosen(self) -> None:
        task, width = self._chosen(), self.size.width - 2
        attempts, output = self.query_one("#attempts", Lines), self.query_one("#output", Lines)
        if task is None:
            attempts.show([])
            output.show([])
            return
        number, is_whole_sweep = actions.address(_instances(task))[1], _is_whole_sweep(task)
        follow = [] if task.state.has_ended else ["--follow"]
        self.spell("job", "output", number, *follow)
        self.query_one("#output-title", Lines).show([heading(f"Output of {number}")])
        if is_whole_sweep:
            attempts.show([plain(f"Sweep {task.sweep}. Enter lists its instances.", "dim")])
        else:
            task = await self.remote.ask(requests.ViewTask(task.job_id, task.id, task.index))
            rows = [_attempt_row(each, self.remote.feed.now) for each in task.history[-_ATTEMPTS:]]
            total = len(task.history)
            attempts.show(table("Attempts", _ATTEMPT_COLUMNS, rows, width, total) if rows else [])
        if self._tail is None or self._tail.key != (task.job_id, task.id, task.index):
            self._tail = Tail(task.job_id, task.id, task.index, is_whole_sweep)
            self.query_one("#output-box").anchor()
        tail, is_running, count = self._tail, task.state is State.RUNNING, task.attempts
        try:
            await self.remote.run(lambda head: tail.update(head, is_running, count))
        except NotPermitted as refusal:
            output.show([plain(refusal, "dim")])
            return
        nothing = "None. What goes to a file is not kept." if task.state.has_ended else "None yet."
        output.show(tail.lines() or [plain(nothing, "dim")])

    @on(DataTable.RowHighlighted)
    def _moved(self) -> None:
        self.reload()

    @on(DataTable.RowSelected)
    def _open(self) -> None:
        if (task := self._chosen()) and _is_whole_sweep(task):
            self._list(task.id, self._states)

    def _list(self, sweep: int | None, states: int) -> None:
        self._sweep, self._states, self._after = sweep, states, []
        self.query_one(KeyedTable).move_cursor(row=0)
        self.reload()

    def action_back(self) -> None:
        if self.has_class("output-only"):
            self.action_widen()
        elif self._sweep is None:
            self.app.pop_screen()
        else:
            self._list(None, 0)

    def action_next_states(self) -> None:
        self._list(self._sweep, (self._states + 1) % len(_SHOWN_STATES))

    def action_widen(self) -> None:
        self.toggle_class("output-only")
        self.query_one("#output-box" if self.has_class("output-only") else "#tasks").focus()

    def action_turn(self, onward: bool) -> None:
        if onward and self._has_more:
            last, self._has_more = list(self._rows.values())[-1], False
            self._after.append((last.id, -1 if last.index is None else last.index))
        elif not onward and self._after:
            self._after.pop()
        self.reload()


class JobScreen(Screen[None]):
    def __init__(self, remote: Remote, job: int) -> None:
        super().__init__()
        self._page = TasksPage(remote, job)

    def compose(self) -> ComposeResult:
        yield Lines(classes="title")
        yield self._page
        yield CommandLine(classes="last")
        yield Footer(compact=True)


def _is_whole_sweep(task: TaskView) -> bool:
    return bool(task.sweep) and task.index is None


def _instances(task: TaskView) -> Instances:
    indices = None if task.index is None else Sweep.of([range(task.index, task.index + 1)])
    return Instances(task.job_id, task.id, indices)


def _summary(job: JobView, message: str, now: float, width: int) -> list[Text]:
    limit = f" of {d.span(job.runtime_seconds)}" if job.runtime_seconds else ""
    facts = [job.owner, job.project, f"{job.priority} priority", job.site and f"at {job.site}"]
    if job.nodes:
        nodes = ", ".join(job.nodes) if len(job.nodes) < 4 else plural(len(job.nodes), "node")
        facts += [f"{plural(job.cores, 'core')} on {nodes}"]
    facts += [elapsed(job, now) + limit] if job.started_at else []
    title = plain(f"Job {job.id}  {job.name}", "bold")
    title.truncate(max(20, width - 20), overflow="ellipsis")
    lines = [Text.assemble(title, "  ", d.state_text(job.state))]
    lines.append(plain(" · ".join(filter(None, facts)), "dim"))
    if bar := progress(job.counts, min(40, width // 4))[0]:
        counts = [(f"  {n:,} {s}", d.STATE_STYLES[s]) for s, n in job.counts.items() if n]
        lines.append(Text.assemble(bar if isinstance(bar, Text) else "", *counts))
    if message:
        style = {State.FAILED: d.BAD, State.QUEUED: d.WARN}.get(job.state, "")
        lines.append(plain(message[:400], style))
    return lines


def _task_row(number: str, task: TaskView, now: float) -> list[Cell]:
    return [
        *(plain(number, "dim"), task.name, d.state_text(task.state), *progress(task.counts, 10)),
        *(task.attempts or None, ",".join(task.nodes[:8]), elapsed(task, now)),
        plain(task.message, "dim"),
    ]


def _attempt_row(attempt: AttemptView, now: float) -> list[Cell]:
    start = attempt.number, attempt.node, elapsed(attempt, now)
    if attempt.cause is None:
        return [*start, None, None, plain("running", d.ACCENT)]
    is_good = attempt.cause == "success"
    outcome = plain(
        attempt.message or attempt.cause.replace("_", " "), d.GOOD if is_good else d.BAD
    )
    return [
        *start,
        rough_duration(attempt.cpu_seconds),
        rough_size(attempt.peak_memory_bytes),
        outcome,
    ]
