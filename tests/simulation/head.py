"""The real head core inside a simulated shell: batch, commit, then speak."""

from msgspec import msgpack

from hpcnode.head.apply import apply
from hpcnode.head.core import accounts, activation, cycle, nodes, recovery, results
from hpcnode.head.events.requests import RequestAnswered
from hpcnode.head.state import effects
from hpcnode.model.errors import HpcnodeError
from hpcnode.protocol import node as wire
from hpcnode.protocol.framing import encode
from tests.simulation.disk import Disk

EPOCH = 1_900_000_000.0
_read_hello = msgpack.Decoder(wire.Attend).decode
_read_message = msgpack.Decoder(wire.ToHead).decode


class SimHead:
    def __init__(self, world, config):
        self.world, self.config = world, config
        self.disk = Disk()
        self.state = None
        self.life = 0  # callbacks of an earlier life do nothing
        self.offset = EPOCH
        self.skew = 0.0
        self.strangers = {}  # by node
        self.on_commit = []
        self.on_effect = {}  # by type, for effects that this shell does not know
        self.before_batch = []
        self.commit_faults = 0.0
        self.has_changed = True
        self.start()

    def start(self):
        if self.state is None:
            self.world.note("head starts")
            now = self.offset + self.world.now
            self.state = recovery.recover(self.config, self.disk.everything_live(), now)
            self._connections, self._sessions, self._replies = [], {}, []
            self._is_writing, self._turn_at = False, None
            self.poke()

    def crash(self, why="crashes"):
        if self.state is not None:
            self.world.note(f"head {why}")
            self.state, self.life = None, self.life + 1
            for down in self._connections:
                down.send(None)
            self.world.later(self.world.random.choice((0.1, 1, 8, 40)), self.start)

    def later(self, seconds, action, *arguments):
        """Only if the head lives until then."""
        self.world.later(seconds, self._if_alive, self.life, action, arguments)

    def _if_alive(self, life, action, arguments):
        if life == self.life and self.state:
            self.state.now, self.state.skew = self.offset + self.world.now, self.skew
            action(*arguments)

    def poke(self, seconds=0.0):
        moment = self.world.now + seconds
        if not self._is_writing and (self._turn_at is None or moment < self._turn_at):
            self._turn_at = moment
            self.later(seconds, self._turn, moment)

    def _turn(self, moment):
        if moment != self._turn_at:
            return
        self._turn_at, self._is_writing = None, True
        for prepare in self.before_batch:
            prepare()
        batch, replies, self._replies = cycle.finish_batch(self.state), self._replies, []
        self.has_changed |= bool(batch.changes)
        self.write(batch, replies)

    def write(self, batch, replies):
        if batch.changes:
            self.later(self.world.random.choice((0.002, 0.002, 0.05)), self._commit, batch, replies)
        else:
            self._after_commit(batch, replies)

    def _commit(self, batch, replies):
        world = self.world
        fault = None
        if world.is_faulty and world.chance(self.commit_faults):
            fault = world.random.choice(("crashes before", "crashes after", "fails at"))
        if fault in (None, "crashes after"):
            for listener in self.on_commit:
                listener(batch.changes)
            self.disk.apply(batch.changes)
        if fault:
            self.crash(f"{fault} a commit")
        else:
            self._after_commit(batch, replies)

    def _after_commit(self, batch, replies):
        self.speak(batch, replies)
        state = self.state
        cycle.committed(state, batch.changes)
        self._is_writing = False
        is_due = self._replies or state.jobs.touched or not cycle.is_quiet(state)
        self.poke(0.0 if is_due else max(0.0, cycle.next_wake(state) - state.now) + 1e-4)

    def speak(self, batch, replies):
        for reply in replies:
            reply()
        for effect in batch.effects:
            match effect:
                case effects.Send(name, session, message) if (name, session) in self._sessions:
                    self._sessions[name, session].send(encode(message))
                case effects.Disconnect(name, session) if (name, session) in self._sessions:
                    self._sessions[name, session].send(None)
                case effects.AskActivation():
                    self.later(self.world.delay(), self._answer_activation, effect)
                case effects.CheckAccounts():
                    self.later(0.01, self._answer_accounts, effect)
                case effects.Log(text):
                    self.world.note(text)
                case _ if type(effect) in self.on_effect:
                    self.on_effect[type(effect)](effect)

    def _answer_activation(self, question):
        codes = (0, 0, 0, 0, 1, 2, 3, 4, None) if self.world.is_faulty else (0,)
        code = self.world.random.choice(codes)
        self.world.note(f"activation filter says {code} of job {question.job}", question.job)
        activation.answered(self.state, question.job, question.question, code, "")
        self.poke()

    def _answer_accounts(self, question):
        strangers = [owner for owner in question.owners if owner in self.strangers[question.node]]
        accounts.checked(self.state, question.node, question.owners, strangers)
        self.poke()

    def job(self, number):
        if number in self.state.jobs.by_id:
            return self.state.jobs.by_id[number]
        stored = self.disk.load([number])
        return recovery.job_from(self.state, stored.jobs[0], stored)

    def request(self, key, action, answer):
        """Run `action(head)` once for this key, and `answer` with its number once committed."""
        if self.state:
            self.later(self.world.delay(), self._serve, key, action, answer)

    def _serve(self, key, action, answer):
        if key in self.state.access.replies:
            value = msgpack.decode(self.state.access.replies[key][1])
        else:
            try:
                value = action(self)
            except HpcnodeError as refusal:
                self.world.note(f"{key} is refused: {refusal.cause}")
                answer(None)
                return
            cycle.advance_touched(self.state)
            apply(self.state, RequestAnswered(key, encode(value)))
            self.has_changed = True
        self._replies.append(lambda: answer(value))
        self.poke()

    def accept(self, name, up, down):
        """A node has dialled."""
        if self.state is None:
            down.send(None)
            return
        self._connections.append(down)
        life, session, down.dialled_at = self.life, [], self.world.now
        up.deliver = lambda data: self._if_alive(life, self._receive, (name, down, session, data))

    def _receive(self, name, down, session, data):
        state = self.state
        node = state.nodes.by_name[name]
        if data is not None and not session:
            self._attend(node, down, session, _read_hello(data))
        elif not (node.connected and session == [node.session]):
            down.send(None)
        elif data is None:
            nodes.disconnected(state, node)
        else:
            node.last_seen = state.now
            message = _read_message(data)
            if isinstance(message, wire.Report):
                results.on_report(state, node, message)
                self.has_changed = True
            else:
                nodes.heartbeat(state, node, message)
                if (name, node.session) in self._sessions:
                    down.send(encode(wire.Pong()))
        if state.effects or state.jobs.touched:
            self.poke()

    def _attend(self, node, down, session, hello):
        try:
            nodes.attend(self.state, node, hello, down.dialled_at)
        except HpcnodeError:
            session.append(0)
            down.send(None)
            return
        self.world.note(
            f"{node.name} attends, holding {[(h.lease, h.positions.edges) for h in hello.held]}"
        )
        self.has_changed = True
        session.append(node.session)
        settings = encode(nodes.settings(self.state))

        def reply():
            down.send(settings)
            self._sessions[node.name, session[0]] = down

        self._replies.append(reply)
        self.poke()
