"""A head, its nodes and its users, with the invariants watching."""

from functools import cache

from hpcnode.head.state.callers import Caller, Role
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.params import Params
from hpcnode.protocol.node import Join
from hpcnode.protocol.requests import MakeNodeToken
from hpcnode.security import certificates
from hpcnode.security.tokens import parse_token
from tests.simulation.head import SimHead
from tests.simulation.invariants.leftovers import check_all_ended
from tests.simulation.invariants.loans import LoanWatcher
from tests.simulation.invariants.watcher import Watcher
from tests.simulation.node import SimNode
from tests.simulation.users import Users

ANONYMOUS = Caller(Role.ANONYMOUS)


@cache
def public_key():
    return certificates.public_key_of(certificates.new_key())


class SimCluster:
    head_type, node_type = SimHead, SimNode

    def __init__(
        self, world, name="home", sites=None, owners=(), limits=(), projects=None, **params
    ):
        usual = {"heartbeat_interval": 4.0, "inactivity_count": 2, "node_lost_after": 11.0}
        config = HeadConfig(
            site_name=name,
            params=Params(**usual | params),
            licenses={"tool": 3},
            sites=sites or {},
            owners=owners,
            limits=limits,
            projects=projects or {},
        )
        self.world, self.name = world, name
        self.head = self.head_type(world, config)
        self.users = Users(world, self.head)
        self.watcher = Watcher(world, self.head, self.users)
        LoanWatcher(self.head)
        self.nodes = []
        self._secret = parse_token(self.head.ask(MakeNodeToken(approve=True)), "node").secret

    def add_node(self, facts):
        name = f"{self.name}-{'abcdefgh'[len(self.nodes)]}"
        self.head.ask(Join(self._secret, name, public_key(), facts), ANONYMOUS)
        self.nodes.append(self.node_type(self.world, self.head, name, facts, self.watcher))
        return self.nodes[-1]

    def check_end(self):
        check_all_ended(self.head, self.nodes)

    def is_at_rest(self):
        if self.users.open_requests:
            return False
        state = self.head.state
        return (
            state
            and not state.jobs.by_id
            and not self.head.service.engine.fault
            and all(node.connected and not node.orphans for node in state.nodes.by_name.values())
            and all(node.core and node.core.is_idle for node in self.nodes)
        )
