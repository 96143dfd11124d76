import os
import subprocess

import pytest

from hpcnode.client.inside import steps
from hpcnode.model.specs import USES_TUNNELS
from hpcnode.protocol.steps import ATTACHED, StepSpec
from tests.support.needs import needs_programs

pytestmark = [pytest.mark.slow, needs_programs("Xvfb", "xauth", "xprop")]
MARK = "/usr/bin/xprop -root -f MARK 8s -set MARK"


@pytest.fixture
def desktop(users, folder):
    """The variables of the first user's display, and its cookie."""
    cookie, authority = os.urandom(16).hex(), f"{users[0].home}/cookies-{folder.name}"

    def allow(display):
        line = f"add {display} . {cookie}\n".encode()
        options = {"capture_output": True, "check": True, **users[0].popen}
        subprocess.run(["xauth", "-f", authority, "source", "-"], input=line, **options)

    allow(":0")  # A server takes every cookie in its file.
    argv = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset", "-auth", authority]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        try:
            allow(display := f":{int(server.stdout.readline())}")
            yield {"DISPLAY": display, "XAUTHORITY": authority}, cookie
        finally:
            server.terminate()


def mark_on(env):
    return subprocess.check_output(["xprop", "-root", "MARK"], env=env, text=True).split('"')[1]


def test_a_program_reaches_the_display_and_nobody_else_does(
    cluster, running, start, users, desktop
):
    (owner, other), (env, cookie) = users, desktop
    code = f"{MARK} new; stat -c %a $XAUTHORITY; echo $DISPLAY $XAUTHORITY; xauth list; read go"
    program = start("run", "--shared", "--x11", code, user=owner, env=env)
    mode, (display, authority), listed = (program.stdout.readline().split() for _ in range(3))
    assert mark_on(env) == "new"
    assert mode == ["600"] and listed[-1] != cookie

    def is_let_in(user, authority):
        env = {"DISPLAY": display, "XAUTHORITY": authority}
        return start("-root", program="/usr/bin/xprop", user=user, env=env).wait() == 0

    assert is_let_in(owner, authority)
    assert not is_let_in(owner, "/dev/null")
    with open(authority, "rb") as file, open(copy := f"{other.home}/copy", "wb") as lent:
        lent.write(file.read())
    assert not is_let_in(other, copy)
    program.communicate("\n")
    assert program.returncode == 0

    job = running(user=owner)
    cluster.out("run", "--job", job, "--x11", f"{MARK} beside", user=owner, env=env)
    assert mark_on(env) == "beside"
    cluster.out("slurm", "srun", "--x11", *MARK.split(), "from srun", user=owner, env=env)
    assert mark_on(env) == "from srun"
    done = cluster.run("run", "--x11", "true", env=env | {"XAUTHORITY": "/dev/null"})
    assert done.returncode == 1 and "does not let you in" in done.stderr


def test_an_application_gets_a_display_and_nothing_else(make_cluster, desktop):
    env, _ = desktop
    starter = ["/bin/sh", "-c", f'{MARK} "$1"; cat; echo "[$OWN]"', "viewer"]
    cluster = make_cluster({"apps": {"viewer": {"starter": starter}}}, nodes={"ash": 1})
    words = "run", "--x11", "--app", "viewer", "shown"
    assert cluster.out(*words, env=env | {"OWN": "1"}, input="typed") == "[]\n"
    assert mark_on(env) == "shown"
    assert "takes no terminal" in cluster.run("run", "--app", "viewer", "shown").stderr

    terms = ("--task-term", f"{ATTACHED}=true", "--task-term", f"{USES_TUNNELS}=--x11")
    job, said = cluster.submit("--app", "viewer", *terms, "claimed"), []
    with cluster.connect() as api:
        attempt = steps.find_attempt(api.connection, job)
        claim = [("ash", StepSpec(env={"OWN": "1"}))]
        steps.run_steps(api.connection, attempt, claim, on_output=lambda *out: said.append(out))
    assert (0, 1, b"[]\n") in said
