"""Partitions and features are node groups. What one list of groups cannot say becomes a list of
the nodes that fit when the job is submitted."""

import re
from collections import deque

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import portable, quoted
from hpcnode.model.views import NodeView
from hpcnode.protocol.requests import ListNodes

_LONGEST = 400  # which also bounds the nesting
_FEATURE = re.compile(r"([\w.:+-]+)(?:\*[0-9]+)?")
_COUNTED = re.compile(r"([\w.:+-]+)\*([0-9]+)")


def choose_nodes(
    job: JobSpec, given: Given, groups: list[str], least: int, head: HeadConnection
) -> None:
    """The job needs all of `groups` too, and `least` nodes."""
    written = {name: given[name] for name in ("constraint", "batch") if given.get(name)}
    wanted = [given.names("partition"), *([group] for group in groups)]
    for text in written.values():
        wanted += [part.split("|") for part in re.split("[&,]", text)]
    choices = [list(dict.fromkeys(c)) for c in wanted if c and values.ALL_NODES not in c]
    is_plain = all(re.fullmatch(r"[\w.-]+([&,|][\w.-]+)*", text) for text in written.values())
    has_choice = any(len(choice) > 1 for choice in choices)
    if is_plain and (len(choices) == 1 or not has_choice) and not _is_mixed(written):
        job.node_groups = [portable(group) for choice in choices for group in choice] or None
        job.any_node_group = has_choice or None
        return
    # The partitions stay groups, since a template may ask for them.
    partitions = [] if values.ALL_NODES in wanted[0] else list(dict.fromkeys(wanted[0]))
    job.node_groups = [portable(group) for group in partitions] or None
    job.any_node_group = len(partitions) > 1 or None
    nodes = [
        node
        for node in head.call(ListNodes())
        if set(groups) <= set(node.groups)
        and (not partitions or set(partitions) & set(node.groups))
        and node.name in (job.asked_nodes or [node.name])
        and node.name not in (job.excluded_nodes or ())
    ]
    for name in written:
        fitting = given.read(name, _Expression(nodes, least).fitting) or []
        nodes = fitting if len(fitting) >= least else _counted(written[name], nodes, least)
    if len(nodes) < least:
        raise Refused(
            "Requested node configuration is not available: too few nodes fit the partition, "
            "the constraint and the node list.",
            "`hpcnode node list` shows each node's groups.",
        )
    job.asked_nodes = [node.name for node in nodes]


def _counted(text: str, nodes: list[NodeView], size: int) -> list[NodeView]:
    """For `[a*2&b*1]`, `size` nodes of which so many have each feature; none if there are not."""
    terms = [_COUNTED.fullmatch(term) for term in re.split("[&,]", text.strip("[]"))]
    if not all(terms):
        return []
    freest = sorted(nodes, key=lambda node: node.cores_used - node.cores)
    chosen: dict[str, NodeView] = {}
    for feature, count in ((term[1], int(term[2])) for term in terms if term):
        having = [node for node in freest if feature in node.groups]
        if len(having) < count:
            return []
        having.sort(key=lambda node: node.name not in chosen)
        chosen |= {node.name: node for node in having[:count]}
    if len(chosen) > size:
        return []
    others = [node for node in freest if node.name not in chosen]
    names = {*chosen, *(node.name for node in others[: size - len(chosen)])}
    return [node for node in nodes if node.name in names]


def _is_mixed(written: dict[str, str]) -> bool:
    return any("|" in text and re.search("[&,]", text) for text in written.values())


class _Expression:
    """As in Slurm, `&` and `|` bind equally, from the left."""

    def __init__(self, nodes: list[NodeView], least: int) -> None:
        self._nodes, self._least = nodes, least
        self._tokens: deque[str] = deque()

    def fitting(self, text: str) -> list[NodeView]:
        if len(text) > _LONGEST:
            raise BadInput(f"It is longer than {_LONGEST} characters.", "Make a node group.")
        self._tokens = deque(re.findall(r"[&,|()\[\]]|[^&,|()\[\]\s]+", text))
        names = self._chain()
        self._expect("")
        return [node for node in self._nodes if node.name in names]

    def _next(self) -> str:
        return self._tokens.popleft() if self._tokens else ""

    def _expect(self, wanted: str) -> None:
        if (token := self._next()) != wanted:
            raise _misplaced(token)

    def _chain(self, operators: tuple[str, ...] = ("&", ",", "|")) -> set[str]:
        names = self._operand()
        while self._tokens and self._tokens[0] in operators:
            names = names | self._operand() if self._next() == "|" else names & self._operand()
        return names

    def _operand(self) -> set[str]:
        token = self._next()
        if token == "(":
            names = self._chain()
            self._expect(")")
            return names
        if token == "[":
            return self._one_alternative()
        if not (found := _FEATURE.fullmatch(token)):
            raise _misplaced(token)
        return {node.name for node in self._nodes if found[1] in node.groups}

    def _one_alternative(self) -> set[str]:
        """All the job's nodes must share it, so the one with most free cores is taken."""
        alternatives = [self._chain(("&", ","))]
        while self._tokens and self._tokens[0] == "|":
            self._next()
            alternatives.append(self._chain(("&", ",")))
        self._expect("]")
        free = {node.name: node.cores - node.cores_used for node in self._nodes}
        return max(
            alternatives,
            key=lambda names: (len(names) >= self._least, sum(free[n] for n in names)),
        )


def _misplaced(token: str) -> BadInput:
    cause = f"{quoted(token)} is out of place." if token else "It ends too soon."
    return BadInput(cause, "Write it like a&b, a|b, (a|b)&c or [a|b].")
