"""Process trees in the machine's real cgroup v2 tree."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from hpcnode.compute.supervisor.containment import own_cgroup
from tests.compute.helpers import ended, lines_of, submit
from tests.support.live import gate, is_alive, wait_until
from tests.support.needs import needs_root

OWN = own_cgroup()
pytestmark = [
    needs_root,
    pytest.mark.skipif(not OWN or not os.access(OWN, os.W_OK), reason="needs cgroup v2"),
]
HOG = f"{sys.executable} -Sc 'import time; x = b\"x\" * (80 << 20); time.sleep(600)'"


@pytest.fixture(scope="module")
def strict(make_module_cluster):
    """Its node was started with the umask of a hardened system."""
    cluster = make_module_cluster()
    cluster.add_node("ash", 2, prefix=("sh", "-c", 'umask 077; exec "$@"', "-"))
    return cluster


def test_a_users_task_is_watched_whatever_the_daemons_umask(strict, users):
    job = strict.submit("--memory", "40M", HOG, user=users[0])
    assert ended(strict.connect().job(job)).cause == "out_of_memory"


def test_a_cgroup_that_a_task_makes_is_watched_and_removed(strict):
    find = "from hpcnode.compute.supervisor.containment import own_cgroup; print(own_cgroup())"
    script = f"""inner=$({sys.executable} -c '{find}')/inner; mkdir $inner; echo $inner > inner
        echo $$ > $inner/cgroup.procs; exec {HOG}"""
    assert ended(submit(strict, script, memory="60M")).cause == "out_of_memory"
    shepherds = Path(lines_of(strict.work / "inner")[0]).parent
    wait_until(lambda: not shepherds.exists(), "the cgroups to go")


def spare_of(cluster):
    """The launcher's only child, once that is in a cgroup of the node's and has no journal."""

    def find():
        [launcher] = psutil.Process(cluster.nodes["ash"].pid).children()
        members = [path.read_text() for path in cluster.cgroups()[0].glob("*/cgroup.procs")]
        spares = [each for each in launcher.children() if each.name() == "hpcn-launcher"]
        return next((each for each in spares if f"{each.pid}\n" in members), None)

    return wait_until(find, "a spare")


@pytest.mark.slow
def test_the_next_shepherd_is_forked_ahead_and_a_dead_one_costs_nothing(make_cluster):
    cluster = make_cluster(nodes={"ash": 2})
    spare = spare_of(cluster)
    first = submit(cluster, f"echo $PPID; {gate('go')}")
    assert int(wait_until(first.output)) == spare.pid
    spare_of(cluster).kill()
    second = cluster.connect().create_job(exclusive=False)
    second.add_task("cat /proc/self/cgroup")
    assert second.submit().wait().usage.attempts == 1
    assert cluster.cgroups()[0].name in second.output().decode()
    (cluster.work / "go").touch()
    ended(first)
    spare = spare_of(cluster)
    cluster.nodes["ash"].stop()
    assert not is_alive(spare.pid) and not cluster.cgroups()
