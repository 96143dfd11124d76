"""Each recipe of the administrator's guide has a test here, named after its heading.

A test sets the scene, runs each of the recipe's blocks, and checks what came of it.
"""

import secrets
import subprocess
from contextlib import suppress

import pytest

from tests.appliance.recipes import Recipe, name_of_test, recipes
from tests.support.live import gate, wait_until
from tests.support.needs import needs_root
from tests.support.users import User, accounts_lock, change_accounts

pytestmark = pytest.mark.slow


@pytest.fixture
def recipe(request):
    [title] = [title for title in recipes() if name_of_test(title) == request.node.originalname]
    chosen, failures = Recipe(title), request.session.testsfailed
    yield chosen
    assert not chosen.blocks_left or request.session.testsfailed > failures, "Blocks were left out."


@pytest.fixture(scope="module")
def lab(make_module_cluster):
    return make_module_cluster(nodes={"node01": 2})


def test_every_recipe_has_a_test():
    assert [title for title in recipes() if name_of_test(title) not in globals()] == []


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


def test_a_word_to_all_users(lab, recipe):
    assert "Notice: The cluster is down on Friday" in recipe.run_next(lab)
    assert lab.json("cluscfg", "view")["notice"] == ""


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
    play_reboot("node01")
    recipe.run_next(cluster)
    play_reboot("node02", "node03")
