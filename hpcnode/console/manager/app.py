"""The manager's application: its tabs, its title line and its colours."""

from typing import Any

from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual import on
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.message import Message
from textual.theme import Theme
from textual.widgets import Footer, TabbedContent, TabPane

from hpcnode.console import drawing as d
from hpcnode.console.manager.cluster import NodesPage, ParamsPage, StatusPage, TemplatesPage
from hpcnode.console.manager.dialogs import Done
from hpcnode.console.manager.form import JobForm, read_for_form
from hpcnode.console.manager.jobs import JobsPage
from hpcnode.console.manager.pages import Page
from hpcnode.console.manager.remote import Remote
from hpcnode.console.manager.widgets import CommandLine, KeyedTable, Lines
from hpcnode.console.status.frame import headline
from hpcnode.model.text import plural, printable

_PAGES = {
    "Jobs": JobsPage,
    "Nodes": NodesPage,
    "Status": StatusPage,
    "Parameters": ParamsPage,
    "Templates": TemplatesPage,
}
_THEME = Theme(
    name="hpcnode",
    primary="#5fb8c9",
    accent="#5fb8c9",
    warning="#e0b968",
    error="#e8797f",
    success="#8cc084",
    foreground="#d5dae2",
    background="#181c23",
    surface="#181c23",
    panel="#252b36",
    variables={"footer-key-foreground": "#5fb8c9", "footer-background": "#181c23"},
)
# Black, red, green, yellow, blue, magenta, cyan and white, for what `drawing` names.
_COLOURS = [
    *((24, 28, 35), (232, 121, 127), (140, 192, 132), (224, 185, 104)),
    *((106, 148, 212), (190, 144, 212), (95, 184, 201), (213, 218, 226)),
]
PALETTE = TerminalTheme(_COLOURS[0], _COLOURS[7], _COLOURS, [(84, 94, 110), *_COLOURS[1:]])


class ClusterChanged(Message):
    pass


class Manager(App[None]):
    TITLE = "hpcnode manager"
    CSS_PATH = "manager.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "KeyedTable"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (130, "wide")]
    VERTICAL_BREAKPOINTS = [(0, "low"), (36, "tall")]
    BINDINGS = [
        Binding("n", "new_job", "New job"),
        Binding("q", "leave", "Quit"),
        Binding("ctrl+y", "copy_line", show=False),
        *(
            Binding(str(n), f"tab('{name.lower()}')", show=False)
            for n, name in enumerate(_PAGES, 1)
        ),
    ]

    def __init__(self, scheduler: str | None = None, file: str | None = None) -> None:
        super().__init__()
        self._file = (file, *read_for_form(file)) if file is not None else None
        self.remote = Remote(scheduler)
        self.register_theme(_THEME)
        self.theme = _THEME.name
        self.ansi_theme_dark = PALETTE

    def compose(self) -> ComposeResult:
        yield Lines(classes="title")
        with TabbedContent():
            for number, (name, page) in enumerate(_PAGES.items(), 1):
                with TabPane(f"{number} {name}", id=name.lower() + "-tab"):
                    yield page(self.remote)
        yield CommandLine(classes="last")
        yield Footer(compact=True)

    def on_mount(self) -> None:
        def on_change() -> None:
            self.post_message(ClusterChanged())

        self.remote.feed.start(on_change)
        self.set_interval(1, self._tick)
        self.screen_change_signal.subscribe(self, lambda _: self._cluster_changed())
        if self._file:
            path, spec, warnings = self._file
            self.push_screen(JobForm(self.remote, spec, path))
            for warning in warnings[:5]:
                self.notify(warning, severity="warning")

    def on_unmount(self) -> None:
        self.remote.close()

    def notify(self, message: str, **options: Any) -> None:
        """Messages hold users' text."""
        options["markup"] = False
        super().notify(printable(message), **options)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("tab", "new_job"):
            return len(self.screen_stack) == 1
        # A stray key must not lose a job that is half built.
        return action != "leave" or not any(isinstance(s, JobForm) for s in self.screen_stack)

    def _visible_pages(self) -> list[Page]:
        if len(self.screen_stack) != 1:
            return list(self.screen.query(Page)) if self.screen_stack else []
        panes = [tabs.active_pane for tabs in self.screen.query(TabbedContent)]
        return [page for pane in panes if pane for page in pane.query(Page)]

    def _tick(self) -> None:
        """Times on the screen move on, though a long job changes nothing at the head."""
        if self.remote.feed.snapshot.overview.running_count:
            self._cluster_changed()

    @on(ClusterChanged)
    def _cluster_changed(self) -> None:
        for page in self._visible_pages():
            page.reload(at_once=False)
        remote, overview = self.remote, self.remote.feed.snapshot.overview
        who = d.plain(f"  {remote.user_with_rights}", "dim")
        if remote.feed.trouble:
            title, who = d.plain(f"! {remote.feed.trouble}", f"bold {d.BAD}"), Text()
        else:
            title = headline(overview)
            if overview.faults:
                who = d.plain(f"  ! {plural(len(overview.faults), 'fault')}: see 3", d.BAD)
        line = Text.assemble(d.fitted(title, self.size.width - 2 - who.cell_len), who)
        lines = [line]
        if overview.notice:
            notice = d.plain(f"Notice: {overview.notice}", d.WARN)
            lines.append(d.fitted(notice, self.size.width - 2))
        for screen in self.screen_stack:
            for widget in screen.query(".title").results(Lines):
                widget.show(lines)

    def on_resize(self) -> None:
        self.call_after_refresh(self._cluster_changed)

    @on(Page.Spelt)
    def _spell(self, event: Page.Spelt) -> None:
        for line in event.page.screen.query(".last").results(CommandLine):
            line.spell(event.line)

    @on(Done)
    def _done(self, event: Done) -> None:
        if not event.sentence:
            return
        self.notify(event.sentence, timeout=3)
        for warning in event.warnings[:5]:
            self.notify(warning, severity="warning")
        for screen in self.screen_stack:
            for line in screen.query(".last").results(CommandLine):
                line.spell(event.line.replace("\n", " "))

    def action_leave(self) -> None:
        self.exit()

    def action_copy_line(self) -> None:
        self.screen.query_one(CommandLine).on_click()

    def action_new_job(self) -> None:
        self.push_screen(JobForm(self.remote))

    def action_tab(self, name: str) -> None:
        self.screen.set_focus(None)  # or the page that has it would stay in front
        self.query_one(TabbedContent).active = f"{name}-tab"

    @on(TabbedContent.TabActivated)
    def _focus_page(self, event: TabbedContent.TabActivated) -> None:
        page = event.pane.query_one(Page)
        (page.query(KeyedTable) or [page])[0].focus()
