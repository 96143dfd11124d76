"""Building a job: its terms, its tasks, and what each instance would run."""

import os
from contextlib import suppress

from msgspec import structs
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Input

from hpcnode.client import submission
from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.console.manager import lines
from hpcnode.console.manager.dialogs import Dialog, Done
from hpcnode.console.manager.drafts import MORE, Draft, preview
from hpcnode.console.manager.remote import Action, Remote
from hpcnode.console.manager.widgets import (
    CommandLine,
    Fields,
    KeyedTable,
    Lines,
    TickBox,
    text_box,
)
from hpcnode.formats.job_toml import write_job_toml
from hpcnode.formats.jobfile import read_job_file
from hpcnode.model.checks.validation import check_job
from hpcnode.model.errors import BadInput, HpcnodeError
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.text import quoted

MOST_TASKS = 500

_JOB_FIELDS = [
    ("name", "Name", ""),
    ("project", "Project", ""),
    ("cores", "Cores", "as its tasks need"),
    ("runtime", "Time limit", "none, or like 2h"),
    ("priority", "Priority", "Normal"),
    ("exclusive", "Exclusive", "true, or false to share"),
    (MORE, "More terms", "like template=Short after=7 license=abaqus:2"),
]
_TASK_FIELDS = [
    ("command", "Command", "like ./solve --seed {index}"),
    ("name", "Name", ""),
    ("depend", "After tasks", "names, like map,sort"),
    ("sweep", "Sweep", "like 1-100, for {index}"),
    ("items", "Each line of", "a file, for {item}"),
    ("cores", "Cores", "1"),
    ("memory", "Memory", "no limit, or like 8G"),
    ("gpus", "GPUs", "0"),
    ("stdout", "Output file", "kept by the head"),
    (MORE, "More terms", "like retries=2 env=MODE=fast"),
]
_COLUMNS = [
    Column("#", right=True),
    Column("Name", least=8),
    Column("After", least=8, spare=2),
    Column("Sweep", least=8, spare=1),
    Column("Command", least=16),
]


def read_for_form(path: str) -> tuple[JobSpec, list[str]]:
    spec, warnings = read_job_file(path)
    check_size(spec)
    return spec, warnings


def check_size(spec: JobSpec) -> None:
    if len(spec.tasks) > MOST_TASKS:
        raise BadInput(
            f"The job has {len(spec.tasks):,} tasks, and the form holds {MOST_TASKS}.",
            "Edit it as a job file, and use `hpcnode job submit --file`.",
        )


def _save(path: str, spec: JobSpec, may_replace: bool) -> None:
    if os.path.lexists(path) and not may_replace:
        raise BadInput(f"{quoted(path)} exists.", "Choose another name, or tick Replace.")
    target = os.path.realpath(path)
    unfinished = f"{target}.{os.getpid()}.part"
    try:
        with open(unfinished, "x", encoding="utf-8") as file:
            file.write(write_job_toml(spec))
        os.replace(unfinished, target)
    except OSError as error:
        if os.path.exists(unfinished):
            os.unlink(unfinished)
        raise BadInput(f"{quoted(path)} cannot be written: {error.strerror}.") from None


def _task_draft(task: TaskSpec) -> Draft[TaskSpec]:
    return Draft(task, [field[0] for field in _TASK_FIELDS])


