"""The prolog, the epilog, the health check and the ssh gate, on real nodes."""

import grp
import signal
import subprocess
import sys

import pytest

from tests.support.live import PATIENCE, gate, is_alive, wait_until
from tests.support.needs import needs_root
from tests.support.scripts import lines_of, script

pytestmark = pytest.mark.slow


def hooks(cluster, node):
    """Each writes a line to `log`, after obeying a file of its name if there is one."""
    work, programs = cluster.work, {}
    for name in ("prolog", "epilog", "health_check"):
        orders = work / f"{node}-{name}"
        note = "" if name == "health_check" else f"echo {name} $HPCNODE_JOB_ID {node} >> {work}/log"
        programs[name] = script(work / f"{orders}.sh", f"[ ! -e {orders} ] || . {orders}\n{note}")
    return programs


def message_of(cluster, node):
    return cluster.json("node", "view", node)["message"]


def test_hooks_run_once_and_in_order_across_restarts_and_a_cancel(make_cluster):
    cluster = make_cluster()
    work, log = cluster.work, cluster.work / "log"
    ash = cluster.add_node("ash", 2, config=hooks(cluster, "ash"))
    for hook in ("prolog", "epilog"):
        (work / f"ash-{hook}").write_text(f"env >> {work}/in-{hook}; {gate(work / f'end-{hook}')}")
    body = f"echo task $HPCNODE_JOB_ID >> {log}"
    first = cluster.submit("--sweep", "1-2", "--env", "BASH_ENV=/x", f"{body}; sleep 600")
    second = cluster.submit(body)

    wait_until((work / "in-prolog").exists)
    ash.kill()
    cluster.head.kill()
    cluster.start_head()
    ash.start()
    wait_until(lambda: ash.text().count("Connected") == 2)
    (work / "end-prolog").touch()
    wait_until(lambda: len(lines_of(log)) == 3)
    variables = lines_of(work / "in-prolog")
    assert variables.count(f"HPCNODE_JOB_ID={first}") == 1
    assert "HPCNODE_NODE=ash" in variables and "BASH_ENV=/x" not in variables

    cluster.out("job", "cancel", first)
    wait_until((work / "in-epilog").exists)
    cluster.wait_for_state(second, "Running")
    ash.kill()
    ash.start()
    wait_until(lambda: ash.text().count("Connected") == 3)
    (work / "end-epilog").touch()
    assert cluster.wait(second)["state"] == "Finished"
    wait_until(lambda: len(lines_of(log)) == 7)
    assert lines_of(log) == [
        *(f"prolog {first} ash", f"task {first}", f"task {first}", f"epilog {first} ash"),
        *(f"prolog {second} ash", f"task {second}", f"epilog {second} ash"),
    ]


def test_failed_hooks_take_the_node_out_and_cost_the_job_nothing(make_cluster):
    cluster = make_cluster({"params": {"task_retry_count": 0}})
    work = cluster.work
    ash = hooks(cluster, "ash") | {"health_interval": "0.2s"}
    birch = hooks(cluster, "birch") | {"health_check": "", "hook_timeout": "2s"}
    cluster.add_node("ash", 1, config=ash)
    cluster.add_node("birch", 1, config=birch)

    (work / "birch-prolog").write_text(r"printf 'no \033[2Jmount\nsecond\n'; exit 3")
    both = cluster.submit("--nodes", "2", "--no-rerunnable", f"echo $HPCNODE_ATTEMPT >> {work}/ran")
    message = wait_until(lambda: message_of(cluster, "birch"))
    assert message.startswith(r"no \x1b[2Jmount") and "second" not in message
    assert [node["name"] for node in cluster.json("node", "list", "--state", "Ready")] == ["ash"]
    assert cluster.out("slurm", "sinfo", "-h", "-n", "birch", "-o", "%T").startswith("drain")
    cluster.wait_for_state(both, "Queued")
    assert "up" in cluster.out("clusrun", "--nodes", "birch", "echo up")
    (work / "birch-prolog").unlink()
    cluster.out("node", "resume", "birch")
    assert cluster.wait(both)["state"] == "Finished"
    assert lines_of(work / "ran") == ["1"]

    (work / "birch-prolog").write_text("sleep 600")
    brief = cluster.submit("--asked-nodes", "birch", "--runtime", "1.9s", "true")
    wait_until(lambda: "time limit of 2s" in message_of(cluster, "birch"))
    (work / "birch-prolog").unlink()
    cluster.out("node", "resume", "birch")
    assert cluster.wait(brief)["state"] == "Finished"
    wait_until(lambda: f"epilog {brief} birch" in lines_of(work / "log")[-1])

    (work / "birch-epilog").write_text(f"sleep 600 & echo $! > {work}/child; yes flood")
    cluster.wait(cluster.submit("--asked-nodes", "birch", "true"))
    wait_until(lambda: "flood (it ran past its time limit" in message_of(cluster, "birch"))
    wait_until(lambda: not is_alive(int((work / "child").read_text())))

    (work / "ash-health_check").write_text("echo disk is failing >&2; exit 1")
    wait_until(lambda: message_of(cluster, "ash").startswith("disk is failing"))
    job = cluster.submit("true")
    assert "out of service" in cluster.out("job", "why", job)
    assert "Paused until this is over: disk is" in cluster.run("node", "resume", "ash").stderr
    (work / "ash-health_check").unlink()
    assert cluster.wait(job)["state"] == "Finished"

    # An administrator's pause outlasts the fault, and its reason is not hidden by it.
    (work / "ash-health_check").write_text("echo hot; exit 1")
    cluster.wait_for_node("ash", "Paused")
    assert cluster.json("node", "view", "ash")["pause_cause"] == "fault"
    cluster.out("ccs", "node", "offline", "ash")
    (work / "ash-health_check").unlink()
    wait_until(lambda: not message_of(cluster, "ash"))
    assert cluster.json("node", "view", "ash")["pause_cause"] == "request"
    cluster.out("node", "pause", "ash", "--reason", "New fan")
    (work / "ash-health_check").write_text("echo hot; exit 1")
    wait_until(lambda: message_of(cluster, "ash") == "hot (the health check failed) New fan")


