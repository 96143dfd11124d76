"""The pages for the cluster itself: overview, nodes, parameters and templates."""

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.widgets import DataTable

from hpcnode.console import drawing as d
from hpcnode.console.drawing import Cell, Column, plain
from hpcnode.console.manager import actions
from hpcnode.console.manager.pages import Page
from hpcnode.console.manager.widgets import KeyedTable, Lines
from hpcnode.console.status.frame import frame
from hpcnode.console.status.nodes import as_people_count
from hpcnode.formats.templates import write_template_toml
from hpcnode.model.settings.params import Params
from hpcnode.model.terms import terms_of
from hpcnode.model.units import rough_size
from hpcnode.model.views import NodeView
from hpcnode.protocol import requests
from hpcnode.protocol.admission import ListTemplates
from hpcnode.protocol.overview import NodeSummary


class StatusPage(Page, can_focus=True):
    def compose(self) -> ComposeResult:
        yield Lines(id="frame")

    def on_resize(self) -> None:
        self.reload()

    async def load(self) -> None:
        feed, size = self.remote.feed, self.size
        if size.area:
            lines = frame(feed.snapshot.overview, feed.now, size.width - 2, size.height + 1)
            self.query_one(Lines).show(lines[1:])  # The title line is on every page already.
            self.spell("status")


class NodesPage(Page):
    BINDINGS = [
        Binding("a", "change('approve')", "Approve"),
        Binding("p", "change('pause')", "Pause"),
        Binding("r", "change('resume')", "Resume"),
    ]

    def compose(self) -> ComposeResult:
        columns = [
            *(Column("Node", least=10), Column("State")),
            *(Column("Cores"), Column("", right=True), Column("Busy", right=True, spare=3)),
            *(Column("Memory"), Column("", right=True, spare=2)),
            *(Column("GPUs", right=True, spare=1), Column("Message", least=12)),
        ]
        yield KeyedTable(columns, id="nodes")
        yield Lines(classes="details")

    async def load(self) -> None:
        nodes = sorted(self.remote.feed.snapshot.overview.nodes, key=as_people_count)
        table, bar = self.query_one(KeyedTable), 8 if self.size.width < 120 else 24
        table.show({node.name: _node_row(node, bar) for node in nodes})
        self.spell("node", "list")
        details = [plain("No nodes yet. `hpcnode node token` lets a machine join.", "dim")]
        if name := table.chosen:
            details = _node_details(*await self.remote.ask(requests.ListNodes([name])))
        self.query_one(Lines).show(details)

    @on(DataTable.RowHighlighted)
    def _moved(self) -> None:
        self.reload()

    def action_change(self, verb: str) -> None:
        if name := self.query_one(KeyedTable).chosen:
            self.app.push_screen(actions.change_node(self.remote, name, verb))


def _node_row(node: NodeSummary, bar: int) -> list[Cell]:
    has, given, used = node.capacity, node.allocated, node.used
    return [
        *(node.name, d.state_text(node.state), d.gauge(used.cores, given.cores, has.cores, bar)),
        *(f"{given.cores}/{has.cores}", f"{used.cores:.1f}"),
        *(d.gauge(used.memory, given.memory, has.memory, bar), rough_size(has.memory)),
        *(f"{given.gpus}/{has.gpus}" if has.gpus else None, plain(node.message, "dim")),
    ]


def _node_details(node: NodeView) -> list[Text]:
    speed = f"{node.speed_mhz} MHz" if node.speed_mhz else ""
    facts = (node.arch, speed, node.address, f"release {node.release}", node.containment)
    jobs = ", ".join(map(str, node.jobs[:20]))
    if len(node.jobs) > 20:
        jobs += ", ..."
    return [
        Text.assemble(plain(node.name, "bold"), "  ", plain(node.message)),
        plain(" · ".join(filter(None, facts)), "dim"),
        plain(f"Groups: {', '.join(node.groups)} · Jobs: {jobs or 'none'}", "dim"),
    ]


class ParamsPage(Page):
    BINDINGS = [Binding("m", "change", "Modify")]

    def compose(self) -> ComposeResult:
        self._values: dict[str, str] = {}
        columns = [Column("Parameter"), Column("Value", least=16), Column("Meaning", least=20)]
        yield KeyedTable(columns, id="params")
        yield Lines(classes="details")

    async def load(self) -> None:
        values, terms = await self.remote.ask(requests.ListParams()), terms_of(Params)
        self._values = {
            n: str(v).lower() if isinstance(v, bool) else str(v) for n, v in values.items()
        }
        meanings = {name: terms[name].help if name in terms else "" for name in values}
        table = self.query_one(KeyedTable)
        table.show(
            {n: [n, plain(v, d.ACCENT), plain(meanings[n], "dim")] for n, v in self._values.items()}
        )
        self.query_one(Lines).show([meanings.get(table.chosen or "")])
        self.spell("cluscfg", "params")

    @on(DataTable.RowHighlighted)
    def _moved(self) -> None:
        self.reload()

    @on(DataTable.RowSelected)
    def action_change(self) -> None:
        if name := self.query_one(KeyedTable).chosen:
            self.app.push_screen(
                actions.set_param(self.remote, name, plain(self._values[name]).plain)
            )


class TemplatesPage(Page):
    def compose(self) -> ComposeResult:
        yield KeyedTable(
            [Column("Template", least=12), Column("Description", least=12)], id="templates"
        )
        with VerticalScroll(classes="details"):
            yield Lines(id="template")

    async def load(self) -> None:
        templates = {each.name: each for each in await self.remote.ask(ListTemplates())}
        table = self.query_one(KeyedTable)
        table.show({name: [name, each.description] for name, each in templates.items()})
        if name := table.chosen:
            text = write_template_toml(templates[name]).split("\n")
            self.query_one(Lines).show(plain(t, d.ACCENT if t[:1] == "[" else "") for t in text)
            self.spell("jobtemplate", "view", name)

    @on(DataTable.RowHighlighted)
    def _moved(self) -> None:
        self.reload()
