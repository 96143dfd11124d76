"""The pieces that the manager's screens are made of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.text import Text
from textual import events, on
from textual.app import ComposeResult
from textual.containers import Grid
from textual.widgets import Checkbox, DataTable, Input, Label, Static

from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.console.manager.drafts import MORE, Draft

_NO_CONTROLS = r"[^\x00-\x1f\x7f-\x9f]*"


class KeyedTable(DataTable[Text]):
    """It fits its columns to its width, and keeps the cursor on its row as rows come and go."""

    def __init__(self, columns: Sequence[Column], *, id: str) -> None:
        super().__init__(id=id, cursor_type="row", cursor_foreground_priority="renderable")
        self._declared = columns
        self._wanted: dict[str, list[Text]] = {}
        self._widths: dict[int, int] = {}

    @property
    def chosen(self) -> str | None:
        rows = self.ordered_rows
        return rows[self.cursor_row].key.value if self.cursor_row < len(rows) else None

    def show(self, rows: Mapping[str, Sequence[Cell]]) -> None:
        before, self._wanted = self._wanted, {k: list(map(d.as_text, r)) for k, r in rows.items()}
        self._lay_out(before)

    def on_resize(self, event: events.Resize) -> None:
        self._lay_out(self._wanted)

    def _lay_out(self, before: dict[str, list[Text]]) -> None:
        room = (
            (self.size.width or self.app.size.width) - d.GAP - self.styles.scrollbar_size_vertical
        )
        widths = d.column_widths(self._declared, list(self._wanted.values()), room)
        widths[max(widths)] += max(0, room - sum(widths.values()) - d.GAP * (len(widths) - 1))

        def fit(cell: Cell, at: int) -> Text:
            return d.fitted(cell, widths[at], right=self._declared[at].right)

        if widths == self._widths and list(before) == list(self._wanted):
            for key, row in self._wanted.items():
                for at in widths:
                    if row[at] != before[key][at] or row[at].style != before[key][at].style:
                        self.update_cell(key, str(at), fit(row[at], at))
            return
        chosen, place, scrolled = self.chosen, self.cursor_row, self.scroll_y
        self._widths = widths
        with self.prevent(DataTable.RowHighlighted):
            self.clear(columns=True)
            for at, width in widths.items():
                self.add_column(fit(self._declared[at].heading, at), width=width, key=str(at))
            for key, row in self._wanted.items():
                self.add_row(*(fit(row[at], at) for at in widths), key=key)
            self.scroll_y = self.scroll_target_y = scrolled
            is_kept = chosen is not None and chosen in self._wanted
            self.move_cursor(row=self.get_row_index(chosen or "") if is_kept else place)


class Lines(Static):
    """Text that is never read as markup."""

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes, markup=False)
        self.text = ""

    def show(self, lines: Iterable[Cell]) -> None:
        joined = Text("\n").join(map(d.as_text, lines))
        self.text = joined.plain
        self.update(joined)


class CommandLine(Lines):
    """A line for the shell. A click copies it."""

    line = ""

    def spell(self, line: str) -> None:
        self.line = line
        starts = ["$ ", *["  "] * line.count("\n")]
        parts = zip(starts, line.split("\n"), strict=True) if line else ()
        self.show(Text.assemble((start, "dim"), plain(part)) for start, part in parts)

    def on_click(self) -> None:
        if self.line:
            self.app.copy_to_clipboard(self.line)
            self.notify("Copied the command line.", timeout=2)


class TickBox(Checkbox):
    """Its mark comes and goes, where the usual one only changes colour."""

    BUTTON_INNER = " "

    def __init__(self, label: str, *, id: str) -> None:
        super().__init__(label, id=id, compact=True)

    def on_checkbox_changed(self) -> None:
        self.BUTTON_INNER = "✓" if self.value else " "
        self.refresh()


def text_box(value: str = "", hint: str = "", *, id: str) -> Input:
    return Input(value, hint, id=id, compact=True, restrict=_NO_CONTROLS, select_on_focus=False)


Field = tuple[str, str, str]  # a term, its label and a hint


class Fields(Grid):
    """Labelled boxes, two abreast, that write into a draft."""

    def __init__(self, draft: Draft[Any], fields: Sequence[Field], *, id: str) -> None:
        super().__init__(id=id)
        self._draft, self._fields = draft, fields

    def compose(self) -> ComposeResult:
        for name, label, hint in self._fields:
            yield Label(label, markup=False)
            box = text_box(self._draft.texts[name], hint, id=f"{self.id}-{name}")
            yield box.set_class(name in (MORE, "command"), "long")

    def edit(self, draft: Draft[Any]) -> None:
        self._draft = draft
        for box in self.query(Input):
            with box.prevent(Input.Changed):
                box.value = draft.texts[self._term_of(box)]

    def _term_of(self, box: Input) -> str:
        return (box.id or "").removeprefix(f"{self.id}-")

    @on(Input.Changed)
    def _write(self, event: Input.Changed) -> None:
        self._draft.texts[self._term_of(event.input)] = event.input.value
