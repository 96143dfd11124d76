"""Notifications reach a real mail server and a real web server, both on loopback."""

import email
import email.policy
import socket
import ssl
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from aiosmtpd.controller import Controller
from msgspec import structs

from hpcnode.formats.config import read_head_config, write_config
from hpcnode.head.apply import apply
from hpcnode.head.core import notifications
from hpcnode.head.events.notifications import NotificationsSettled
from hpcnode.head.notifying import sending
from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.notifications import Medium, Notification
from hpcnode.head.state.phases import Phase
from hpcnode.head.state.records import Ending, JobRecord
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.notify import NotifyConfig
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, State
from hpcnode.security import certificates
from tests.support.live import wait_until
from tests.support.self_signed import self_signed

NOTE = Notification(
    id=1, medium=Medium.MAIL, event="end", at=0, job_id=7, name="", owner="ann",
    state=State.FINISHED, message="",
)  # fmt: skip


class Mailbox:
    def __init__(self):
        self.answer, self.received = "250 OK", []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.answer.startswith("250"):
            envelope.rcpt_tos.append(address)
        return self.answer

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        self.received.append((envelope.rcpt_tos, message))
        return "250 OK"


@contextmanager
def mail_server(**options):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    box = Mailbox()
    box.config = {"smtp": f"127.0.0.1:{port}", "domain": "example.org"}
    server = Controller(
        box, "127.0.0.1", port, server_hostname="localhost", ready_timeout=60, **options
    )
    server.start()
    try:
        yield box
    finally:
        server.stop()


@pytest.fixture
def mailbox():
    with mail_server() as box:
        yield box


def send(config, **fields):
    note = structs.replace(NOTE, **fields)
    return sending.send(NotifyConfig(**config), note, "lab", datetime.now(UTC))


def test_no_name_adds_a_header(mailbox):
    names = [
        "plain",
        "x\r\nBcc: eve@example.org\r\n\r\n.\r\n",
        "=?utf-8?q?x=0ABcc:_eve@example.org?=",
        "x\u2028Bcc: eve@example.org \U0010ffff " + "é" * 200,
    ]
    for name in names:
        assert send(mailbox.config, name=name, message=name) is None
    assert [to for to, _ in mailbox.received] == [["ann@example.org"]] * len(names)
    plain, *others = (message for _, message in mailbox.received)
    assert plain["Subject"] == "[lab] Job 7 (plain) ended as Finished"
    for message in others:
        assert message.keys() == plain.keys()
        assert message["Subject"].endswith("ended as Finished")


