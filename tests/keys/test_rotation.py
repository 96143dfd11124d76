"""The authority is replaced while jobs run, and while nodes, users and sites are away."""

import json

import pytest

from hpcnode.protocol.connections.dialling import fingerprint_of
from hpcnode.security.tls import show_fingerprint
from tests.grid import sites
from tests.keys.machines import log_in
from tests.support.live import gate, wait_until

pytestmark = pytest.mark.slow


def behind(cluster):
    return {(each["kind"], each["name"]) for each in cluster.json("authority", "view")["behind"]}


def trusted_by(cluster, node):
    stored = json.loads((cluster.folder / f"node-{node}/membership.json").read_text())
    return show_fingerprint(fingerprint_of(stored["authority"]))


def test_jobs_go_on_and_those_who_were_away_catch_up_with_two_rotations(make_cluster):
    cluster = make_cluster(nodes={"ash": 1})
    job = cluster.submit(gate("go"))
    cluster.wait_for_state(job, "Running")
    cluster.add_node("birch", 1)
    cluster.nodes["birch"].stop()
    afar, unused = log_in(cluster, "laptop"), cluster.out("node", "token").strip()
    [session] = [t["id"] for t in cluster.json("token", "list") if t["kind"] == "session"]
    first = cluster.json("cluscfg", "view")["fingerprint"]

    second = cluster.json("authority", "rotate")["fingerprint"]
    wait_until(lambda: trusted_by(cluster, "ash") == second)
    rotated = cluster.json("authority", "rotate")
    assert rotated["former"] == [first, second]
    cluster.head.kill()
    cluster.start_head()
    assert cluster.json("cluscfg", "view")["fingerprint"] == rotated["fingerprint"] != second
    wait_until(lambda: behind(cluster) == {("node", "birch"), ("session", session)})
    refused = cluster.run("authority", "retire")
    assert (refused.returncode, "node birch" in refused.stderr) == (1, True)
    assert cluster.run("compute", "--state-dir", cluster.folder / "x", "--join", unused).returncode

    cluster.add_node("cedar", 1)
    cluster.nodes["birch"].start()
    cluster.out("job", "list", env=afar)
    wait_until(lambda: not behind(cluster))
    assert cluster.json("authority", "retire") == []
    cluster.head.stop()
    cluster.start_head()
    cluster.out("job", "list", env=afar)
    (cluster.work / "go").touch()
    assert cluster.wait(job)["state"] == "Finished"
    assert len(cluster.json("task", "view", f"{job}.1")["history"]) == 1
    assert cluster.wait(cluster.submit("--nodes", "3", "true"))["state"] == "Finished"


def test_those_shut_out_by_a_forced_retirement_come_back_with_a_new_token(make_cluster):
    cluster, other = make_cluster(nodes={"ash": 1}), make_cluster()
    node, afar = cluster.nodes["ash"], log_in(cluster, "laptop")
    cached = cluster.folder / "laptop/hpcnode/logins.json"
    [old_login] = json.loads(cached.read_text())["heads"]
    node.stop()
    assert "no former authority" in cluster.run("authority", "retire").stderr
    cluster.out("authority", "rotate")
    assert len(cluster.json("authority", "retire", "--force")) == 2

    assert "retired an authority" in cluster.run("job", "list", env=afar).stderr
    node.start()
    wait_until(lambda: "retired an authority" in node.text())
    node.stop()
    folder = cluster.folder / "node-ash"
    foreign = cluster.run("compute", "--state-dir", folder, "--join", other.out("node", "token"))
    assert "another cluster" in foreign.stderr
    node.argv[node.argv.index("--join") + 1] = cluster.out("node", "token").strip()
    node.start()
    assert cluster.wait(cluster.submit("true"))["state"] == "Finished"

    # Trusting the new authority does not revive a login that the old key sealed.
    log_in(cluster, "laptop")
    logins = json.loads(cached.read_text())
    logins["heads"][0]["credential"] = old_login["credential"]
    cached.write_text(json.dumps(logins))
    assert "does not count" in cluster.run("job", "list", env=afar).stderr


def test_a_linked_site_catches_up_and_follows_a_move(make_cluster):
    near, far = (make_cluster({"site_name": name}) for name in ("near", "far"))
    near.name, far.name = "near", "far"
    sites.link(near, far)
    near.head.stop()
    far.out("authority", "rotate")
    assert behind(far) == {("site", "near")}
    near.start_head()
    wait_until(lambda: not behind(far))
    far.out("authority", "retire")

    far.head.stop()
    far.head.argv[far.head.argv.index("--listen") + 1] = "127.0.0.2:0"
    address = far.start_head().json("cluscfg", "view")["address"]
    sites.wait_for_site(near, "far", "Unreachable")
    own = near.json("cluscfg", "view")["address"]
    assert "not the one that was linked" in near.run("site", "move", "far", own).stderr
    assert "not from site far" in near.run("site", "move", "far", near.out("site", "token")).stderr
    assert "`hpcnode site move` there" in far.run("site", "move", "near", own).stderr
    assert near.json("site", "move", "far", address)["addresses"] == [address]
    sites.wait_for_site(near, "far")

    near.head.stop()
    far.out("authority", "rotate")
    far.out("authority", "retire", "--force")
    near.start_head().out("site", "move", "far", far.out("site", "token"))
    sites.wait_for_site(near, "far")
