"""What the last release's nodes and commands get when the authority is rotated."""

import pytest

from tests.keys.machines import log_in
from tests.support.live import HPCNODE, wait_until

pytestmark = pytest.mark.slow


def test_they_work_until_the_retirement_and_a_node_catches_up_once_upgraded(make_cluster, released):
    cluster = make_cluster(nodes={"ash": 1}, program=released)
    afar = log_in(cluster, "laptop")
    cluster.head.stop()
    cluster.head.argv[0] = cluster.program = HPCNODE
    cluster.start_head().out("authority", "rotate")
    cluster.head.stop()
    cluster.start_head()

    cluster.program = released
    cluster.add_node("birch", 1)
    cluster.out("job", "list", env=afar)
    assert cluster.wait(cluster.submit("--nodes", "2", "true"))["state"] == "Finished"
    cluster.program = HPCNODE
    node, session = cluster.json("authority", "view")["behind"]
    assert (node["name"], "0.1.0" in node["detail"], session["kind"]) == ("ash", True, "session")

    cluster.nodes["ash"].stop()
    cluster.nodes["ash"].argv[0] = HPCNODE
    cluster.nodes["ash"].start()
    wait_until(lambda: cluster.json("authority", "view")["behind"] == [session])
    cluster.out("authority", "retire", "--force")
    cluster.head.stop()
    cluster.start_head().program = released
    assert cluster.wait(cluster.submit("--nodes", "2", "true"))["state"] == "Finished"
    assert "not the one that you logged in to" in cluster.run("job", "list", env=afar).stderr
