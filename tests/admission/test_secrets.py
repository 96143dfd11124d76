"""Passwords, logins and secrets, looked for in the very bytes that the cluster leaves about."""

import os
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest
from msgspec import msgpack

from hpcnode.client import logins
from hpcnode.model.errors import Refused
from hpcnode.model.specs import JobSpec
from hpcnode.protocol import requests
from tests.support.live import gate, wait_until


def files_holding(live, needle):
    """The database and its log, the spools, the daemons' logs and the tasks' files."""
    found = []
    # Unlike rglob, a walk goes on when a task's scratch folder is removed under it.
    paths = (Path(folder, name) for folder, _, names in os.walk(live.folder) for name in names)
    for path in paths:
        with suppress(FileNotFoundError):
            if path.is_file() and needle in path.read_bytes():
                found.append(path.name)
    return found


def command_lines():
    return " ".join(" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))


def sealed_parts(live, job):
    with closing(sqlite3.connect(f"file:{live.folder}/head/head.db?mode=ro", uri=True)) as db:
        query = "SELECT value FROM items WHERE kind = 'sealed' AND key = ?"
        ((stored,),) = db.execute(query, [str(job)]).fetchall()
    return msgpack.decode(msgpack.decode(stored))


@pytest.mark.parametrize("ending", ["Finished", "Cancelled"])
def test_they_are_sealed_while_the_job_lives_and_gone_when_it_ends(workstation, ada, ending):
    bench, live, key = workstation.bench, workstation.live, secrets.token_hex(12)
    workstation.connect(ada).close()
    bench.filter(f'cp "$1" {bench.path("seen")}; env > {bench.path("seen")}')
    go, told = bench.path("go"), bench.path("told")
    script = f'env -u KEY > {told}.env; echo "$KEY" | rev > {told}; {gate(go)}'
    words = ("--shared", "--secret", "KEY", script)
    job = workstation.json("job", "submit", *words, env={"KEY": key})["id"]
    wait_until(lambda: told.exists() and told.read_text() == f"{key[::-1]}\n", "the secret")
    parts = sealed_parts(live, job)
    assert sorted(parts) == ["login", "secrets"]
    assert all(files_holding(live, part) for part in parts.values())
    never = (key.encode(), ada.password.encode(), logins.read().heads[0].credential)
    assert [files_holding(live, needle) for needle in never] == [[], [], []]
    shown = command_lines() + workstation.out("job", "view", job, "--json")
    shown += "".join(workstation.out("job", "export", job, "--format", f) for f in ("toml", "xml"))
    assert key not in shown and ada.password not in shown
    if ending == "Finished":
        go.touch()
    else:
        bench.api.job(job).cancel()
    assert bench.api.job(job).wait().state == ending
    assert [files_holding(live, needle) for needle in (*parts.values(), *never)] == [[]] * 5


def test_a_requeued_job_needs_its_secret_again_and_none_can_be_named_late(bench):
    live = bench.live
    job = live.submit("--shared", "--secret", "KEY", 'test "$KEY" = new', env={"KEY": "old"})
    assert live.wait(job)["state"] == "Failed"
    assert "KEY" in live.run("job", "requeue", job).stderr
    live.out("job", "requeue", job, env={"KEY": "new"})
    assert live.wait(job)["state"] == "Finished"
    late = requests.SubmitJob(bench.api.create_job().save().id, JobSpec(secret=["A"]), {"A": "a"})
    with pytest.raises(Refused, match="secrets cannot be changed"):
        bench.call(late)


@pytest.mark.slow
def test_they_outlast_a_restart_but_a_job_never_starts_without_them(make_cluster):
    live = make_cluster(nodes={"ash": 1})
    words = ("--hold", "--secret", "KEY", 'echo "[$KEY]" >> ran')
    first, second = (live.submit(*words, env={"KEY": "kept"}) for _ in range(2))
    for job, state in ((first, "Finished"), (second, "Failed")):
        live.head.kill()
        if job == second:
            with closing(sqlite3.connect(live.folder / "head/head.db")) as database, database:
                database.execute("DELETE FROM items WHERE kind='head_keys' AND key='sealing'")
        live.start_head().out("job", "modify", job, "--release")
        assert live.wait(job)["state"] == state
    assert "key has changed" in live.wait(second)["message"]
    assert (live.work / "ran").read_text() == "[kept]\n"
    assert live.run("job", "submit", "--wait", "true").returncode == 0
