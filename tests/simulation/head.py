"""The real head (engine, dispatcher, handlers and store) on a simulated machine that can crash."""

from contextlib import closing, suppress
from functools import cache, partial

import trio

from hpcnode.head import api
from hpcnode.head.assembly import assemble, start_federation
from hpcnode.head.events.cluster import KeysMade
from hpcnode.head.runtime.dispatcher import Dispatcher
from hpcnode.head.runtime.engine import Engine
from hpcnode.head.state.callers import Caller, Role
from hpcnode.head.state.parts.access import AUTHORITY_KEY, SEALING_KEY
from hpcnode.head.store import reads
from hpcnode.protocol import framing
from hpcnode.protocol.connections.link import LINK_ERRORS, Link
from hpcnode.security.certificates import new_authority
from hpcnode.security.sealing import new_sealing_key
from tests.simulation.disk import Disk, SimDatabase
from tests.simulation.invariants.refusals import answer_watched

ADMIN = Caller(Role.USER, "root", admin=True)
_EPOCH = 1_900_000_000.0


@cache
def _keys():
    """Making keys would take longer than a run, so all heads share one set."""
    return {AUTHORITY_KEY: new_authority(), SEALING_KEY: new_sealing_key()}


class SimClocks:
    inherited_offset = None

    def __init__(self, world, machine="head"):
        self._world, self._machine = world, machine
        self.skew = 0.0
        self._boots, self._booted_at = 0, -100.0

    def reboot(self):
        self._boots, self._booted_at = self._boots + 1, self._world.now

    def step_to(self, skew):
        self._world.note(f"a head's wall clock is now off by {skew} s")
        self.skew, self._world.clock_has_stepped = skew, True

    def boot_id(self):
        return f"boot {self._boots} of {self._machine}"

    def since_boot(self):
        return self._world.now - self._booted_at

    def wall(self):
        return _EPOCH + self._world.now + self.skew


async def converse(dispatcher, caller, stream, call=None):
    link = Link(stream)
    with closing(stream), suppress(*LINK_ERRORS):
        reply, then = await dispatcher.answer(caller, call or await link.receive(framing.Call))
        try:
            if call is None:
                await link.send(reply)
        except BaseException:
            if then and then.otherwise:
                then.otherwise()
            raise
        if then:
            await then.use(link)


class Serving:
    """One head or two, as users and checks see them. It has a `service` and takes a `request`."""

    @property
    def state(self):
        return self.service.state if self.service else None

    def ask(self, request, caller=ADMIN):
        """Run the world until the reply comes, and return its value or raise its refusal."""
        world, replies = self.world, []
        world.run_until(world.now + 60, lambda: self.service)
        self.request(caller, request.as_call(), replies.append)
        assert world.run_until(world.now + 60, lambda: replies), f"No reply to {request}"
        return replies[0].result(request.reply_type())


class SimHead(Serving):
    def __init__(self, world, config):
        self.world, self.config = world, config
        self.disk, self.clocks = Disk(), SimClocks(world)
        self.service = None  # the real `Head`, while it serves
        self.on_request = []
        self._scope, self._streams = None, []
        self.start()

    def start(self):
        if self._scope is None:
            self.world.note("head starts")
            self._scope = trio.CancelScope()
            self.world.start_task(self._live, self._scope)

    async def _live(self, scope):
        api.load_handlers()
        database = SimDatabase(self.world, self.disk, self.crash)
        with scope:
            async with trio.open_nursery() as self._nursery:
                stored = await reads.everything_live(database)
                await trio.lowlevel.checkpoint_if_cancelled()
                engine = Engine(database, self.config, stored, self.clocks)
                if not engine.state.access.keys:
                    engine.apply(KeysMade(_keys()))
                self.service = assemble(database.path.parent, engine, self._nursery)
                self._dispatcher = Dispatcher(self.service)
                start_federation(self.service)
                await engine.run()

    def crash(self, why="crashes"):
        if self._scope is not None:
            self.world.note(f"head {why}")
            self._scope.cancel()
            for stream in self._streams:
                stream.close()
            self.service, self._scope, self._streams = None, None, []
            self.world.wake_trio()
            self.world.later(self.world.random.choice((0.1, 1, 8, 40)), self.start)

    def reboot(self):
        self.crash("loses power")
        self.clocks.reboot()

    def fill_disk(self, seconds):
        self.world.note(f"the head's disk is full for {seconds} s")
        self.disk.is_full = True
        self.world.later(seconds, partial(setattr, self.disk, "is_full", False))

    def _start_soon(self, function, *arguments):
        self._nursery.start_soon(function, *arguments)
        self.world.wake_trio()

    def request(self, caller, call, on_reply):
        """A head that is down, or crashes first, gives no reply."""

        async def serve(service, dispatcher):
            await trio.lowlevel.checkpoint_if_cancelled()
            reply, _ = await answer_watched(self.world, service.engine, dispatcher, caller, call)
            await trio.lowlevel.checkpoint_if_cancelled()
            on_reply(reply)

        if self.service:
            for listener in self.on_request:
                listener()
            self._start_soon(serve, self.service, self._dispatcher)

    def accept(self, caller, stream, call=None):
        """A node or a site has dialled. With no `call`, the first frame is the call."""
        if self.service:
            self._streams.append(stream)
            self._start_soon(converse, self._dispatcher, caller, stream, call)
        else:
            stream.close()
