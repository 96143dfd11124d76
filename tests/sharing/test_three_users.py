"""A huge sweep, a wide MPI job and short interactive jobs, of three real users, under lab.

`pytest -s` shows how long each waited.
"""

import subprocess

import pytest

from tests.support.live import wait_until
from tests.support.needs import needs_programs
from tests.support.users import User

pytestmark = [pytest.mark.slow, needs_programs("mpiexec.mpich", "unshare", "nsenter", "ip")]


@pytest.fixture
def three_users(users, folder):
    third = User(folder)
    yield (*users, third)
    third.remove()


@pytest.fixture
def own_network():
    """The way into it. MPI's launcher listens on every address."""
    argv = ["unshare", "-n", "sh", "-c", "ip link set lo up && echo ready && exec cat"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs network namespaces")
        yield ("nsenter", "--net", "-t", str(holder.pid))


def test_nobody_waits_for_the_sweep_to_end(three_users, own_network, make_cluster):
    sweeper, modeller, visitor = three_users
    live = make_cluster({"params": {"preset": "lab"}}, prefix=own_network)
    for name in ("ash", "birch"):
        live.add_node(name, 4, prefix=own_network)

    with live.connect() as api:

        def report(name, view):
            print(f"{name} waited {(view.started_at - view.submitted_at).total_seconds():.1f} s")

        def until_the_sweep_has_every_core():
            wait_until(lambda: api.job(sweep).view().cores == 8, "the sweep to take every core")

        sweep = live.submit("--sweep", "1-1000000", "sleep 2", user=sweeper)
        until_the_sweep_has_every_core()
        report("The sweep", api.job(sweep).view())
        for _ in range(3):
            assert live.out("run", "--runtime", "5m", "echo", "here", user=visitor) == "here\n"
            until_the_sweep_has_every_core()
        for view in api.jobs(owner=visitor.name, states="Finished"):
            report("An interactive job", view)

        ranks = ("--stdout", "ranks", "mpiexec.mpich", "hostname")
        wide = api.job(live.submit("--cores", 8, *ranks, user=modeller)).wait(60)
        assert wide.state == "Finished"
        assert len((live.work / "ranks").read_text().splitlines()) == 8
        report("The MPI job", wide)

        until_the_sweep_has_every_core()
        view = api.job(sweep).view()
        assert view.usage.attempts == view.counts["Finished"] > 0  # None was killed.
