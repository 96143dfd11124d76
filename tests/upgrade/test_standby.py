"""What the last release's nodes and logins get from a cluster with a standby head."""

import pytest

from tests.keys.machines import log_in
from tests.support.live import HPCNODE, gate, wait_until
from tests.support.two_heads import TwoHeads

pytestmark = pytest.mark.slow


def test_they_follow_only_with_a_token_that_names_both_heads(make_cluster, released):
    cluster = make_cluster()
    cluster.program = released
    cluster.add_node("ash", 1)
    earlier = log_in(cluster, "earlier")
    job = cluster.submit(f"echo once >> runs; {gate('go')}")
    cluster.wait_for_state(job, "Running")
    cluster.program = HPCNODE
    with TwoHeads(cluster) as heads:
        heads.make_standby()
        cluster.program = released
        cluster.add_node("birch", 1)
        later = log_in(cluster, "later")
        cluster.out("job", "list", env=later)
        cluster.program = HPCNODE
        for words in (("standby", "list"), ("doctor",)):
            done = cluster.run(*words)
            assert "Upgrade ash, birch." in done.stdout + done.stderr
            assert "Commands of release 0.1.0" in done.stdout + done.stderr

        heads.promote()
        cluster.program = released
        on_birch = cluster.submit("--required-nodes", "birch", "true", env=later)
        assert cluster.wait(on_birch)["state"] == "Finished"
        assert cluster.run("job", "list", env=earlier).returncode == 3
        (cluster.work / "go").touch()
        ash = cluster.nodes["ash"]
        wait_until(lambda: "cannot be reached" in ash.text(), "the node to miss its head")

        ash.stop()
        ash.argv[-1] = cluster.out("node", "token").strip()
        ash.start()
        assert cluster.wait(job)["state"] == "Finished"
        assert (cluster.work / "runs").read_text() == "once\n"
