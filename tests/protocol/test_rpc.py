"""`RpcConnection` over a stream in memory, on a clock that jumps ahead."""

import functools
from contextlib import asynccontextmanager

import pytest
import trio
from msgspec import msgpack
from trio.testing import MockClock, lockstep_stream_pair, memory_stream_pair

from hpcnode.model import limits
from hpcnode.model.errors import BadInput, NotFound
from hpcnode.protocol import framing
from hpcnode.protocol.admin.checkup import ShowConfig
from hpcnode.protocol.connections.link import Link
from hpcnode.protocol.connections.rpc import NoAnswer, RpcConnection, RpcLimits
from hpcnode.protocol.framing import ProtocolError, Reply
from hpcnode.protocol.node import Ack, Answer, Ask, FindUnknownUsers, Pong

DECODER = msgpack.Decoder(Ack | Ask | Answer | Pong)


def on_trio(test):
    @functools.wraps(test)
    def run():
        trio.run(test, clock=MockClock(autojump_threshold=0))

    return run


def connection(**bounds):
    return RpcConnection(DECODER, RpcLimits(**bounds))


@asynccontextmanager
async def caller_of(answer):
    near, far = map(Link, memory_stream_pair())
    caller = connection()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(caller.run, near, print)
        nursery.start_soon(connection().run, far, print, answer)
        yield caller
        nursery.cancel_scope.cancel()


@on_trio
async def test_replies_find_their_calls_in_any_order():
    async def answer(call):
        users = framing.decode(call.body, FindUnknownUsers).users
        await trio.sleep(len(users))
        return Reply.of(users) if users else Reply.of_error(NotFound("Nobody."))

    async def ask(users):
        answered.append((users, await caller.call(FindUnknownUsers(users))))

    answered = []
    async with caller_of(answer) as caller:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(ask, ["a", "b"])
            nursery.start_soon(ask, ["c"])
        with pytest.raises(NotFound):
            await ask([])
    assert answered == [(["c"], ["c"]), (["a", "b"], ["a", "b"])]


@on_trio
async def test_a_call_ends_with_its_time_or_with_the_connection():
    async def close_later():
        await trio.sleep(10)
        caller.close()

    async with caller_of(lambda _: trio.sleep_forever()) as caller, trio.open_nursery() as nursery:
        nursery.start_soon(close_later)
        for seconds, ends_at in ((3, 3), (60, 10), (60, 10)):
            with pytest.raises(NoAnswer):
                await caller.call(ShowConfig(), seconds)
            assert trio.current_time() == ends_at


@on_trio
async def test_a_reply_that_fits_no_frame_fails_only_its_call():
    sizes = [1, limits.FRAME_BYTES]

    async def answer(_):
        return Reply.of("x" * sizes.pop())

    async with caller_of(answer) as caller:
        with pytest.raises(BadInput):
            await caller.call(ShowConfig())
        assert await caller.call(ShowConfig()) == "x"


@on_trio
async def test_a_message_that_was_being_read_at_a_close_is_dropped():
    class ClosedWhileRead(Link):
        async def receive_body(self):
            body = await super().receive_body()
            receiver.close()
            return body

    near, far = memory_stream_pair()
    receiver, received = connection(), []
    await Link(near).send(Ack(1))
    await receiver.run(ClosedWhileRead(far), received.append)
    assert received == []


@on_trio
async def test_what_is_queued_arrives_in_order_before_a_gentle_close():
    async def second():
        await trio.sleep(1)
        return Ack(2)

    near, far = map(Link, memory_stream_pair())
    sender, received = connection(), []
    sender.send(Ack(1))
    sender.send_later(second)
    sender.send(Ack(3))
    sender.close_when_sent()
    await sender.run(near, print)
    await near.close()
    await connection().run(far, received.append)
    assert received == [Ack(1), Ack(2), Ack(3)]


@on_trio
async def test_a_peer_that_reads_nothing_is_dropped():
    near, _ = map(Link, lockstep_stream_pair())
    sender = connection(queued_bytes=100)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(sender.run, near, print)
        for number in range(100):
            sender.send(Ack(number))
            await trio.lowlevel.checkpoint()
    with pytest.raises(NoAnswer):
        await sender.call(ShowConfig())


@on_trio
async def test_pings_keep_a_quiet_connection_and_silence_ends_it():
    async def ping_for_a_while():
        with trio.move_on_after(101):
            await connection(ping_seconds=4).run(far, print)

    near, far = map(Link, memory_stream_pair())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ping_for_a_while)
        await connection(silence_seconds=20).run(near, print)
    assert trio.current_time() == 120


@on_trio
async def test_nonsense_and_too_many_calls_end_the_connection():
    for messages in (["nonsense"], [Ask(number, ShowConfig().as_call()) for number in range(3)]):
        near, far = map(Link, memory_stream_pair())
        for message in messages:
            await far.send(message)
        ending = await connection(calls=2).run(near, print, lambda _: trio.sleep_forever())
        assert isinstance(ending, ProtocolError)
