"""Short ways to run a task and to look at what it left."""

from pathlib import Path

import psutil

from tests.support.live import PATIENCE, wait_until


def submit(cluster, command, *, job=None, **terms):
    """A shared job of one task, in the cluster's work folder. `job` holds the job's own terms."""
    job = cluster.connect().create_job(**{"exclusive": False, **(job or {})})
    job.add_task(command, **{"workdir": str(cluster.work), **terms})
    return job.submit()


def run(cluster, command, **terms):
    """The view of the task once its job has ended, and its standard output."""
    job = submit(cluster, command, **terms)
    return ended(job), job.output().decode(errors="surrogateescape")


def ended(job):
    job.wait(PATIENCE)
    return job.task(1).view()


def lines_of(path, count=1):
    """Wait until a task has written that many whole lines."""

    def read():
        text = Path(path).read_text() if Path(path).exists() else ""
        return text.count("\n") >= count and text.splitlines()

    return wait_until(read, f"{count} lines in {path}")


def pids_in(path, count=1):
    return [int(line) for line in lines_of(path, count)]


def shepherd_of(pid):
    return next(p for p in psutil.Process(pid).parents() if p.name() == "hpcn-shepherd")
