"""Short ways to say what most of these tests do."""

import hashlib
from pathlib import Path

from tests.support.live import HPCNODE, Daemon, gate, wait_until

# News travels fast, and yet a busy machine makes no node Unreachable.
QUICK = {"heartbeat_interval": "0.5s", "inactivity_count": 1000}


def submit(cluster, command, *, job=None, **terms):
    """A shared job of one task, which starts in the cluster's work folder."""
    made = cluster.connect().create_job(**{"exclusive": False, **(job or {})})
    made.add_task(command, **{"workdir": str(cluster.work), **terms})
    return made.submit()


def start_gated(cluster, name, then="true", **terms):
    """A running job that writes a line to NAME.runs, and ends once NAME.go exists."""
    job = submit(cluster, f"echo ran >> {name}.runs; {gate(f'{name}.go')}; {then}", **terms)
    wait_until(lambda: runs(cluster, name), f"{name} to start")
    return job


def release(cluster, name):
    (cluster.work / f"{name}.go").touch()


def runs(cluster, name):
    path = cluster.work / f"{name}.runs"
    return len(path.read_text().splitlines()) if path.exists() else 0


def faults(cluster):
    return " ".join(cluster.connect().view().faults)


def node(cluster, name):
    return cluster.connect().nodes(name)[0]


def refusal_of(daemon):
    """What a daemon said before it exited, as it must, with a failure."""
    assert daemon.process.wait(60) != 0
    return daemon.text()


def start_role(cluster, *words, log):
    argv = [HPCNODE, *map(str, words)]
    return Daemon(argv, cluster.folder / f"{log}.log", cluster.env).start()


def digest(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
