"""The portal as a process: who runs it, what outlives it, and where it may listen."""

import os
import pwd
import signal
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psutil
import pytest
import tomli_w

from hpcnode.portal import limits
from hpcnode.security import certificates
from tests.support.live import HPCNODE, Daemon, is_alive, wait_until
from tests.support.portal import (
    WITH_PORTAL,
    answer,
    events,
    http_client,
    new_key,
    portal_url,
    refusal,
)
from tests.support.self_signed import self_signed
from tests.support.two_heads import TwoHeads

pytestmark = pytest.mark.slow
JOB = {"json": {"task": [{"command": "true"}]}, "params": {"submit": False}}


def started(cluster, times):
    """The URL and the pid of the head's portal, once it has been started so often."""
    wait_until(lambda: cluster.head.text().count("The portal is at") >= times, "the portal")
    [process] = psutil.Process(cluster.head.pid).children()
    return portal_url(cluster), process.pid


def url_of(daemon):
    return wait_until(lambda: daemon.text().partition("The portal is at ")[2].strip(), "the portal")


def reload(cluster, config):
    cluster.config_file.write_text(tomli_w.dumps(config))
    cluster.head.process.send_signal(signal.SIGHUP)


def test_keys_sessions_and_repeats_outlive_the_portal_and_the_head(make_cluster):
    cluster = make_cluster(dict(WITH_PORTAL))
    url, pid = started(cluster, 1)
    key = new_key(cluster)
    with http_client(url) as browser:
        csrf = browser.get(cluster.out("portal", "link").strip()).headers["location"].split("/")[-1]
        session = {"Cookie": f"hpcnode={browser.cookies['hpcnode']}", "X-CSRF-Token": csrf}

    def submit_again(url):
        with http_client(url, key) as client, http_client(url) as browser:
            assert answer(browser.get("/session", headers=session))["read_only"] is False
            return answer(client.post("/jobs", **JOB, headers={"Idempotency-Key": "a"}), 201)["id"]

    assert submit_again(url) == 1
    os.kill(pid, signal.SIGKILL)
    url, pid = started(cluster, 2)
    assert submit_again(url) == 1
    cluster.head.kill()
    wait_until(lambda: not is_alive(pid), "the portal to end with its head")
    cluster.start_head()
    assert submit_again(started(cluster, 3)[0]) == 1
    with TwoHeads(cluster) as heads:
        heads.make_standby()
        argv = [HPCNODE, "portal", "--listen", "127.0.0.1:0", "--scheduler", heads.standby.socket]
        with closing(Daemon(argv, cluster.folder / "beside.log", cluster.env).start()) as beside:
            assert submit_again(url_of(beside)) == 1
            heads.promote()
            assert submit_again(url_of(beside)) == 1
        assert submit_again(started(cluster, 1)[0]) == 1
        wait_until(lambda: not psutil.Process(heads.standby.pid).children(), "the old portal's end")


def test_a_reload_brings_https_and_short_sessions_and_shows_a_bad_certificate(make_cluster, folder):
    pem, key = str(folder / "portal.pem"), str(folder / "portal.key")
    config = {**WITH_PORTAL, "portal_certificate": pem, "portal_key": key, "portal_session": "2s"}
    cluster = make_cluster(config)

    def faults():
        return " ".join(cluster.json("cluscfg", "view")["faults"])

    assert "portal.pem" in wait_until(faults, "the fault")
    own_key = certificates.new_key()
    Path(key).write_bytes(own_key)
    Path(pem).write_bytes(self_signed(own_key))
    reload(cluster, config)
    url, pid = started(cluster, 1)
    assert url.startswith("https://") and not faults()
    trusting = {"verify": ssl.create_default_context(cafile=pem), "http2": True}
    with http_client(url, new_key(cluster), **trusting) as client, events(client) as stream:
        stored = client.post("/uploads", content=bytes(3 << 20))
        assert (answer(stored, 201)["size"], stored.http_version) == (3 << 20, "HTTP/2")
        assert next(stream)[1].isdigit()
    with http_client(url, **trusting) as browser:
        followed = browser.get(cluster.out("portal", "link").strip())
        assert followed.headers["set-cookie"].startswith("__Host-")
        wait_until(lambda: browser.get("/session").status_code == 401, "the session to expire")
    reload(cluster, {})
    wait_until(lambda: not is_alive(pid), "the portal to be switched off")
    assert "No portal is running" in cluster.run("portal", "link").stderr


def test_plain_http_is_for_loopback_only(lab):
    done = lab.cluster.run("portal", "--listen", "192.0.2.1:5880")
    assert done.returncode == 2 and "in the clear" in done.stderr


def test_roots_portal_gives_up_root(lab):
    [process] = psutil.Process(lab.cluster.head.pid).children()
    assert set(process.uids()) == {pwd.getpwnam("nobody").pw_uid}


