"""An operator's rights, notices and the audit trail on every path, with real accounts."""

import json
import signal
from types import SimpleNamespace

import pytest

import hpcnode
from hpcnode.model.errors import NotPermitted
from hpcnode.protocol import admission
from tests.console.piloting import managing
from tests.faults.peers import Network, ask
from tests.support.live import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def lab(make_module_cluster, users):
    """It has no node, so jobs stay queued. The second user is an operator."""
    return make_module_cluster({"operator_group": users[1].name})


@pytest.fixture
def operators_address(lab, users, folder, monkeypatch):
    """This process is logged in there as the operator."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder))
    token = lab.out("cluscfg", "token", users[1].name).strip()
    lab.out("login", token, env={"XDG_CONFIG_HOME": str(folder)})
    return lab.json("cluscfg", "view")["address"]


def trail(lab, *words):
    return json.loads(lab.out("audit", "--json", *words))


def test_an_operator_holds_reorders_and_cancels_in_every_spelling(lab, users):
    owner, operator = users
    job, second, third = (lab.submit("true", user=owner) for _ in range(3))
    lab.out("slurm", "scontrol", "hold", job, user=operator)
    assert f"held by operator {operator.name}" in lab.out("job", "why", job)
    assert lab.out("slurm", "squeue", "-hj", job, "-o%r") == "JobHeldAdmin\n"
    assert operator.name in lab.run("slurm", "scontrol", "release", job, user=owner).stderr
    lab.out("job", "modify", job, "/priority:Highest", user=operator)
    assert operator.name in lab.run("job", "modify", job, "/priority:Normal", user=owner).stderr
    lab.out("slurm", "scontrol", "uhold", job, user=operator)
    lab.out("job", "modify", job, "--release", user=owner)
    assert "only its hold" in lab.run("job", "modify", job, "--name", "x", user=operator).stderr
    lab.out("job", "cancel", job, user=operator)
    lab.out("job", "cancel", second, "/message:why", user=operator)
    lab.out("slurm", "scancel", "--state", "PD", user=operator)
    assert lab.json("job", "view", third)["state"] == "Cancelled"
    done = [
        (entry["action"], int(entry["target"]))
        for entry in trail(lab, "--user", operator.name, "--since", "1d")
        if entry["action"].startswith("job") and not entry["refused"]
    ]
    assert done == [("job modify", job)] * 3 + [("job cancel", n) for n in (job, second, third)]


def test_a_filter_cannot_undo_what_an_operator_set(lab, users):
    program = lab.work / "filter"
    program.write_text("""#!/bin/sh\necho '<Job Name="new"/>' > "$1"; exit 1\n""")
    program.chmod(0o755)
    job, own = (lab.submit("--hold", "true", user=users[0]) for _ in range(2))
    lab.out("job", "modify", job, "--hold", "--priority", "Lowest", user=users[1])
    lab.out("cluscfg", "setparams", f"submission_filter={program}")
    try:
        lab.out("job", "modify", job, own, "--name", "new", user=users[0])
    finally:
        lab.out("cluscfg", "setparams", "submission_filter=")
    views = [lab.json("job", "view", number) for number in (job, own)]
    assert [(v["priority"], v["waits_for"] == "hold") for v in views] == [
        ("Lowest", True),
        ("Normal", False),
    ]
    lab.out("job", "cancel", job, own)


@pytest.mark.anyio
async def test_an_operator_steers_from_the_manager_and_from_python(lab, users, operators_address):
    lab.out("notice", "set", "Down", "on", "[b]Friday")
    submitted = lab.run("slurm", "sbatch", "--parsable", "--wrap", "true", user=users[0])
    assert "Notice: Down on [b]Friday" in submitted.stderr
    assert "Notice: Down on [b]Friday" in lab.out("status", "--once")
    job = int(submitted.stdout)
    async with managing(SimpleNamespace(socket=operators_address)) as manager:
        await manager.sees("(operator)", "Notice: Down on [b]Friday", "Queued")
        await manager.press("m")
        await manager.sees(f"Modify job {job}", "Hold", but_not=["Time limit"])
        await manager.fill(job_priority="Lowest")
        await manager.agree()
    with hpcnode.connect(operators_address) as cluster:
        assert cluster.job(job).view().priority == "Lowest"
        cluster.job(job).modify(hold=True)
        with pytest.raises(NotPermitted):
            cluster.job(job).export()
        assert cluster.job(job).cancel().state == "Cancelled"
    logins = [e for e in trail(lab, "--user", users[1].name) if e["action"] == "login"]
    assert [(e["source"], e["detail"]) for e in logins] == [("127.0.0.1", "by token")]


def test_logins_and_refusals_are_recorded_without_their_secrets(lab, users):
    name = users[0].name
    users[0].set_password("correct horse")
    token = lab.out("node", "token").strip()
    network = Network(lab)
    for request in (
        admission.CheckPassword(name, "wrong horse"),
        admission.CheckPassword("misplaced\0horse", "x"),
        admission.RedeemToken("no horse"),
        admission.SignIn(b"horse"),
    ):
        with network.secure() as channel, pytest.raises(NotPermitted):
            ask(channel, request)
    with network.secure() as channel:
        ask(channel, admission.CheckPassword(name, "correct horse"))
    entries = trail(lab)
    assert [(e["user"], e["action"], e["refused"]) for e in entries[-6:]] == [
        ("root", "node token", False),
        (name, "login", True),
        *[("", "login", True)] * 3,
        (name, "login", False),
    ]
    assert "horse" not in str(entries) and token[-20:] not in str(entries)
    assert "by password" in lab.out("audit")


def test_a_look_at_anothers_job_is_no_refusal_but_a_try_for_its_output_is(lab, users):
    job, user = lab.submit("true"), users[0]
    lab.out("job", "cancel", job)
    before = len(trail(lab))
    lab.out("job", "view", job, user=user)
    for words in (("job", "output", job), ("job", "results", job), ("audit",)):
        assert lab.run(*words, user=user).returncode == 1
    assert [(e["action"], e["target"]) for e in trail(lab)[before:]] == [
        ("job output", str(job)),
        ("job results", str(job)),
        ("audit", ""),
    ]


def test_a_reload_that_changes_the_configuration_is_recorded(lab):
    lab.config_file.write_text('admin_group = "root"\n' + lab.config_file.read_text())
    lab.head.process.send_signal(signal.SIGHUP)
    wait_until(lambda: trail(lab)[-1:] and trail(lab)[-1]["action"] == "config reload")
    assert trail(lab)[-1]["target"] == "admin_group"
