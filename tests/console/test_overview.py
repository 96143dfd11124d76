"""What the live screens cost the head, on a real head in this process."""

from contextlib import asynccontextmanager
from itertools import pairwise

import pytest
import trio

from hpcnode.head.core.jobs import submitting
from hpcnode.head.monitoring import overview, summaries
from hpcnode.head.monitoring.overview import History, SummaryCache
from hpcnode.head.role import serve_head
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.specs import JobSpec, Origin, TaskSpec
from hpcnode.protocol.framing import decode
from hpcnode.protocol.overview import Snapshot

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def looks(monkeypatch):
    """When each snapshot was made."""
    times, add_nodes = [], summaries.add_nodes

    def counted(*arguments):
        times.append(trio.current_time())
        add_nodes(*arguments)

    monkeypatch.setattr(summaries, "add_nodes", counted)
    return times


@asynccontextmanager
async def running_head(folder):
    config = HeadConfig(state_dir=str(folder / "h"), socket=str(folder / "s"), listen="127.0.0.1:0")
    _, reloads = trio.open_memory_channel(0)
    async with trio.open_nursery() as nursery:
        yield await nursery.start(serve_head, config, reloads)
        nursery.cancel_scope.cancel()


async def submit(head, count=1, owner="someone", **terms):
    spec = JobSpec(tasks=[TaskSpec(command="true")], **terms)
    for _ in range(count):
        submitting.create(head.state, spec, Origin(), owner, admin=False, submit=True, parents={})
    head.engine.poke()
    await head.engine.settled()


async def watch(head, seen="", seconds=30):
    encoded = await head.part(SummaryCache).next_after(seen, trio.current_time() + seconds)
    return encoded and decode(bytes(encoded), Snapshot)


async def test_nothing_is_made_until_a_screen_asks_and_it_then_sees_all_before(folder, looks):
    async with running_head(folder) as head:
        await submit(head, 3)
        assert not looks
        first = await watch(head)
        assert first.overview.waiting_count == 3
        assert await watch(head, first.version, 0.05) is None
        await submit(head, hold=True)
        waiting = (await watch(head)).overview.waiting
        assert [job.message for job in waiting] == ["no approved node"] * 3 + ["held"]


async def test_many_screens_share_two_snapshots_a_second_however_fast_the_changes(folder, looks):
    seen = [set() for _ in range(50)]

    async def screen(versions):
        version = ""
        while True:
            version = (await watch(head, version)).version
            versions.add(version)

    async with running_head(folder) as head, trio.open_nursery() as screens:
        for versions in seen:
            screens.start_soon(screen, versions)
        while min(map(len, seen)) < 3:
            await submit(head)
        screens.cancel_scope.cancel()
    assert len(set.union(*seen)) <= len(looks) <= 5
    assert all(later - earlier >= 0.5 for earlier, later in pairwise(looks))


async def test_a_snapshot_looks_at_no_more_jobs_for_a_longer_queue(folder):
    class Counting(dict):
        reads = 0

        def __getitem__(self, key):
            self.reads += 1
            return super().__getitem__(key)

        def values(self):
            self.reads += len(self)
            return super().values()

    costs = []
    async with running_head(folder) as head:
        for count in (100, 2000):
            await submit(head, count, name="x" * 1000)
            jobs = head.state.jobs.by_id = Counting(head.state.jobs.by_id)
            encoded = await head.part(SummaryCache).next_after("", trio.current_time())
            costs.append(jobs.reads)
            assert len(encoded) < 12_000
        assert decode(bytes(encoded), Snapshot).overview.waiting_count == 2100
    assert 0 < costs[1] <= costs[0]


def test_history_is_the_mean_of_each_step_and_spans_an_hour_at_most():
    history = History()
    for at, share, ended in ((1000, 0.0, 0), (1001.5, 1.0, 10), (1003, 0.25, 50)):
        history.add(at, share, ended)
    assert history.points(1005.2) == ([0, 50, 100, 25, 25], 1.0)
    assert history.rate(1012, 50) == 4.0
    assert history.rate(1020, 50) == 0
    assert history.points(90_000) == ([25] * overview._HISTORY_POINTS, 30.0)


async def test_each_viewer_gets_their_own_jobs_from_beyond_the_front_of_the_queue(tmp_path):
    async with running_head(tmp_path) as head:
        await submit(head, summaries.MOST_JOBS + 5)
        await submit(head, 2, owner="latecomer", name="mine")
        encoded = await head.part(SummaryCache).next_after("", trio.current_time(), "latecomer")
        snapshot = decode(bytes(encoded), Snapshot)
        assert [job.name for job in snapshot.own.waiting] == ["mine", "mine"]
        assert "mine" not in [job.name for job in snapshot.overview.waiting]
        assert {user.name: user.waiting for user in snapshot.overview.users} == {
            "someone": summaries.MOST_JOBS + 5,
            "latecomer": 2,
        }
        assert (await watch(head)).own.count == 0
