"""The list of jobs, and its filter."""

import shlex
from typing import Any

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.widgets import Checkbox, DataTable, Input, Select

from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.console.manager import lines
from hpcnode.console.manager.job import JobScreen, elapsed, progress
from hpcnode.console.manager.pages import JobPage
from hpcnode.console.manager.widgets import KeyedTable, Lines, TickBox, text_box
from hpcnode.model.states import State
from hpcnode.model.views import JobView
from hpcnode.protocol.requests import Instances, ListJobs

_PAGE = 200
_STATES = {
    "All states": [],
    "Active": [State.QUEUED, State.RUNNING],
    **{state.value: [state] for state in State},
}
_KEYS = ("owner", "project", "template")
_COLUMNS = [
    Column("Job", right=True),
    Column("Name", least=14),
    Column("Owner", least=8, spare=1),
    Column("Project", least=8, spare=6),
    Column("State"),
    Column("Priority", spare=6),
    Column("Progress"),
    Column("Done", right=True, spare=3),
    Column("Cores", right=True, spare=4),
    Column("Submitted", spare=7),
    Column("Time", right=True),
    Column("Message", least=15),
]


def read_filter(text: str) -> dict[str, Any]:
    """Fields of `ListJobs`: a number is an id, KEY:VALUE is that, and other words start a name."""
    try:
        words = shlex.split(text.replace("\\", "\\\\"))  # as in DOMAIN\name
    except ValueError:
        words = text.split()  # a quote that is still being typed
    fields: dict[str, Any] = {}
    name = []
    for word in words:
        key, has_value, value = word.partition(":")
        if has_value and key.lower() in _KEYS:
            fields |= {key.lower(): value} if value else {}
        elif word.isascii() and word.isdigit() and len(word) < 19:
            fields.setdefault("ids", []).append(int(word))
        else:
            name.append(value if has_value and key.lower() == "name" else word)
    return fields | ({"name_prefix": " ".join(name)} if name else {})


class JobsPage(JobPage):
    BINDINGS = [
        Binding("slash", "filter", "Filter"),
        Binding("c", "cancel", "Cancel"),
        Binding("r", "requeue", "Requeue"),
        Binding("m", "edit(False)", "Modify"),
        Binding("y", "edit(True)", "Copy"),
        Binding("s", "submit", "Submit", show=False),
        Binding("escape", "to_list", show=False),
        Binding("left_square_bracket", "turn(False)", show=False),
        Binding("right_square_bracket", "turn(True)", show=False),
    ]

    def compose(self) -> ComposeResult:
        self._before: list[int] = []  # the last id of each newer page
        self._oldest: int | None = None  # on this page, if there are older ones
        with Horizontal(id="filters"):
            yield text_box(hint="/ name, id, owner:NAME or project:NAME", id="filter")
            yield Select(
                [(name, name) for name in _STATES], allow_blank=False, compact=True, id="states"
            )
            yield TickBox("Mine", id="mine")
        yield KeyedTable(_COLUMNS, id="jobs")
        yield Lines(id="note")

    def target(self) -> Instances | None:
        chosen = self.query_one(KeyedTable).chosen
        return Instances(int(chosen)) if chosen else None

    async def load(self) -> None:
        fields = read_filter(self.query_one(Input).value)
        if self.query_one(Checkbox).value:
            fields["owner"] = self.remote.user
        states = _STATES[str(self.query_one(Select).value)]
        before = self._before[-1] if self._before else None
        found = await self.remote.ask(
            ListJobs(**fields, states=states, before_id=before, limit=_PAGE + 1)
        )
        jobs, has_more = found[::-1][:_PAGE], len(found) > _PAGE
        self._oldest = jobs[-1].id if has_more else None
        now = self.remote.feed.now
        self.query_one(KeyedTable).show(
            {str(job.id): _row(job, now, self.size.width) for job in jobs}
        )
        notes = []
        if has_more:
            notes.append("Press ] for older jobs.")
        if before:
            notes.append("Press [ for newer ones.")
        if not jobs:
            notes.append("No job matches." if fields or states else "No jobs yet. n makes one.")
        self.query_one("#note", Lines).show([" ".join(notes)])
        self.query_one("#note").display = bool(notes)
        self.spell(*_same_list(fields, states))

    @on(Input.Changed)
    @on(Select.Changed)
    @on(Checkbox.Changed)
    def _filter_changed(self) -> None:
        self._before.clear()
        self.reload()

    def action_turn(self, to_older: bool) -> None:
        if to_older and self._oldest:
            self._before.append(self._oldest)
            self._oldest = None
        elif not to_older and self._before:
            self._before.pop()
        self.reload()

    def action_filter(self) -> None:
        self.query_one(Input).focus()

    @on(Input.Submitted)
    def action_to_list(self) -> None:
        self.query_one(KeyedTable).focus()

    @on(DataTable.RowSelected)
    def _open(self) -> None:
        if target := self.target():
            self.app.push_screen(JobScreen(self.remote, target.job))


def _same_list(fields: dict[str, Any], states: list[State]) -> list[str]:
    """The words of the command that lists the same jobs, if there is one."""
    if not fields.keys() <= set(_KEYS):
        return []
    words = ["job", "list", "--all"]
    if states:
        words += ["--state", ",".join(states)]
    return words + [word for name, value in fields.items() for word in lines.option(name, value)]


def _row(job: JobView, now: float, width: int) -> list[Cell]:
    submitted = job.submitted_at.astimezone().strftime("%b %d %H:%M") if job.submitted_at else ""
    return [
        *(plain(job.id, "dim"), job.name, job.owner, job.project),
        *(d.state_text(job.state), job.priority),
        *progress(job.counts, 8 if width < 140 else 16),
        *(f"at {job.site}" if job.site else job.cores or None, plain(submitted, "dim")),
        *(elapsed(job, now), plain(job.message, "dim")),
    ]