def test_roots_portal_follows_a_head_in_a_private_folder_without_root(make_cluster):
    cluster = make_cluster()
    cluster.folder.chmod(0o700)
    argv, log = [HPCNODE, "portal", "--listen", "127.0.0.1:0"], cluster.folder / "portal.log"
    with closing(Daemon(argv, log, cluster.env | {"TMPDIR": str(cluster.work)}).start()) as portal:
        with http_client(url_of(portal), new_key(cluster)) as client:
            assert 0 not in psutil.Process(portal.pid).uids()
            answer(client.post("/uploads", content=b"data"), 201)
            cluster.head.kill()
            cluster.start_head()
            answer(client.post("/jobs", **JOB), 201)
        [child] = psutil.Process(portal.pid).children()
        assert child.num_fds() <= 2 and not child.net_connections("tcp")
        portal.kill()
        wait_until(lambda: not is_alive(child.pid), "the portal's child to end with it")


def test_many_users_pages_are_asked_to_pause_longer(lab):
    def pause_for(key):
        with http_client(lab.url, key) as client:
            return int(client.get("/overview").headers["x-poll-interval"])

    keys = [answer(lab.root.post("/keys", json={"ttl": "5m"}), 201)["key"] for _ in range(41)]
    assert max(map(pause_for, keys)) >= 5


def test_a_page_that_has_not_changed_is_not_sent_again(lab):
    script = lab.ann.get(f"{lab.url}/static/app.js")
    assert script.headers["content-type"].startswith("text/javascript")
    again = lab.ann.get(script.url, headers={"If-None-Match": script.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")
    refusal(lab.ann.get(f"{lab.url}/static/%2e%2e/app.py"), 404)


def test_the_demonstration_leaves_a_portal_with_work_until_it_is_stopped(folder):
    env = {"PATH": "/usr/bin:/bin", "TMPDIR": str(folder), "HOME": str(folder)}
    argv = [HPCNODE, "demo", "--files", "3", "--portal"]
    with closing(Daemon(argv, folder / "log", env, cwd=folder).start()) as demo:
        wait_until(lambda: "Ctrl-C" in demo.text() or demo.process.poll() is not None)
        [link] = [word for word in demo.text().split() if word.startswith("http:")]
        with http_client(link.partition("/sign-in/")[0]) as browser:
            browser.get(link)

            def has_every_kind():
                jobs = answer(browser.get("/jobs"))
                states = {job["name"]: job["state"] for job in jobs}
                kinds = {"Finished", "Failed", "Running", "Queued"}
                return states["parameter-search"] == "Finished" and set(states.values()) == kinds

            wait_until(has_every_kind, "the sample jobs")
            assert answer(browser.get("/jobs/2/results?sort=error"))[0]["result"] == {"error": 1}
        assert demo.stop() == 0, demo.text()
        assert not psutil.wait_procs(demo.left_behind, 20)[1]
    assert [path.name for path in folder.iterdir()] == ["log"]


def test_a_users_own_portal_gets_only_that_users_links_and_lends_nobody_their_rights(lab, users):
    cluster, ann = lab.cluster, users[0]
    argv, log = [HPCNODE, "portal", "--listen", "127.0.0.1:0"], cluster.folder / "own.log"
    own = Daemon(argv, log, cluster.env | ann.env, cwd="/", **ann.popen).start()
    try:
        url = url_of(own)
        assert cluster.out("portal", "link", user=ann).startswith(f"{url}/")
        assert portal_url(cluster) == lab.url
        with http_client(url) as stranger:
            refusal(stranger.get("/jobs"), 401)
    finally:
        assert own.stop() == 0
    assert cluster.out("portal", "link", user=ann).startswith(f"{lab.url}/")


def test_open_pages_share_the_heads_connections_up_to_a_limit(lab, users):
    def connections_to_the_head():
        return len(psutil.Process(lab.cluster.head.pid).net_connections("unix"))

    with ExitStack() as stack:
        key, unlimited = new_key(lab.cluster, user=users[1]), httpx.Limits(max_connections=None)
        client = stack.enter_context(http_client(lab.url, key, limits=unlimited))
        before = connections_to_the_head()
        streams = [stack.enter_context(events(client)) for _ in range(limits.STREAMS)]
        assert "limit" in refusal(client.get("/events"), 429)
        job = answer(lab.ann.post("/jobs", json={"hold": True, **JOB["json"]}), 201)["id"]
        for stream in streams:
            assert any(name == "job" and data["job_id"] == job for name, _, data in stream)
        assert connections_to_the_head() - before <= 10
    wait_until(lambda: lab.bo.get(f"/jobs/{job}/wait?seconds=0").is_success, "the streams to end")


def test_other_commands_load_nothing_of_the_portal():
    code = (
        "import sys, hpcnode.head.role, hpcnode.cli.framework.catalog as c\n"
        "[c.commands_of(word) for word in c.FIRST_WORDS]\n"
        "print([m for m in sys.modules if m.startswith(('hpcnode.portal', 'starlette', 'hyperc'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
