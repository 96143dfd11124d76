import getpass
import json
import re
import socket
import subprocess
import urllib.error
import urllib.request
from contextlib import suppress

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from hpcnode.head.core.recovery import job_from, recover
from hpcnode.head.monitoring.details import details
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import JobRecord, Stored
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.sharing import SharingLimit
from hpcnode.model.specs import JobSpec
from hpcnode.model.who import Who
from hpcnode.scheduler.rules.limit_set import Allowance
from tests.support.live import gate, wait_until
from tests.support.needs import REPOSITORY, needs_programs

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
ALERTS = REPOSITORY / "conf" / "alerts.yml"
ODD_NAME = 'the "each" \\ one'


@pytest.fixture(scope="module")
def watched(make_module_cluster):
    limits = [
        {"name": ODD_NAME, "who": ["*"], "cores": 50},
        {"name": "pool", "who": ["*"], "per": "all", "core_hours": 100},
    ]
    cluster = make_module_cluster({"metrics": "127.0.0.1:0", "limit": limits}, nodes={})
    cluster.add_node("ash", 2, config={"gpus": 2})
    cluster.port = int(re.search(r":(\d+)/metrics", cluster.head.text())[1])
    return cluster


def page(cluster, path="/metrics"):
    with DIRECT.open(f"http://127.0.0.1:{cluster.port}{path}") as answer:
        return answer.read().decode()


def scrape(cluster, path="/metrics"):
    families = text_string_to_metric_families(page(cluster, path))
    return {
        (sample.name.removeprefix("hpcnode_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def scrape_when(cluster, key, value):
    return wait_until(lambda: (seen := scrape(cluster)).get(key) == value and seen, key)


def test_the_figures_follow_the_queue(watched):
    watched.submit("--cores", "2", "--gpus", "1", gate("go"))
    sweep = watched.submit("--sweep", "1-30", "true")
    seen = scrape_when(watched, ("jobs", "Queued"), 1)
    assert (seen["jobs", "Running"], seen["open_tasks", "Queued"]) == (1, 30)
    assert (seen["nodes", "Ready"], seen["cores", "allocated"], seen["cores", "free"]) == (1, 2, 0)
    waited = seen["longest_wait_seconds",]
    assert waited > 0 and seen["job_wait_seconds_count",] == 1
    me = getpass.getuser()
    assert (seen["node_state", "ash", "Ready"], seen["node_cores_allocated", "ash"]) == (1, 2)
    assert sorted(key[-1] for key in seen if key[0] == "gpu_state") == ["Allocated", "Free"]
    assert (seen["user_cores", me], seen["user_gpus", me]) == (2, 1)
    assert seen["user_jobs", me, "Queued"] == 1 and seen["user_longest_wait_seconds", me] > 0
    assert [seen[name, ODD_NAME, me, "cores"] for name in ("limit_used", "limit_max")] == [2, 50]
    assert seen["limit_max", "pool", "", "core_hours"] == 100
    assert (seen["backup_interval_seconds",], seen["expiring_keys",]) == (0, 0)
    (watched.work / "go").touch()
    watched.wait(sweep)
    seen = scrape_when(watched, ("jobs", "Running"), 0)
    assert sum(count for key, count in seen.items() if key[0] == "attempts_total") == 31
    assert seen["job_wait_seconds_count",] == 2 and seen["job_wait_seconds_sum",] >= waited
    assert seen["commit_seconds_count",] > 2 and seen["commit_seconds_sum",] > 0


@pytest.mark.slow
def test_a_token_that_enters_its_last_month_is_counted(watched):
    watched.out("node", "token", "--ttl", f"{31 * 86400 + 1}s")
    scrape_when(watched, ("expiring_keys",), 1)


def served_names(cluster):
    names = set(re.findall(r"^# TYPE (hpcnode_\w+)", page(cluster), re.MULTILINE))
    return {name for name in names if not name.endswith("_created")}


def test_the_manual_lists_every_metric(watched):
    manual = (REPOSITORY / "docs" / "monitoring.md").read_text()
    with_a_standby = {"hpcnode_standby_in_step", "hpcnode_term"}  # see tests/standby
    assert served_names(watched) ^ with_a_standby == set(re.findall(r"`(hpcnode_\w+)", manual))


def test_every_metric_that_the_alerts_name_exists(watched):
    named = set(re.findall(r"(hpcnode_\w+?)(?:_bucket)?\b", ALERTS.read_text()))
    assert named and named <= served_names(watched)


@pytest.mark.slow
@needs_programs("promtool")
def test_prometheus_accepts_the_page_and_the_alerts_fire(watched, folder):
    def promtool(*words, text=""):
        done = subprocess.run(["promtool", *words], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    promtool("check", "metrics", text=page(watched))
    promtool("check", "rules", ALERTS)
    series = {
        'hpcnode_node_state{node="ash",state="Unreachable"}': 1,
        'hpcnode_node_state{node="elm",state="Ready"}': 1,
        'hpcnode_jobs{state="Queued"}': 3,
        'hpcnode_jobs{state="Running"}': 0,
        'hpcnode_limit_used{limit="pool",amount="core_hours"}': 95,
        'hpcnode_limit_max{limit="pool",amount="core_hours"}': 100,
        'hpcnode_last_backup_timestamp_seconds{instance="never"}': 0,
        'hpcnode_backup_interval_seconds{instance="never"}': 600,
        'hpcnode_last_backup_timestamp_seconds{instance="in time"}': 1,
        'hpcnode_backup_interval_seconds{instance="in time"}': 86400,
        'hpcnode_last_backup_timestamp_seconds{instance="unscheduled"}': 0,
        'hpcnode_backup_interval_seconds{instance="unscheduled"}': 0,
        "hpcnode_expiring_keys": 1,
    }
    fired = [
        {"labels": f'{{alertname="Hpcnode{name}"}}', "value": 1}
        for name in (
            "NodeUnreachable",
            "NothingRuns",
            "HoursNearlySpent",
            "BackupOverdue",
            "KeyExpiring",
        )
    ]
    firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": f"{n}+0x90"} for name, n in series.items()],
        "promql_expr_test": [{"expr": firing, "eval_time": "80m", "exp_samples": fired}],
    }
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    promtool("test", "rules", folder / "test.yml")


def test_where_users_are_not_to_be_named_none_is():
    limits = (SharingLimit(name="each", who=Who(("*",)), cores=4),)
    state = recover(HeadConfig(limits=limits), Stored(), 0.0)
    record = JobRecord(id=1, spec=JobSpec(), owner="ada", phase=Phase.QUEUED)
    state.jobs.by_id[1] = job_from(state.origins, record, Stored())
    state.usage.queued[Allowance(limits[0], "ada")] = 1
    assert b'limit="each",user="ada"' in details(state, names_users=True)
    assert b"ada" not in details(state, names_users=False)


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


def test_the_time_of_the_last_backup_is_served(watched):
    key = ("last_backup_timestamp_seconds",)
    assert scrape(watched)[key] == 0
    watched.out("backup", "copy.tar.gz")
    served = wait_until(lambda: scrape(watched)[key])
    with watched.connect() as cluster:
        assert served == cluster.view().last_backup_at.timestamp()
