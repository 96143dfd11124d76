"""Two real heads and real etcd."""

import resource
import signal
import ssl
import subprocess
from base64 import b64encode
from contextlib import nullcontext

import pytest

from hpcnode.head.failover.effects import AskEtcd
from hpcnode.head.failover.facts import Leadership
from hpcnode.head.standby import etcd as gateway
from hpcnode.model.settings.failover import FailoverConfig
from tests.standby.pairs import faults, roles
from tests.support.etcd import Etcd
from tests.support.live import wait_until
from tests.support.needs import needs_programs

pytestmark = [pytest.mark.slow, needs_programs("etcd", "openssl")]


@pytest.fixture
def guarded_etcd(folder):
    """The `[failover]` table for a member that asks for a certificate and a password."""
    certificate, key, password = (str(folder / name) for name in ("cert", "key", "password"))
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=lab"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*make.split(), *options], check=True, capture_output=True)
    context = ssl.create_default_context(cafile=certificate)
    context.load_cert_chain(certificate, key)
    tls = ["--cert-file", certificate, "--key-file", key, "--trusted-ca-file", certificate]
    with Etcd(folder, options=[*tls, "--client-cert-auth"], context=context) as etcd:
        span = {
            "key": b64encode(b"/hpcnode/").decode(),
            "range_end": b64encode(b"/hpcnode0").decode(),
        }
        for name in ("root", "heads"):
            etcd.call("auth/user/add", name=name, password="sesame")
            etcd.call("auth/role/add", name=name)
            etcd.call("auth/user/grant", user=name, role=name)
        etcd.call("auth/role/grant", name="heads", perm={"permType": "READWRITE", **span})
        etcd.call("auth/enable")

        (folder / "password").write_text("sesame\n")
        yield {
            "etcd": etcd.urls,
            "etcd_ca": certificate,
            "etcd_cert": certificate,
            "etcd_key": key,
            "etcd_user": "heads",
            "etcd_password_file": password,
        }


def test_the_standby_takes_over_by_itself_and_only_while_etcd_names_it(guarded_etcd, two_heads):
    heads = two_heads({"failover": guarded_etcd}, nodes={"ash": 2})
    cluster = heads.cluster
    jobs = [cluster.submit("true")]
    heads.active.kill()
    heads.swap()
    jobs.append(cluster.submit("true"))
    heads.standby.start()
    heads.wait_until_in_step()

    heads.active.process.send_signal(signal.SIGSTOP)
    heads.swap()
    jobs.append(cluster.submit("true"))
    heads.standby.process.send_signal(signal.SIGCONT)
    heads.wait_until_in_step()

    heads.standby.kill()
    jobs.append(cluster.submit("true"))
    heads.active.kill()
    heads.standby.start()
    there = {"HPCNODE_SCHEDULER": heads.standby.socket}
    assert "would be lost" in cluster.run("standby", "promote", env=there).stderr
    heads.active.start()

    assert jobs == [1, 2, 3, 4]
    assert [cluster.wait(job)["state"] for job in jobs] == ["Finished"] * 4


def test_work_goes_on_without_etcd_until_the_standby_is_lost_too(two_heads, folder):
    with Etcd(folder) as etcd:
        heads = two_heads({"failover": {"etcd": etcd.urls}})
        cluster = heads.cluster
        etcd.members[0].kill()
        wait_until(lambda: "etcd does not answer" in faults(cluster))
        cluster.submit("--hold", "true")
        assert roles(heads) == [("active", True), ("standby", True)]

        heads.standby.kill()
        wait_until(lambda: "hears neither its standby nor etcd" in heads.active.text())
        assert ("active", True) not in roles(heads)
        etcd.members[0].start()

        wait_until(lambda: roles(heads) == [("active", True), ("standby", False)])
        assert cluster.submit("--hold", "true") == 2


@pytest.mark.parametrize("has_etcd", [True, False])
def test_a_head_whose_disk_fails_leaves_its_standby_fit_to_take_over(two_heads, folder, has_etcd):
    with Etcd(folder) if has_etcd else nullcontext() as etcd:
        heads = two_heads({"failover": {"etcd": etcd.urls if etcd else []}})
        cluster = heads.cluster
        kept = cluster.submit("--hold", "true")
        resource.prlimit(heads.active.pid, resource.RLIMIT_FSIZE, (4096, 4096))

        submission = cluster.run("job", "submit", "--hold", "true")

        if has_etcd:
            assert submission.returncode == 0
            heads.swap()
            assert [job["id"] for job in cluster.json("job", "list")] == [kept, kept + 1]
        else:
            assert "cannot write" in submission.stderr
            heads.active.stop()
            heads.promote()
        assert cluster.json("job", "view", kept)["state"] == "Queued"


def test_the_gateway_tries_each_member_logs_in_and_lets_one_of_two_writers_win(
    guarded_etcd, folder
):
    def client(secret):
        (folder / "password").write_bytes(secret)
        [url] = guarded_etcd["etcd"]
        members = [url.replace("https", "http"), url]
        return gateway.Etcd(FailoverConfig(**{**guarded_etcd, "etcd": members}))

    one, other, record = client(b"sesame\r\n"), client(b"sesame"), Leadership(1, "a", "b")
    won = one.ask("lab", "a", AskEtcd(record, 0, renews_lease=True))
    lost = other.ask("lab", "b", AskEtcd(Leadership(2, "b", ""), 0, renews_lease=False))

    assert (won.did_write, lost.did_write) == (True, False)
    assert (lost.record, lost.revision, lost.is_leased) == (record, won.revision, True)
    assert one.ask("lab", "a", AskEtcd(None, 0, renews_lease=True)).is_leased
    with pytest.raises(gateway.EtcdFailure, match="authentication failed"):
        client(b"wrong").ask("lab", "a", AskEtcd(None, 0, renews_lease=False))
