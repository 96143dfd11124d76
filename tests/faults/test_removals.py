import shutil

from tests.faults.helpers import node


def remove_and_wipe(cluster, name):
    cluster.out("node", "remove", name)
    assert cluster.nodes[name].process.wait(60) != 0
    cluster.nodes.pop(name).close()
    shutil.rmtree(cluster.folder / f"node-{name}")


def test_a_removed_node_needs_a_later_token_or_approval(make_cluster):
    cluster = make_cluster()
    own, other = (cluster.out("node", "token", "--approve").strip() for _ in range(2))
    cluster.add_node("ash", token=own)
    cluster.wait_for_node("ash", "Ready")
    remove_and_wipe(cluster, "ash")
    cluster.head.stop()
    cluster.start_head()

    for name, token in (("ash", other), ("renamed", own), ("birch", other)):
        cluster.add_node(name, token=token)
    for name, state in (("ash", "Pending"), ("renamed", "Pending"), ("birch", "Ready")):
        cluster.wait_for_node(name, state)
    cluster.out("node", "approve", "ash")
    assert node(cluster, "ash").state == "Ready"

    remove_and_wipe(cluster, "ash")
    cluster.add_node("ash")
    assert node(cluster, "ash").state == "Ready"
