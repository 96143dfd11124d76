"""Remote users, with real accounts, real PAM and real TLS."""

import json
import os
import pty
import select
import stat
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import hpcnode
from hpcnode.client import logins, remote
from hpcnode.model.errors import BadInput, LoginNeeded, NotPermitted, Refused
from hpcnode.protocol import admission as wire
from hpcnode.protocol import requests
from hpcnode.security import passwords
from tests.support.live import HPCNODE, PATIENCE, gate, wait_until
from tests.support.users import change_accounts


def screen_of(workstation, words, dialogue):
    """Run a command on a terminal, typing each answer once its question shows."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    env = workstation.live.env | workstation.env
    process = subprocess.Popen(
        [HPCNODE, *words], env=env, cwd=workstation.live.work, start_new_session=True, **streams
    )
    os.close(theirs)
    shown, dialogue, answered_at = "", list(dialogue), 0
    try:
        with suppress(OSError):
            while select.select([ours], [], [], PATIENCE)[0]:
                shown += os.read(ours, 4096).decode()
                if dialogue and dialogue[0][0] in shown[answered_at:]:
                    answered_at = len(shown)
                    os.write(ours, f"{dialogue.pop(0)[1]}\n".encode())
        assert not dialogue, shown
        return process.wait(PATIENCE), shown
    finally:
        process.kill()
        os.close(ours)


def test_a_head_is_trusted_only_by_its_fingerprint(workstation):
    about = workstation.about
    unconfirmed = workstation.run("login", about.address)
    assert (unconfirmed.returncode, about.fingerprint in unconfirmed.stderr) == (1, True)
    wrong = workstation.run("login", about.address, "--fingerprint", "0" * 64)
    assert (wrong.returncode, "another fingerprint" in wrong.stderr) == (1, True)
    assert screen_of(workstation, ["login", about.address], [("[y/N]", "")])[0] == 1
    assert logins.read().heads == []
    workstation.out("login", about.address, "--fingerprint", about.fingerprint.upper())
    refused = workstation.run("job", "submit", "true")
    assert (refused.returncode, "cluscfg setcreds" in refused.stderr) == (1, True)
    workstation.out("login", "--forget", about.address)
    assert logins.read().heads == []


def test_nothing_is_sent_to_another_head_at_the_pinned_address(workstation, cluster):
    workstation.pin()
    with cluster.connect() as other, logins.changing() as cache:
        cache.heads[0].addresses = [address := other.view().address]
    with pytest.raises(Refused, match="not the one that you logged in to"):
        remote.log_in(address, "ada", "password")


def test_the_first_submission_asks_and_later_ones_do_not(workstation, ada):
    assert screen_of(workstation, ["login", workstation.address], [("[y/N]", "y")])[0] == 0
    submit = ["job", "submit", "--wait", "--shared", "id", "-un"]
    for remember in ("n", "y"):
        assert remote.cached_user(workstation.address) is None
        dialogue = [("User name", ada.name), ("Password", ada.password), ("[y/N]", remember)]
        status, shown = screen_of(workstation, submit, dialogue)
        assert status == 0, shown
        assert ada.password not in shown
    assert workstation.out(*submit) == f"{ada.name}\n"
    cache = Path(logins.path())
    assert stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert json.loads(cache.read_text())["version"] == 1
    workstation.out("cluscfg", "delcreds")
    assert "not logged in" in workstation.run(*submit).stderr


def test_a_remote_user_has_that_users_rights_and_can_send_much(workstation, ada):
    others = workstation.bench.submit(hold=True)
    with workstation.connect(ada) as api:
        assert (api.view().user, api.view().is_admin) == (ada.name, False)
        with pytest.raises(NotPermitted):
            api.job(others.id).cancel()
        with pytest.raises(NotPermitted):
            api._connection.call(wire.MakeLoginToken("root"))
        with pytest.raises(NotPermitted):
            api._connection.call(wire.RevokeLogins("root"))
        job = api.create_job(hold=True)
        job.add_task(["echo", "x" * 100_000])
        assert job.submit().view().owner == ada.name


def test_failures_look_alike_and_are_slowed_but_cached_logins_go_on(workstation, ada):
    with workstation.connect(ada) as api:
        wrong = (f"{ada.password}x", "", f"{ada.password}\0")
        messages = set()
        for password in wrong:
            with pytest.raises(NotPermitted) as refusal:
                remote.log_in(workstation.address, ada.name, password)
            messages.add(str(refusal.value))
        with pytest.raises(Refused, match="too many failed logins"):
            remote.log_in(workstation.address, ada.name, ada.password)
        with pytest.raises(NotPermitted) as refusal:
            remote.log_in(workstation.address, "typed-a-password-here", "")
        assert messages == {str(refusal.value)}
        assert api.view().user == ada.name
    assert "typed-a-password-here" not in workstation.live.head.text()


def test_an_account_with_an_empty_password_lets_no_password_in(workstation, ada):
    change_accounts("passwd", "--delete", ada.name)
    with pytest.raises(NotPermitted):
        remote.log_in(workstation.pin(), ada.name, "anything")


def test_a_closed_account_counts_against_passwords_and_cached_logins(workstation, ada):
    with workstation.connect(ada) as api:
        change_accounts("usermod", "--expiredate", "1", ada.name)
        with pytest.raises(NotPermitted, match="is closed"):
            api.view()
        with pytest.raises(NotPermitted, match="is closed"):
            remote.log_in(workstation.address, ada.name, ada.password)


def test_a_login_does_not_pass_to_a_later_account_of_the_same_name(workstation, ada):
    with workstation.connect(ada) as api:
        change_accounts("usermod", "--uid", str(ada.uid + 1), ada.name)
        with pytest.raises(LoginNeeded, match="does not count"):
            api.view()


def test_a_damaged_or_expired_login_is_asked_for_again(workstation, ada):
    with workstation.connect(ada) as api:
        api.view()
        workstation.bench.api.set_params(login_lifetime="1s")
        wait_until(lambda: "has expired" in workstation.run("job", "list").stderr)
        with pytest.raises(LoginNeeded, match="has expired"):
            api.view()
        workstation.bench.api.set_params(login_lifetime="")
        api.close()
        with logins.changing() as cache:
            cache.heads[0].credential = cache.heads[0].credential[:-1]
        with pytest.raises(LoginNeeded, match="does not count"):
            api.view()


def test_a_token_logs_in_once_an_account_that_has_no_password(workstation, users):
    token = workstation.live.out("cluscfg", "token", users[0].name)
    assert json.loads(workstation.out("login", "--json", "-", input=token))["user"] == users[0].name
    assert workstation.json("cluscfg", "view")["user"] == users[0].name
    assert "does not know this token" in workstation.run("login", token).stderr
    assert token.strip() not in workstation.live.head.text()
    for words in (["nobody-at-all"], ["--ttl", "1h"]):
        assert workstation.live.run("cluscfg", "token", *words).returncode != 0


def test_revoking_ends_connections_tokens_and_the_waiting_jobs_that_came_through(workstation, ada):
    live, go = workstation.live, workstation.bench.path("go")
    unused = live.out("cluscfg", "token", ada.name)
    with workstation.connect(ada) as api:
        running = workstation.json("job", "submit", "--shared", gate(go))["id"]
        waiting = workstation.json("job", "submit", "--hold", "true")["id"]
        local = live.submit("--hold", "true", user=ada)
        wait_until(lambda: api.job(running).view().state == "Running")
        done = live.json("cluscfg", "revoke", ada.name)
        assert (done["cancelled"], done["running"]) == ([waiting], [running])
        standing = api._connection._idle[0]
        assert "was revoked" in standing.exchange(requests.ViewCluster(), "", PATIENCE).error[1]
        assert "was revoked" in workstation.run("job", "list").stderr
        workstation.out("cluscfg", "setcreds", input=f"{ada.password}\r\n")
        assert api.view().user == ada.name
    assert "does not know this token" in workstation.run("login", unused).stderr
    go.touch()
    assert live.wait(running)["state"] == "Finished"
    assert "revoked" in live.wait(waiting)["message"]
    assert live.json("job", "view", local)["state"] == "Queued"


def test_revoking_cuts_an_attached_command_off(workstation, ada):
    workstation.connect(ada).close()
    live = workstation.live
    argv = [HPCNODE, "run", "--shared", "sh", "-c", "echo attached; cat"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, env=live.env | workstation.env, cwd=live.work, **pipes) as process:
        try:
            assert process.stdout.readline() == b"attached\n"
            live.out("cluscfg", "revoke", ada.name)
            assert process.wait(PATIENCE) != 0
        finally:
            process.kill()


def test_a_cache_that_is_damaged_or_newer_is_named(workstation):
    workstation.pin()
    for text, kind in (("{", BadInput), ('{"version": 2, "heads": 0}', Refused)):
        Path(logins.path()).write_text(text)
        with pytest.raises(kind, match=r"logins\.json"):
            hpcnode.connect(workstation.address).view()


def test_only_the_default_pam_service_has_a_stand_in(folder, monkeypatch):
    monkeypatch.setattr(passwords, "_FOLDERS", [folder])
    assert passwords.choose_service("hpcnode") is None
    for name in ("other", "sshd", "hpcnode"):
        (folder / name).touch()
        assert passwords.choose_service("hpcnode") == name
    with pytest.raises(Refused, match="has no file"):
        passwords.choose_service("strict")


def test_a_task_from_a_workstation_has_the_home_of_its_owner(workstation, ada, monkeypatch):
    for name in ("HOME", "USER", "KEPT"):
        monkeypatch.setenv(name, "/elsewhere")
    with workstation.connect(ada) as client:
        job = client.create_job(exclusive=False)
        job.add_task("echo $HOME $USER $KEPT", workdir="/")
        job.submit().wait()
        assert job.output().decode().split() == [ada.home, ada.name, "/elsewhere"]