def self_signed_context(path):
    key = certificates.new_key()
    path.write_bytes(key + self_signed(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


def test_a_relay_that_demands_starttls_gets_it(tmp_path):
    context = self_signed_context(tmp_path / "relay.pem")
    with mail_server(tls_context=context, require_starttls=True) as box:
        assert send(box.config) is None
    assert len(box.received) == 1


def test_mail_waits_for_a_relay_whose_tls_is_broken():
    with mail_server(tls_context=ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)) as box:
        assert not send(box.config).is_final
    assert not box.received


def test_only_a_refusal_for_good_is_final(mailbox, hook):
    for mailbox.answer, is_final in (("450 Later", False), ("550 Nobody", True)):
        assert send(mailbox.config).is_final is is_final
    for hook.status, is_final in ((503, False), (307, False), (302, False), (400, True)):
        assert send({"webhook": hook.url}, medium=Medium.WEBHOOK).is_final is is_final
    assert hook.paths == ["/hook?key=1"] * 4


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('smtp = "mail"', "both smtp and domain"),
        ('smtp = ":25"\ndomain = "a"', "not a server's address"),
        ('domain = "a b"', "not valid"),
        ('sender = "a@b\\nBcc: c@d"', "not valid"),
        ('webhook = "ftp://example.org/hush"', "not a web address"),
        ('webhook = "https://me:hush@example.org/"', "not a web address"),
        ('webhook = "https://example.org:x/hush"', "not a web address"),
        ('hook = "x"', "webhook"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, line, said):
    (path := tmp_path / "head.toml").write_text(f"[notify]\n{line}\n")
    with pytest.raises(BadInput, match=said) as refusal:
        read_head_config(str(path))
    assert "hush" not in str(refusal.value)


def test_the_table_is_written_as_it_is_read(tmp_path):
    notify = NotifyConfig(smtp="mail:25", domain="example.org", webhook="https://example.org/h")
    (path := tmp_path / "head.toml").write_text(write_config(HeadConfig(notify=notify)))
    assert read_head_config(str(path)).notify == notify


def head_state():
    return HeadState(HeadConfig(notify=NotifyConfig(webhook="https://example.org/")), 0.0)


@pytest.mark.parametrize(
    ("wanted", "phase", "cause", "events"),
    [
        ("start,end,fail", Phase.FINISHED, Cause.SUCCESS, ["start", "end"]),
        ("end,fail", Phase.FAILED, Cause.EXIT_CODE, ["fail"]),
        ("end", Phase.FAILED, Cause.EXIT_CODE, ["end"]),
        ("fail", Phase.CANCELLED, Cause.JOB_TIME_LIMIT, ["fail"]),
        ("fail", Phase.CANCELLED, Cause.CANCELLED, []),
        ("fail", Phase.FINISHED, Cause.SUCCESS, []),
    ],
)
def test_a_job_that_starts_twice_and_ends(wanted, phase, cause, events):
    state = head_state()
    record = JobRecord(id=1, owner="ann", phase=Phase.NEW, spec=JobSpec(notify=wanted.split(",")))
    for record.phase in (Phase.QUEUED, Phase.RUNNING, Phase.QUEUED, Phase.RUNNING, phase):
        record.ending = Ending(record.state, cause) if record.state.has_ended else None
        notifications.on_new_state(state, record)
    assert [note.event for note in state.notifications.by_id.values()] == events


def test_one_owner_cannot_fill_the_store():
    state = head_state()
    for owner in ["ann"] * (notifications.MOST_OF_OWNER + 5) + ["bo"]:
        record = JobRecord(id=1, owner=owner, phase=Phase.RUNNING, spec=JobSpec())
        notifications.post(state, record, "start", "")
    waiting = list(state.notifications.by_id.values())
    assert (len(waiting), waiting[-1].owner) == (notifications.MOST_OF_OWNER + 1, "bo")
    apply(state, NotificationsSettled([note.id for note in waiting]))
    assert not state.notifications.by_id and not state.notifications.counts


@pytest.mark.slow
def test_they_outlast_bad_servers_and_a_crash(make_cluster, mailbox, hook):
    cluster = make_cluster({"notify": {**mailbox.config, "webhook": hook.url}}, nodes={"ash": 2})
    mailbox.answer, hook.status = "451 Later", 503
    hook.may_answer.clear()
    sweep = cluster.submit("--name", "scan", "--notify", "end,fail,start", "--sweep", "1-9", "true")
    wait_until(lambda: hook.paths)
    broken = cluster.submit("--notify", "end,fail", "false")
    assert cluster.wait(sweep)["state"] == "Finished"
    assert cluster.wait(broken)["state"] == "Failed"
    hook.may_answer.set()
    wait_until(lambda: "Notifications by mail wait" in str(cluster.json("cluscfg", "view")))

    cluster.head.kill()
    cluster.start_head()
    mailbox.answer, hook.status = "250 OK", 200
    wait_until(lambda: len(hook.received) >= 3 and len(mailbox.received) >= 3)
    wait_until(lambda: "Notifications" not in str(cluster.json("cluscfg", "view")))
    assert sorted((b["job_id"], b["event"], b["name"], b["state"]) for b in hook.received) == [
        (sweep, "end", "scan", "Finished"),
        (sweep, "start", "scan", "Running"),
        (broken, "fail", "false", "Failed"),
    ]
    owner = hook.received[0]["owner"]
    assert [to for to, _ in mailbox.received] == [[f"{owner}@example.org"]] * 3


@pytest.mark.slow
def test_a_cluster_that_sends_none_refuses_the_option(cli):
    assert "[notify]" in cli("job", "submit", "--notify", "end", "true", status=1).stderr
