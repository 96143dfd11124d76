"""Each recipe of the administrator's guide has a test here, named after its heading.

A test sets the scene, runs each of the recipe's blocks, and checks what came of it.
"""

import re
import secrets
import subprocess
from contextlib import suppress

import pytest

from hpcnode.version import VERSION
from tests.faults.test_full_disk import move_onto, submit_until_refused
from tests.support.live import HPCNODE, gate, wait_until
from tests.support.needs import needs_programs, needs_root
from tests.support.recipes import name_of_test, recipe_for, recipes
from tests.support.users import User, accounts_lock, change_accounts

pytestmark = pytest.mark.slow
RECIPES = recipes("admin-guide.md")


@pytest.fixture
def recipe(request):
    yield from recipe_for(request, RECIPES)


@pytest.fixture(scope="module")
def lab(make_module_cluster):
    return make_module_cluster(nodes={"node01": 2})


def test_every_recipe_has_a_test():
    assert [title for title in RECIPES if name_of_test(title) not in globals()] == []


@needs_root
def test_a_new_user(users, lab, recipe):
    name = f"hpct{secrets.token_hex(4)}"
    try:
        with accounts_lock():
            assert f"hello from {name}\n" in recipe.run_next(lab, {"ann": name})
        assert recipe.run_next(lab, {"ann": name}).startswith("hpc1")
    finally:
        with suppress(subprocess.CalledProcessError):
            change_accounts("userdel", "--force", "--remove", name)


@needs_root
def test_a_user_who_leaves(users, lab, folder, recipe):
    ann = User(folder)
    try:
        running, queued = (lab.submit(gate("never"), user=ann) for _ in range(2))
        lab.wait_for_state(running, "Running")
        recipe.run_next(lab, {"ann": ann.name})
        assert "Has left the lab" in lab.run("job", "submit", "true", user=ann).stderr
        assert [lab.wait(job)["state"] for job in (running, queued)] == ["Cancelled"] * 2
        wait_until(lambda: subprocess.run(["pgrep", "-u", ann.name]).returncode == 1)
        with accounts_lock():
            recipe.run_next(lab, {"ann": ann.name})
        assert lab.json("user", "list") == []
    finally:
        with suppress(subprocess.CalledProcessError):
            ann.remove()


@needs_root
@needs_programs("jq")
def test_a_full_head(small_disk, make_cluster, recipe):
    cluster = make_cluster()
    state = cluster.folder / "head"
    disk = move_onto(small_disk, cluster.head, state, "100m")
    cluster.start_head().add_node("node01", 2)
    small = cluster.submit("echo small")
    large = cluster.submit("--sweep", "1-20", "head -c 1M /dev/urandom")
    assert [cluster.wait(job)["state"] for job in (small, large)] == ["Finished"] * 2
    disk.fill()
    submit_until_refused(cluster)

    said = recipe.run_next(cluster, {"/var/lib/hpcnode/head": state})
    assert "the disk is full" in said
    assert re.search(r"(?m)^(\d+)\t", said)[1] == str(large)
    recipe.run_next(cluster, {"4711": large})
    wait_until(lambda: not cluster.json("cluscfg", "view")["faults"])
    recipe.run_next(cluster)
    assert cluster.wait(cluster.submit("true"))["state"] == "Finished"
    assert cluster.out("job", "output", small) == "small\n"


def test_an_upgrade(make_cluster, released, folder, recipe):
    installed = folder / "bin/hpcnode"
    installed.parent.mkdir()
    installed.symlink_to(released)
    cluster = make_cluster(nodes={"node01": 2}, program=str(installed))
    cluster.env["PATH"] = f"{installed.parent}:{cluster.env['PATH']}"
    job = cluster.submit(f"echo start >> starts; {gate('go')}")
    wait_until((cluster.work / "starts").exists)
    # The test restarts the daemons itself, since there is no systemd.
    stand_ins = {
        "/root": cluster.work,
        "install -m 755": "ln -sf",  # The command finds its Python from where it really lies.
        "dist/hpcnode": HPCNODE,
        "/usr/local/bin/hpcnode": installed,
        "systemctl": "echo",
    }
    said = recipe.run_next(cluster, stand_ins)
    assert "can be restored" in said and "restart hpcnode-head" in said
    cluster.head.stop()
    assert "node01 still has release 0.1.0" in cluster.start_head().out("cluscfg", "view")
    assert "restart hpcnode-compute" in recipe.run_next(cluster, stand_ins)
    cluster.nodes["node01"].stop()
    cluster.nodes["node01"].start()
    wait_until(lambda: cluster.json("node", "view", "node01")["release"] == VERSION)
    assert "still has release" not in recipe.run_next(cluster)
    (cluster.work / "go").touch()
    assert cluster.wait(job)["state"] == "Finished"
    assert (cluster.work / "starts").read_text() == "start\n"


def test_a_bad_disk(lab, recipe):
    job = lab.submit("until hpcnode node view node01 | grep -q 'Bad disk'; do sleep 0.1; done")
    lab.wait_for_state(job, "Running")
    recipe.run_next(lab, {"sleep 5": "sleep 0.1"})
    assert lab.json("job", "view", job)["state"] == "Finished"
    assert lab.json("node", "view", "node01")["state"] == "Paused"
    recipe.run_next(lab)
    assert lab.json("node", "view", "node01")["state"] == "Ready"


def test_a_kernel_update(make_cluster, recipe):
    cluster = make_cluster({"params": {"heartbeat_interval": "1s", "inactivity_count": 20}})
    for name in ("node01", "node02", "node03"):
        cluster.add_node(name, 1, config={"reboot_command": ["touch", str(cluster.work / name)]})

    def play_reboot(*names):
        wait_until(lambda: all((cluster.work / name).exists() for name in names))
        for name in names:
            assert cluster.json("node", "view", name)["state"] == "Paused"
            cluster.nodes[name].stop()
            cluster.nodes[name].start()
            cluster.wait_for_node(name, "Ready")

    assert "node01,node02,node03: exit 0" in recipe.run_next(cluster, {"apt-get": "echo"})
    assert "Nodes reboot in turn" in cluster.run("job", "submit", "--hold", "true").stderr
    play_reboot("node01")
    recipe.run_next(cluster)
    play_reboot("node02", "node03")
    assert recipe.run_next(cluster).count("Ready") == 3
    assert cluster.json("cluscfg", "view")["notice"] == ""