class JobForm(Screen[None]):
    BINDINGS = [
        Binding("escape", "leave", "Back"),
        Binding("ctrl+s", "submit", "Submit"),
        Binding("ctrl+n", "add_task", "Add task"),
        Binding("ctrl+r", "remove_task", "Remove task"),
        Binding("ctrl+o", "open", "Open"),
        Binding("ctrl+f", "save", "Save file", priority=True),
    ]
    AUTO_FOCUS = "#task-command"

    def __init__(self, remote: Remote, spec: JobSpec | None = None, path: str = "") -> None:
        super().__init__()
        self._remote = remote
        self._is_submitting = False
        self._take(spec or JobSpec(), path)

    def _take(self, spec: JobSpec, path: str) -> None:
        self._job = Draft(spec, [field[0] for field in _JOB_FIELDS])
        self._tasks = [_task_draft(task) for task in spec.tasks or [TaskSpec()]]
        self._current = 0
        self._path, self._in_file = path, spec
        self._kept_texts = self._texts()

    def _texts(self) -> list[dict[str, str]]:
        return [dict(self._job.texts), *(dict(draft.texts) for draft in self._tasks)]

    def compose(self) -> ComposeResult:
        yield Lines(classes="title")
        with VerticalScroll(id="form", can_focus=False):
            with Vertical(id="editor"):
                yield Fields(self._job, _JOB_FIELDS, id="job")
                yield KeyedTable(_COLUMNS, id="drafts")
                yield Fields(self._tasks[0], _TASK_FIELDS, id="task")
                yield Lines(id="preview")
            yield Lines(id="file")
        yield Lines(id="problem")
        with VerticalScroll(id="submission", can_focus=False):
            yield CommandLine()
        yield Footer(compact=True)

    def on_mount(self) -> None:
        self.query_one("#job").border_title = "Job"
        self.query_one("#drafts").border_title = "Tasks"
        self.query_one("#preview").border_title = "Preview"
        self.query_one("#file").border_title = "As a job file"
        self._choose(0)

    def spec(self) -> JobSpec:
        tasks = []
        for number, draft in enumerate(self._tasks, 1):
            try:
                tasks.append(draft.spec())
            except BadInput as error:
                raise BadInput(f"Task {number}: {error.cause}", error.remedy) from None
        job = self._job.spec()
        job = structs.replace(
            job, tasks=[] if tasks == [TaskSpec()] and job.run_until_canceled else tasks
        )
        check_job(job)
        return job

    def _line(self, spec: JobSpec) -> str | None:
        if self._path and spec == self._in_file:
            return self._remote.line("job", "submit", *lines.option("file", self._path))
        return self._remote.submission(spec)

    def _complain(self, words: object, style: str = "") -> None:
        self.query_one("#problem", Lines).show([plain(words, style)])
        self.query_one("#problem").display = bool(words)

    @on(Input.Changed)
    def _review(self) -> None:
        rows: dict[str, list[Cell]] = {
            str(number): [number + 1, *(t.texts[n] for n in ("name", "depend", "sweep", "command"))]
            for number, t in enumerate(self._tasks)
        }
        self.query_one(KeyedTable).show(rows)
        self.query_one(KeyedTable).display = len(rows) > 1
        shown, line = [], None
        with suppress(BadInput):
            shown = preview(self._tasks[self._current].spec())
        try:
            spec = self.spec()
        except BadInput as error:
            is_blank = not any(text for texts in self._texts() for text in texts.values())
            if is_blank:
                self._complain("Type a command to begin.", "dim")
            else:
                self._complain(error, "")
        else:
            line = self._line(spec)
            advice = "Only a job file can say this. Save it, and its command line shows here."
            self._complain(None if line else advice, "dim")
            self.query_one("#file", Lines).show(_first_lines(spec))
        self.query_one("#preview", Lines).show(shown[1:])
        self.query_one("#preview").border_title = f"Preview of {shown[0]}" if shown else ""
        self.query_one("#preview").display = bool(shown)
        self.query_one(CommandLine).spell(line or "")
        self.query_one("#submission").display = bool(line)

    def _choose(self, number: int) -> None:
        self._current = number
        fields = self.query_one("#task", Fields)
        fields.edit(self._tasks[number])
        fields.border_title = f"Task {number + 1}"
        self._review()
        with self.prevent(DataTable.RowHighlighted):
            self.query_one(KeyedTable).move_cursor(row=number)

    @on(DataTable.RowHighlighted)
    def _moved(self) -> None:
        if (row := self.query_one(KeyedTable).cursor_row) != self._current:
            self._choose(row)

    @on(Input.Submitted)
    @on(DataTable.RowSelected)
    def _next_field(self) -> None:
        self.focus_next()

    def action_add_task(self) -> None:
        self._tasks.append(_task_draft(TaskSpec()))
        self._choose(len(self._tasks) - 1)
        self.query_one("#task-command").focus()

    def action_remove_task(self) -> None:
        del self._tasks[self._current]
        self._tasks = self._tasks or [_task_draft(TaskSpec())]
        self._choose(min(self._current, len(self._tasks) - 1))

    def action_submit(self) -> None:
        if not self._is_submitting:
            self._is_submitting = True
            self._submit()

    @work
    async def _submit(self) -> None:
        try:
            spec = self.spec()
            accepted = await self._remote.run(lambda head: submission.create_job(head, spec))
        except HpcnodeError as error:
            self._is_submitting = False
            self._complain(error, f"bold {d.BAD}")
            return
        number = accepted.job.id
        line = self._line(spec) or self._remote.line("job", "export", number)
        self.app.post_message(Done(line, f"Submitted job {number}.", accepted.warnings))
        self.dismiss()

    def action_save(self) -> None:
        name = self._path if self._path.endswith(".toml") else "job.toml"
        box = text_box(plain(name).plain, id="path")
        replace = TickBox("Replace it if it exists", id="replace")

        def plan() -> Action:
            spec, path, may_replace = self.spec(), _path_in(box), replace.value

            def perform(_: object) -> None:
                _save(path, spec, may_replace)
                self._path, self._in_file, self._kept_texts = path, spec, self._texts()

            line = self._remote.line("job", "submit", *lines.option("file", path))
            return Action(line, f"Saved {path}.", perform)

        question = "Save as a job file, which this line then submits"
        dialog = Dialog(self._remote, question, "Save", plan, box, replace)
        self.app.push_screen(dialog, lambda _: self._review())

    def action_open(self) -> None:
        box = text_box(hint="A job file, in TOML or XML", id="path")
        found: list[tuple[str, JobSpec, list[str]]] = []

        def plan() -> Action:
            path = _path_in(box)
            line = self._remote.line("manager", *lines.option("file", path))
            return Action(
                line, f"Opened {path}.", lambda _: found.append((path, *read_for_form(path)))
            )

        def opened(_: bool | None) -> None:
            for path, spec, warnings in found:
                self._take(spec, path)
                self.query_one("#job", Fields).edit(self._job)
                self._choose(0)
                for warning in warnings[:5]:
                    self.notify(warning, severity="warning")

        question = "Start from a job file, in place of what the form holds"
        self.app.push_screen(Dialog(self._remote, question, "Open", plan, box), opened)

    def action_leave(self) -> None:
        def answered(is_agreed: bool | None) -> None:
            if is_agreed:
                self.dismiss()

        if self._is_submitting:
            return
        if self._texts() == self._kept_texts:
            self.dismiss()
            return
        nothing = Action("", "", lambda _: None)
        question = "This job is neither submitted nor saved. Discard it?"
        self.app.push_screen(Dialog(self._remote, question, "Discard", lambda: nothing), answered)


def _path_in(box: Input) -> str:
    if not box.value.strip():
        raise BadInput("Name a file.")
    return os.path.expanduser(box.value.strip())


def _first_lines(spec: JobSpec) -> list[Cell]:
    """Of the job file. Long lists are cut first, since this runs at every key."""
    tasks = [
        structs.replace(
            task,
            items=task.items and task.items[:60],
            rows=task.rows and {name: values[:60] for name, values in task.rows.items()},
        )
        for task in spec.tasks[:20]
    ]
    text = write_job_toml(structs.replace(spec, tasks=tasks)).split("\n", 60)[:60]
    return [plain(line[:200], d.ACCENT if line[:1] == "[" else "") for line in text]
