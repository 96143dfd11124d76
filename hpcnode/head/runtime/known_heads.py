"""What this head tells nodes, logins and sites of the cluster's heads, and what it hears back."""

from collections.abc import Callable

from msgspec import structs

from hpcnode.head.runtime.service import Head
from hpcnode.head.state.commit import Commit
from hpcnode.head.views.nodes import node_settings
from hpcnode.model.text import first_few
from hpcnode.protocol import node as wire
from hpcnode.protocol.heads import Heads

# A node looks for another head after a few seconds of silence, so a sound one is never that quiet.
_LONGEST_HEARTBEAT_INTERVAL = 2.0
_MOST_NAMED = 10


def current(head: Head) -> Heads:
    state, own = head.state, head.addresses
    listed = (address for each in state.cluster.heads.values() for address in each.addresses)
    return Heads(state.counters.term, tuple(own), tuple(each for each in listed if each not in own))


def all_addresses(head: Head) -> list[str]:
    """For a token, which may be used after a take-over."""
    return current(head).to_try((), ())


def settings(head: Head, usual: wire.Settings | None = None) -> wire.Settings:
    usual, heads = usual or node_settings.current(head.state), current(head)
    interval = usual.heartbeat_interval
    if heads.others:
        interval = min(interval, _LONGEST_HEARTBEAT_INTERVAL)
    return structs.replace(usual, heads=heads, heartbeat_interval=interval)


def hear_term(head: Head, term: int) -> bool:
    """Steps down, and says so, if the term that a node has seen shows that another head leads."""
    if term <= head.state.counters.term or not head.state.cluster.heads:
        return False
    head.engine.on_higher_term(term)
    return True


class OlderLogins(set[str]):
    """The users who have signed in with release 0.1.0 since this head began to lead."""


def warnings(head: Head) -> list[str]:
    """Of peers that know nothing of terms, and learn no addresses."""
    state, found = head.state, []
    if not state.cluster.heads:
        return []
    nodes = [name for name, node in state.nodes.by_name.items() if node.record.facts.protocol < 2]
    if nodes:
        found.append(
            f"Nodes of release 0.1.0 dial only the addresses in their token, and would obey a "
            f"replaced head. Upgrade {first_few(sorted(nodes), _MOST_NAMED)}."
        )
    if users := head.part(OlderLogins):
        found.append(
            "Commands of release 0.1.0 dial only the addresses that they logged in with. "
            f"Upgrade those of {first_few(sorted(users), _MOST_NAMED)}."
        )
    return found


class HeadChanges:
    """Notices a standby that comes, goes or moves, and tells the nodes."""

    def __init__(self, head: Head) -> None:
        self.count = 0
        self.listeners: list[Callable[[], None]] = []
        self._head = head
        self._heads = dict(head.state.cluster.heads.items())
        head.engine.on_commit.append(self._look)

    def _look(self, _: Commit, __: float) -> None:
        heads = dict(self._head.state.cluster.heads.items())
        if heads != self._heads:
            self._heads, self.count = heads, self.count + 1
            self._head.nodes.send_to_all(settings(self._head))
            for listener in self.listeners:
                listener()
