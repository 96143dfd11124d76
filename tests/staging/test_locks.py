import trio
import trio.testing

from hpcnode.head.files.locks import KeyLocks


def test_only_those_that_clash_wait_and_none_passes_one_that_asked_before():
    locks, inside, leave = KeyLocks(), set(), {}

    async def hold(name, shared, exclusive):
        async with locks.held(shared=shared, exclusive=exclusive):
            inside.add(name)
            await leave[name].wait()
            inside.remove(name)

    async def main():
        async with trio.open_nursery() as nursery:
            for name, shared, exclusive in (
                ("first", ["ann"], ["a"]),
                ("beside", ["ann"], ["b"]),
                ("same", ["ann"], ["a"]),
                ("purge", [], ["ann"]),
                ("late", ["ann"], ["c"]),
            ):
                leave[name] = trio.Event()
                nursery.start_soon(hold, name, shared, exclusive)
                await trio.testing.wait_all_tasks_blocked()
            for expected in ({"first", "beside"}, {"same"}, {"purge"}, {"late"}):
                assert inside == expected
                for name in expected:
                    leave[name].set()
                await trio.testing.wait_all_tasks_blocked()

    trio.run(main)
