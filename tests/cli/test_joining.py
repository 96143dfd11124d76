"""What someone who joins a machine is told when it cannot work."""

import time

import pytest

from tests.support.live import wait_until


def refusal_of(cluster, folder, token):
    done = cluster.run("compute", "--join", token, "--state-dir", folder / "node", "--name", "elm")
    assert done.returncode in (1, 2)
    assert "elm" not in cluster.out("node", "list")
    return done.stderr


@pytest.mark.parametrize("damage", [lambda token: token[:-9], lambda token: "nonsense"])
def test_a_damaged_token_is_refused(cluster, folder, damage):
    assert "token" in refusal_of(cluster, folder, damage(cluster.out("node", "token").strip()))


def test_an_expired_token_is_refused(cluster, folder):
    token = cluster.out("node", "token", "--ttl", "1s").strip()
    made = time.monotonic()
    wait_until(lambda: time.monotonic() > made + 1)
    assert "expired" in refusal_of(cluster, folder, token)


@pytest.mark.slow
def test_a_second_daemon_cannot_use_a_state_folder(cluster, folder):
    head = "head", "--listen", "127.0.0.1:0", "--socket", folder / "s"
    for words, state in ((head, "head"), (("compute",), "node-ash")):
        done = cluster.run(*words, "--state-dir", cluster.folder / state)
        assert done.returncode == 1 and str(cluster.folder / state) in done.stderr
    assert [node["state"] for node in cluster.json("node", "list")] == ["Ready", "Ready"]