def test_a_resume_waits_for_a_node_that_is_away_and_outlives_the_head(make_cluster):
    cluster = make_cluster()
    ash = cluster.add_node("ash", 1, config=hooks(cluster, "ash") | {"health_check": ""})
    (cluster.work / "ash-prolog").write_text("echo no mount; exit 1")
    job = cluster.submit("true")
    cluster.wait_for_node("ash", "Paused")
    wait_until(lambda: lines_of(cluster.work / "log") == [f"epilog {job} ash"])
    ash.stop()
    cluster.out("cluscfg", "setparams", "heartbeat_interval=0.2s")
    cluster.wait_for_node("ash", "Unreachable")
    cluster.out("cluscfg", "setparams", "heartbeat_interval=")

    (cluster.work / "ash-prolog").unlink()
    cluster.out("node", "resume", "ash")
    cluster.head.kill()
    cluster.start_head()
    ash.start()
    assert cluster.wait(job)["state"] == "Finished"


def test_the_epilog_waits_for_processes_that_the_head_gave_up_and_follows_a_removal(make_cluster):
    quick = {"heartbeat_interval": "0.3s", "node_lost_after": "2s", "task_retry_count": 0}
    cluster = make_cluster({"params": quick})
    work = cluster.work
    ash = cluster.add_node("ash", 1, config=hooks(cluster, "ash"))
    (work / "ash-epilog").write_text(f"! kill -0 $(cat {work}/pid) || exit 1")
    job = cluster.submit(f"trap '' TERM; echo $$ > {work}/pid; while :; do sleep 1; done")
    wait_until((work / "pid").exists)
    ash.process.send_signal(signal.SIGSTOP)
    cluster.wait_for_state(job, "Failed")
    ash.process.send_signal(signal.SIGCONT)
    wait_until(lambda: f"epilog {job} ash" in lines_of(work / "log"))

    job = cluster.submit(f"touch {work}/again; sleep 600")
    wait_until((work / "again").exists)
    cluster.out("node", "remove", "ash")
    ash.process.wait(PATIENCE)
    assert lines_of(work / "log")[-1] == f"epilog {job} ash"


_ASK_PAM = """
import ctypes, sys
pam, handle = ctypes.CDLL("libpam.so.0"), ctypes.c_void_p()
talk = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(lambda *_: 19)
conversation = (ctypes.c_void_p * 2)(ctypes.cast(talk, ctypes.c_void_p), None)
user, folder = (word.encode() for word in sys.argv[1:])
assert pam.pam_start_confdir(b"gate", user, conversation, folder, ctypes.byref(handle)) == 0
print(pam.pam_acct_mgmt(handle, 0))
"""


@needs_root
def test_the_gate_admits_users_with_a_job_and_always_administrators(make_cluster, users):
    ann, admin = users
    cluster = make_cluster({"admin_group": grp.getgrgid(admin.gid).gr_name})
    ash = cluster.add_node("ash", 1, config={"ssh_gate": True})
    state_dir, service = cluster.folder / "node-ash", cluster.folder / "gate"
    wait_until((state_dir / "upkeep" / "admin-group").exists)
    where = ("--config", cluster.folder / "ash.toml", "--state-dir", state_dir)
    service.write_text(cluster.out("gate", "lines", *where))

    def admitted():
        def may_enter(name):
            asking = [sys.executable, "-c", _ASK_PAM, name, cluster.folder]
            return subprocess.run(asking, capture_output=True, check=True).stdout == b"0\n"

        return set(filter(may_enter, ("root", ann.name, admin.name)))

    staff = {"root", admin.name}
    assert admitted() == staff
    job = cluster.submit(f"touch {cluster.work}/in; sleep 600", user=ann)
    wait_until((cluster.work / "in").exists)
    assert admitted() == staff | {ann.name}
    cluster.out("job", "cancel", job)
    wait_until(lambda: admitted() == staff)

    ash.stop()
    cluster.head.stop()
    assert admitted() == staff
    service.write_text(service.read_text().replace("/hpcnode gate", "/gone gate"))
    assert admitted() == staff
