"""A machine of a test's own: its own network, processes, cgroup, /etc, /run, /var and homes."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from hpcnode.compute.supervisor.containment import Cgroups
from tests.support.live import PATIENCE, wait_until
from tests.support.needs import REPOSITORY

_SET_UP = """
set -e
echo 0 > "$CGROUP/init/cgroup.procs"
ip link set lo up
hostname localhost
mount -t tmpfs -o mode=755 none /run
mkdir /run/stand-in /run/bin
cp -a /etc /run/etc
mount --bind /run/etc /etc
rm -rf /etc/hpcnode /etc/systemd/system/hpcnode-*
install -m 755 "$SYSTEMCTL" /run/bin/systemctl
printf %s "$CGROUP" > /run/stand-in/cgroup
printf 252 > /run/stand-in/version
for each in /var/lib /var/log /home /usr/local/bin "$@"; do
    mount -t tmpfs -o mode=755 none "$each"
done
mount -t tmpfs -o mode=1777 none /var/tmp
case "$*" in *" /root") chmod 700 /root; esac
echo ready
while :; do sleep 1000 & wait; done
"""
_PATH = "/run/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


class Machine:
    """`bare` hides the checkout and its virtual environment too."""

    def __init__(self, folder, *, bare):
        self.folder = folder
        if not bare and sys.prefix.startswith(("/home/", "/var/")):
            pytest.skip("needs a checkout outside /home and /var, which it hides")
        self.cgroup = Path(Cgroups(f"hpct-{os.urandom(4).hex()}").root)
        if not self.cgroup.is_absolute():
            pytest.skip("needs a cgroup v2 that it may write to")
        (self.cgroup / "init").mkdir()
        hidden = [sys.prefix, REPOSITORY, "/root"] if bare else []
        self.path = _PATH if bare else f"{Path(sys.executable).parent}:{_PATH}"
        isolated = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        self.process = subprocess.Popen(
            [*isolated, "sh", "-c", _SET_UP, "sh", *hidden],
            env={
                "PATH": _PATH,
                "CGROUP": str(self.cgroup),
                "SYSTEMCTL": str(Path(__file__).with_name("systemctl.py")),
            },
            cwd="/",
            stdout=subprocess.PIPE,
        )

    def __enter__(self):
        if self.process.stdout.readline() != b"ready\n":
            self.__exit__()
            pytest.fail("the namespaces could not be set up")
        pid = self.process.pid
        self.first = Path(f"/proc/{pid}/task/{pid}/children").read_text().strip()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        wait_until(lambda: "populated 0" in (self.cgroup / "cgroup.events").read_text())
        for cgroup, _, _ in os.walk(self.cgroup, topdown=False):
            os.rmdir(cgroup)

    def run(self, script, user="root"):
        """Shell code, in the test's folder."""
        home = "/root" if user == "root" else f"/home/{user}"
        enter = ["nsenter", "--target", self.first, "--net", "--uts", "--pid", "--mount"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        return subprocess.run(
            [*enter, *become, "sh", "-ec", f"cd {shlex.quote(str(self.folder))}\n{script}"],
            env={"PATH": self.path, "HOME": home, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )

    def out(self, script, user="root"):
        done = self.run(script, user)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done.stdout.strip()

    def log(self, role):
        return self.out(f"cat /run/stand-in/hpcnode-{role}.log")
