"""One scheduler's client, in a process of its own: reads `WORK SIZE`, prints the seconds it took.

Each time runs from the submit call to the recorded end.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TRUE = ["/bin/true"]


def _slow_pid(_):
    time.sleep(0.05)
    return os.getpid()


def _time_calls(pool, size, slots):
    """With every worker warm. Each call is submitted by itself, and has its own future."""
    pids = set()
    while len(pids) < slots:
        pids.update(pool.map(_slow_pid, range(2 * slots)))
    began = time.perf_counter()
    futures = [pool.submit(abs, -number) for number in range(size)]
    assert [future.result() for future in futures] == list(range(size))
    return time.perf_counter() - began


class Hpcnode:
    def __init__(self, slots):
        import hpcnode

        self.cluster, self.slots = hpcnode.connect(), slots

    def _run(self, jobs, *, together=False):
        began = time.perf_counter()
        if together:
            self.cluster.submit_all(jobs)
        else:
            for job in jobs:
                job.submit()
        ends = [job.wait() for job in jobs[::-1][:1]]
        unended = self.cluster.jobs(states=["Queued", "Running"]) if len(jobs) > 1 else []
        ends += [self.cluster.job(view.id).wait() for view in unended]
        seconds = time.perf_counter() - began
        if len(jobs) > 1:
            ends = self.cluster.jobs(limit=len(jobs))
        assert {end.state for end in ends} == {"Finished"}, ends[0]
        return seconds

    def sweep(self, size):
        job = self.cluster.create_job()
        job.add_task(TRUE, sweep=range(size))
        return self._run([job])

    def distinct(self, size):
        job = self.cluster.create_job()
        for number in range(size):
            job.add_task([*TRUE, str(number)])
        return self._run([job])

    def chain(self, size):
        job = self.cluster.create_job()
        for number in range(size):
            job.add_task(TRUE, name=f"t{number}", depend=f"t{number - 1}" if number else None)
        return self._run([job])

    def jobs(self, size, *, together=False):
        jobs = [self.cluster.create_job(exclusive=False) for _ in range(size)]
        for job in jobs:
            job.add_task(TRUE)
        return self._run(jobs, together=together)

    def jobs_together(self, size):
        return self.jobs(size, together=True)

    def calls(self, size):
        with self.cluster.executor(workers=self.slots) as pool:
            return _time_calls(pool, size, self.slots)

    def waiting_calls(self, size):
        return self._wait(size, workers=None)

    def waiting_calls_of_workers(self, size):
        return self._wait(size, workers=self.slots)

    def _wait(self, size, workers):
        """Leaves calls that sleep or are queued behind those. A size of 0 ends them."""
        if size:
            self.pool = self.cluster.executor(workers=workers)
            self.futures = [self.pool.submit(time.sleep, 3600) for _ in range(size)]
            while sum(future.running() for future in self.futures) < self.slots:
                time.sleep(0.1)
        else:
            for view in reversed(self.cluster.jobs(states=["Queued", "Running"])):
                self.cluster.job(view.id).cancel()
            self.pool.shutdown()
        return os.getpid()


class HyperQueue:
    """At its fastest: no journal, no output files, and no progress bar."""

    def __init__(self, slots):
        import hyperqueue
        from hyperqueue.cluster import LocalCluster, WorkerConfig

        self.job = hyperqueue.Job
        folder = Path(tempfile.mkdtemp(dir=os.getcwd()))
        self.cluster = LocalCluster(str(folder))
        while not any(path.stat().st_size for path in folder.glob("hq-current/access.json")):
            time.sleep(0.05)
        self.cluster.start_worker(WorkerConfig(cores=slots))
        self.client = self.cluster.client()

    def _run(self, jobs):
        began = time.perf_counter()
        ids = [self.client.submit(job).id for job in jobs]
        # Its own wait looks only once a second, which would be counted against it.
        for awaited in (ids[-1:], ids) if len(ids) > 1 else (ids,):
            while not self._have_finished(awaited):
                time.sleep(max(0.0002, (time.perf_counter() - began) / 200))
        return time.perf_counter() - began

    def _have_finished(self, ids):
        def look(jobs):
            if any(job["finished"] + job["failed"] < job["total"] for job in jobs.values()):
                raise InterruptedError

        try:
            assert not self.client.connection.wait_for_jobs(ids, look), "a task failed"
        except InterruptedError:
            return False
        return True

    def _job(self, commands, *, chained=False):
        job, before = self.job(), ()
        for command in commands:
            task = job.program(command, stdout=None, stderr=None, deps=before)
            before = (task,) if chained else ()
        return job

    def sweep(self, size):
        return self._run([self._job([TRUE] * size)])

    def distinct(self, size):
        return self._run([self._job([*TRUE, str(number)] for number in range(size))])

    def chain(self, size):
        return self._run([self._job([TRUE] * size, chained=True)])

    def jobs(self, size):
        return self._run([self._job([TRUE]) for _ in range(size)])

    jobs_together = jobs  # It has no call for many.


class Dask:
    """A process of one thread for each slot, and no dashboard. `map` is its quickest way in."""

    def __init__(self, slots):
        from distributed import Client

        self.client = Client(n_workers=slots, threads_per_worker=1, dashboard_address=None)

    def calls(self, size):
        began = time.perf_counter()
        futures = self.client.map(abs, range(0, -size, -1), pure=False)
        assert self.client.gather(futures) == list(range(size))
        return time.perf_counter() - began


class ProcessPool:
    def __init__(self, slots):
        self.slots = slots

    def calls(self, size):
        with ProcessPoolExecutor(self.slots) as pool:
            return _time_calls(pool, size, self.slots)


if __name__ == "__main__":
    # HyperQueue prints on standard output, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    kinds = {"hpcnode": Hpcnode, "HyperQueue": HyperQueue, "Dask": Dask, "processes": ProcessPool}
    client = kinds[sys.argv[1]](int(sys.argv[2]))
    for line in sys.stdin:
        work, size = line.split()
        print(getattr(client, work)(int(size)), file=answers, flush=True)
