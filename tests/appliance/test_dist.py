"""The forms in which hpcnode is installed. Building them needs a package index."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import closing

import psutil
import pytest

from hpcnode.version import VERSION
from tests.appliance.machine import Machine
from tests.support import environments
from tests.support.live import Daemon, wait_until
from tests.support.needs import REPOSITORY, needs_programs, needs_root
from tests.support.portal import answer, http_client, new_key, refusal

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
needs_namespaces = needs_programs("unshare", "nsenter", "ip", "setpriv")
STATIC = REPOSITORY / "hpcnode" / "portal" / "static"
GUIDE = (REPOSITORY / "docs" / "install.md").read_text()


def run(*words, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(kind, folder):
    run(sys.executable, REPOSITORY / ".ci" / "dist.py", kind, folder / "dist")
    (built,) = (folder / "dist").iterdir()
    return built.rename(built.with_name("hpcnode"))


def use_as_another_user(machine):
    """With the head and a node running."""
    machine.out("useradd -lmU ada")
    inside = "id -un; hpcnode job view --json $HPCNODE_JOB_ID"
    user, job = machine.out(f"cd; hpcnode job submit --wait '{inside}'", "ada").split("\n", 1)
    assert (user, json.loads(job)["owner"]) == ("ada", "ada")
    staged = "--stage-in in --stage-out back 'tr a b < in > back'"
    assert (
        machine.out(f"cd; echo a > in; hpcnode job submit --wait {staged}; cat back", "ada") == "b"
    )
    machine.out("cd; hpcnode shims ccs ccs; hpcnode shims slurm slurm", "ada")
    assert "exec /usr/local/bin/hpcnode ccs job" in machine.out("cat ~/ccs/job", "ada")
    module = "env 'BASH_FUNC_module%%=() { echo ran; }'"
    machine.out("printf '#!/bin/bash\\nmodule\\n' > ~/script", "ada")
    machine.out(f"cd; {module} slurm/sbatch --wait -J through-shims -o out script", "ada")
    assert machine.out("cat ~/out", "ada") == "ran"
    machine.out("cd; hpcnode config samples conf; test -x conf/filters/limits", "ada")
    assert "through-shims" in machine.out("~/ccs/job list /all", "ada")
    assert "ada" in machine.out("hpcnode usage --by user; hpcnode status --once")
    assert "The totals agree" in machine.out("cd; hpcnode demo --files 10", "ada")


def serves_the_portal(program, cluster, folder):
    """With all of its files, and without root, though only root can read what it unpacks."""
    home = folder / "private"
    home.mkdir(0o700)
    argv, env = [program, "portal", "--listen", "127.0.0.1:0"], cluster.env | {"HOME": str(home)}
    with closing(Daemon(argv, folder / "portal.log", env, umask=0o077).start()) as portal:
        wait_until(lambda: portal.text().endswith("\n"), "the portal")
        url = portal.text().removeprefix("The portal is at ").strip()
        assert 0 not in psutil.Process(portal.pid).uids(), portal.text()
        with http_client(url, new_key(cluster)) as client:
            assert answer(client.get("/session"))["has_vendor_scripts"]
            assert "default-src 'self';" in client.get(url).headers["content-security-policy"]
            for file in (path for path in STATIC.rglob("*") if path.is_file()):
                served = client.get(f"{url}/static/{file.relative_to(STATIC)}")
                assert (served.status_code, served.content) == (200, file.read_bytes()), file
            assert "/api/v1/jobs" in answer(client.get("/openapi.json"))["paths"]
            assert "line 1" in refusal(client.post("/job-files", content="nme = 'a'"), 400)
            upload = answer(client.post("/uploads", content=b"data"), 201) | {"path": "in"}
            task = {"command": "cat in"}
            job = answer(client.post("/jobs", json={"uploads": [upload], "task": [task]}), 201)
            answer(client.get(f"/jobs/{job['id']}/wait?seconds=60"))
            assert client.get(f"/jobs/{job['id']}/output").text == "data"
            assert "cat in" in client.get(f"/jobs/{job['id']}/export?format=xml").text
    assert portal.text() == f"The portal is at {url}\n"


def leaves_no_trace(program, cluster, folder, **more):
    """Directly, and through a shim that it writes."""
    variables = environments.harmful(folder / "module")
    env = {os.fsencode(n): os.fsencode(v) for n, v in (cluster.env | more).items()} | variables
    options = {"env": env, "cwd": folder / "module", "input": ""}
    run(program, "shims", "slurm", "bin", **options)
    for words in ([program, "job", "submit", "--wait", "--stdout"], ["bin/srun", "-o"]):
        run(*words, "seen", "env", "-0", **options)
        seen = environments.parse((folder / "module" / "seen").read_bytes())
        assert {name: seen.get(name) for name in variables} == variables
        added = [n for n in seen.keys() - env.keys() if re.match(rb"_|PEX|PYTHON|LC_|SHLVL", n)]
        assert (added, seen[b"PATH"]) == ([], env[b"PATH"])


@needs_root
@needs_namespaces
def test_the_guide_works_with_the_one_file_alone(folder, cluster):
    built = build("pex", folder)
    leaves_no_trace(built, cluster, folder, HOME=str(folder))
    serves_the_portal(built, cluster, folder)
    with Machine(folder, bare=True) as machine:
        assert machine.out(f"ls -A {REPOSITORY} 2>/dev/null || true") == ""
        said = [""]
        for block in re.findall(r"(?s)```sh\n(.*?)```", GUIDE):
            said.append(machine.out(block.replace("hpc1...", said[-1].rpartition("\n")[2])))
        assert "hello from node01" in "".join(said)
        in_force = tomllib.loads(machine.out("hpcnode config show"))["params"]
        assert (in_force["keep_ended_jobs"], in_force["grace_period"]) == ("90d", "30s")
        for block in re.findall(r"(?s)```toml\n(.*?)```", GUIDE):
            (folder / "example.toml").write_text(block)
            machine.out("hpcnode config check example.toml")
        machine.out("""hpcnode clusrun uptime; hpcnode backup /root/hpcnode.backup
            install -m 755 dist/hpcnode /usr/local/bin/hpcnode
            systemctl restart hpcnode-head
            systemctl restart hpcnode-compute""")
        use_as_another_user(machine)
        assert "Traceback" not in machine.log("head") + machine.log("compute")


@needs_root
@needs_namespaces
@needs_programs("micromamba")
def test_the_standalone_file_needs_no_python_and_unpacks_privately(folder, cluster):
    built = build("standalone", folder)
    leaves_no_trace(built, cluster, folder, HOME=str(folder))
    serves_the_portal(built, cluster, folder)
    (folder / "cut").write_bytes(built.read_bytes()[:3_000_000])
    with Machine(folder, bare=True) as machine:
        machine.out("install dist/hpcnode /usr/local/bin; useradd -lmU eve")
        cut = machine.run("bash cut --version")
        assert cut.returncode == 1 and "copied whole" in cut.stderr
        at_once = machine.out("for n in 1 2 3; do hpcnode --version & done; wait")
        assert at_once.splitlines() == [f"hpcnode {VERSION}"] * 3
        assert machine.out("stat -c %a ~/.cache/hpcnode/*") == "700"

        # Root with another user's HOME must not run what that user can change.
        prefix = "HOME=/home/eve XDG_CACHE_HOME=/home/eve"
        machine.out("mkdir /var/tmp/taken", "eve")
        machine.out(f"{prefix} hpcnode --version; test ! -e /home/eve/.cache")
        machine.out("rm -r /var/tmp/hpcnode-cache-0; mv /var/tmp/taken /var/tmp/hpcnode-cache-0")
        assert machine.run(f"{prefix} hpcnode --version").returncode == 1

        machine.out('for each in /usr/bin/python3*; do mount --bind /dev/null "$each"; done')
        assert machine.run("python3 -c pass").returncode
        unit = machine.out("hpcnode service install head; cat /etc/systemd/system/hpcnode-head.*")
        assert "ExecStart=/usr/local/bin/hpcnode head" in unit
        machine.out("""echo 0 > "$(cat /run/stand-in/cgroup)/init/cgroup.procs"
            hpcnode head --compute > head.log 2>&1 &
            until grep -q Listening head.log; do kill -0 $!; sleep 0.1; done""")
        use_as_another_user(machine)
        assert "Traceback" not in (folder / "head.log").read_text()


@needs_programs("git")
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_a_wheel_and_a_git_url_install_and_run(folder, cluster, form):
    source = folder / "source"
    not_in_git = shutil.ignore_patterns("__pycache__", "vendor")
    for name in ("hpcnode", ".ci/assets"):
        shutil.copytree(REPOSITORY / name, source / name, ignore=not_in_git)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(REPOSITORY / name, source)
    pip = [sys.executable, "-m", "pip"]
    if form == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, source)
        (wanted,) = folder.glob("*.whl")
    else:
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "."], ["commit", "-m", "All"]):
            run(*git, *words)
        wanted = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pins = ["--constraint", REPOSITORY / ".ci" / "requirements.txt", "--no-compile"]
    run(*pip, "--python", folder / "venv/bin/python", "install", *pins, wanted)
    shutil.rmtree(source)
    run(folder / "venv/bin/hpcnode", "config", "samples", folder / "conf")
    assert (folder / "conf/filters/limits.toml").is_file()
    assert "The totals agree" in run(folder / "venv/bin/hpcnode", "demo", "--files", 5, cwd=folder)
    serves_the_portal(folder / "venv/bin/hpcnode", cluster, folder)


@pytest.mark.parametrize("option", ["--prefix", "--target"])
def test_an_installation_outside_its_python_finds_its_packages(folder, cluster, option):
    """As with `pip install --user`, or for a module."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "bare python")
    pip = [sys.executable, "-m", "pip", "--python", folder / "bare python/bin/python"]
    pins = ["--constraint", REPOSITORY / ".ci" / "requirements.txt", "--no-compile"]
    run(*pip, "install", *pins, option, folder / "own place", REPOSITORY)
    leaves_no_trace(folder / "own place/bin/hpcnode", cluster, folder)
