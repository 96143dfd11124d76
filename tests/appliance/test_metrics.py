import re
import socket
import urllib.error
import urllib.request
from contextlib import suppress

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.live import gate, wait_until
from tests.support.needs import REPOSITORY

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def watched(make_module_cluster):
    cluster = make_module_cluster({"metrics": "127.0.0.1:0"}, nodes={"ash": 2})
    cluster.port = int(re.search(r":(\d+)/metrics", cluster.head.text())[1])
    return cluster


def scrape(cluster, path="/metrics"):
    with DIRECT.open(f"http://127.0.0.1:{cluster.port}{path}") as answer:
        families = list(text_string_to_metric_families(answer.read().decode()))
    return {
        (sample.name.removeprefix("hpcnode_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def scrape_when(cluster, key, value):
    return wait_until(lambda: (seen := scrape(cluster)).get(key) == value and seen, key)


def test_the_figures_follow_the_queue(watched):
    watched.submit(gate("go"))
    sweep = watched.submit("--sweep", "1-30", "true")
    seen = scrape_when(watched, ("jobs", "Queued"), 1)
    assert (seen["jobs", "Running"], seen["open_tasks", "Queued"]) == (1, 30)
    assert (seen["nodes", "Ready"], seen["cores", "allocated"], seen["cores", "free"]) == (1, 2, 0)
    waited = seen["longest_wait_seconds",]
    assert waited > 0 and seen["job_wait_seconds_count",] == 1
    (watched.work / "go").touch()
    watched.wait(sweep)
    seen = scrape_when(watched, ("jobs", "Running"), 0)
    assert sum(count for key, count in seen.items() if key[0] == "attempts_total") == 31
    assert seen["job_wait_seconds_count",] == 2 and seen["job_wait_seconds_sum",] >= waited
    assert seen["commit_seconds_count",] > 2 and seen["commit_seconds_sum",] > 0
    guide = (REPOSITORY / "docs" / "admin-guide.md").read_text()
    names = {re.sub("_(bucket|count|sum)$", "", key[0]) for key in seen}
    ours = {name for name in names if not name.startswith("process_") and "_created" not in name}
    assert ours == set(re.findall(r"`hpcnode_(\w+)", guide))


def test_wrong_requests_and_a_silent_client_do_no_harm(watched):
    address = ("127.0.0.1", watched.port)
    with socket.create_connection(address):
        with socket.create_connection(address) as wordy, suppress(ConnectionError):
            wordy.sendall(b"\xff" * 100_000)
            assert wordy.recv(1) == b""
        with pytest.raises(urllib.error.HTTPError, match="404"):
            scrape(watched, "/")
        assert scrape(watched)["nodes", "Ready"] == 1


def test_a_taken_address_stops_the_start(watched, folder):
    (folder / "head.toml").write_text(f'metrics = "127.0.0.1:{watched.port}"')
    done = watched.run(
        *("head", "--config", folder / "head.toml", "--state-dir", folder),
        *("--socket", folder / "sock", "--listen", "127.0.0.1:0"),
    )
    assert done.returncode == 1 and "`metrics`" in done.stderr


def test_it_is_off_by_default(cluster, watched):
    def ports(each):
        return sum(c.status == "LISTEN" for c in psutil.Process(each.head.pid).net_connections())

    assert (ports(cluster), ports(watched)) == (1, 2)
