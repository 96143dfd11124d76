"""What the first running jobs use now. Their nodes measure it only when they are asked."""

import threading
from collections.abc import Callable, Iterator

from hpcnode.console.feed import Feed, SilentConnection
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.views import JobStats
from hpcnode.protocol.gpus import ReadJobStats
from hpcnode.protocol.overview import Overview

_PAUSE_SECONDS = 10.0
_IDLE_SECONDS = 1.0
_PATIENCE = 15.0
# So that a screen which is left open costs a large cluster little.
_MOST_JOBS, _MOST_NODES = 20, 100


def _chosen(overview: Overview) -> Iterator[int]:
    nodes = 0
    for job in overview.running[:_MOST_JOBS]:
        if not job.site and nodes + job.nodes <= _MOST_NODES:
            nodes += job.nodes
            yield job.id


class UsageFeed:
    """A thread keeps `by_job` current, and calls `on_change`."""

    def __init__(self, feed: Feed) -> None:
        self.by_job: dict[int, JobStats] = {}
        self._feed = feed
        self._stopped = threading.Event()

    def start(self, on_change: Callable[[], None]) -> None:
        threading.Thread(target=self._follow, args=(on_change,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _follow(self, on_change: Callable[[], None]) -> None:
        while not self._stopped.is_set():
            jobs, measured = list(_chosen(self._feed.snapshot.overview)), dict[int, JobStats]()
            # A node measures once for all who ask together. A pool's threads would delay `q`.
            threads = [
                threading.Thread(target=self._measure, args=(job, measured), daemon=True)
                for job in jobs
            ]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            if measured != self.by_job and not self._stopped.is_set():
                self.by_job = measured
                on_change()
            self._stopped.wait(_PAUSE_SECONDS if jobs else _IDLE_SECONDS)

    def _measure(self, job: int, measured: dict[int, JobStats]) -> None:
        try:
            with SilentConnection(self._feed.address) as connection:
                stats = connection.call(ReadJobStats(job), patience=_PATIENCE)
        except HpcnodeError:  # It has ended, or the head is away or has release 0.1.0.
            return
        if not stats.unmeasured_nodes:
            measured[job] = stats
