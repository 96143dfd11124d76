"""Nodes that an administrator takes out of service."""

import shutil

import pytest

from tests.faults.helpers import node, runs, submit
from tests.support.live import gate, wait_until


def remove_and_wipe(cluster, name):
    cluster.out("node", "remove", name)
    assert cluster.nodes[name].process.wait(60) != 0
    cluster.nodes.pop(name).close()
    shutil.rmtree(cluster.folder / f"node-{name}")


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_restart_does_not_bring_back_the_heads_own_node_unapproved(make_cluster):
    cluster = make_cluster()
    cluster.head.stop()
    cluster.head.argv.append("--compute")
    client = cluster.start_head().connect()
    [name] = wait_until(lambda: [each.name for each in client.nodes()], "its node")
    cluster.wait_for_node(name, "Ready")
    client.remove_nodes(name)
    cluster.head.stop()
    cluster.start_head().wait_for_node(name, "Pending")


def test_a_sweep_leaves_a_paused_node_unless_it_has_no_other(make_cluster):
    cluster = make_cluster(nodes={"ash": 1, "birch": 1})
    sweep = submit(cluster, f"echo $HPCNODE_NODE >> sweep.runs; {gate('go.{index}')}", sweep="1-6")

    def finish(*indices, then_started):
        for index in indices:
            (cluster.work / f"go.{index}").touch()
        wait_until(lambda: runs(cluster, "sweep") == then_started)
        return (cluster.work / "sweep.runs").read_text().split()

    finish(then_started=2)
    cluster.out("node", "pause", "birch")
    assert finish(1, 2, 3, then_started=4)[2:] == ["ash", "ash"]
    wait_until(lambda: not node(cluster, "birch").jobs)
    cluster.out("node", "resume", "birch")
    assert finish(then_started=5)[4] == "birch"
    cluster.out("node", "pause", "ash", "birch")
    finish(4, 5, 6, then_started=6)
    assert sweep.wait().state == "Finished"
