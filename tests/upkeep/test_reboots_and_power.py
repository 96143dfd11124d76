"""Rolling reboots and power saving. The programs only write a line; the test plays the machine."""

import pytest

from tests.support.live import gate, wait_until
from tests.support.scripts import lines_of, script

pytestmark = pytest.mark.slow


def node_of(cluster, name):
    return cluster.json("node", "view", name)


def faults_of(cluster):
    return " ".join(cluster.json("cluscfg", "view")["faults"])


def test_nodes_drain_and_reboot_in_turn_until_one_does_not_return(make_cluster):
    cluster = make_cluster({"params": {"heartbeat_interval": "0.5s", "inactivity_count": 20}})
    work, log = cluster.work, cluster.work / "log"
    command = script(work / "pretend", f"echo $1 >> {log}; [ ! -e {work}/no ] || ! echo denied")
    for name in ("ash", "birch", "cedar"):
        cluster.add_node(name, 1, config={"reboot_command": [command, name]})
    job = cluster.submit("--asked-nodes", "ash", gate(work / "end"))
    cluster.wait_for_state(job, "Running")

    cluster.out("node", "reboot", "ash", "birch")
    wait_until(lambda: lines_of(log) == ["birch"])
    cluster.head.kill()
    cluster.start_head()
    wait_until(lambda: cluster.nodes["birch"].text().count("Connected") == 2)
    assert node_of(cluster, "ash")["state"] == "Ready"
    cluster.nodes["birch"].stop()
    cluster.nodes["birch"].start()
    cluster.wait_for_node("ash", "Paused")
    assert (node_of(cluster, "birch")["state"], lines_of(log)) == ("Ready", ["birch"])

    cluster.out("node", "reboot", "cedar")
    (work / "end").touch()
    assert cluster.wait(job)["state"] == "Finished"
    wait_until(lambda: lines_of(log) == ["birch", "ash"])
    cluster.nodes["ash"].stop()
    cluster.out("cluscfg", "setparams", "reboot_timeout=1s", "inactivity_count=6")
    wait_until(lambda: "not rebooted: cedar" in faults_of(cluster))
    assert (node_of(cluster, "cedar")["message"], lines_of(log)) == ("", ["birch", "ash"])

    cluster.out("cluscfg", "setparams", "reboot_timeout=10m")
    (work / "no").touch()
    cluster.out("node", "reboot", "cedar")
    wait_until(lambda: "reboot_command failed: denied" in faults_of(cluster))
    cluster.out("node", "resume", "cedar")
    assert node_of(cluster, "cedar")["state"] == "Ready"


def test_idle_nodes_sleep_and_only_those_that_work_needs_are_started(make_cluster, folder):
    stopped, started = folder / "stopped", folder / "started"
    cluster = make_cluster(
        {
            "power_stop": script(folder / "stop", f"echo $1 >> {stopped}"),
            "power_start": script(
                folder / "start", f"echo $1 >> {started}; [ ! -e {folder}/no-$1 ] || ! echo no BMC"
            ),
            "power_idle": "3s",
            "params": {"heartbeat_interval": "0.4s", "inactivity_count": 5},
        }
    )
    for name in ("ash", "birch"):
        cluster.add_node(name, 1)
        wait_until(lambda name=name: name in lines_of(stopped))
        cluster.nodes[name].stop()
    cluster.head.kill()
    cluster.start_head()
    assert "Asleep" in node_of(cluster, "ash")["message"]
    assert "0 nodes Ready, and 2 asleep" in cluster.run("doctor").stdout
    assert cluster.out("slurm", "sinfo", "-h", "-o", "%T %F") == "idle 0/2/0/2\n"

    job = cluster.submit(gate(cluster.work / "end"))
    wait_until(lambda: lines_of(started) == ["ash"])
    assert "asleep" in cluster.out("job", "why", job)
    cluster.nodes["ash"].start()
    cluster.wait_for_state(job, "Running")
    assert (lines_of(started), faults_of(cluster)) == (["ash"], "")

    (folder / "no-birch").touch()
    cluster.out("job", "add", job, "true")  # A running job that could grow wakes a node too.
    cluster.wait_for_node("birch", "Unreachable")
    assert "power_start failed: no BMC" in faults_of(cluster)
    (cluster.work / "end").touch()
    assert cluster.wait(job)["state"] == "Finished"
    wait_until(lambda: lines_of(stopped) == ["ash", "birch", "ash"])
