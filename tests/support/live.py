"""A real cluster on loopback, driven through the command line as a user would."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import tomli_w

from hpcnode.compute.supervisor.containment import own_cgroup, remove_cgroup

HPCNODE = str(Path(sys.executable).with_name("hpcnode"))
PATIENCE = 90


def wait_until(condition, what="the condition", seconds=PATIENCE):
    """The first true value of `condition()`."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def gate(path):
    """Shell code that waits until the test makes `path`."""
    return f"while [ ! -e {path} ]; do sleep 0.05; done"


class Daemon:
    def __init__(self, argv, log, env, **popen):
        self.argv, self.log, self.env, self.popen = argv, log, env, popen
        self.process = None
        self.left_behind = []

    def start(self):
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=self.env,
                start_new_session=True,
                **self.popen,
            )
        return self

    @property
    def pid(self):
        return self.process.pid

    def text(self):
        return Path(self.log).read_text(errors="replace")

    def stop(self, how=signal.SIGTERM):
        if self.process.poll() is None:
            self.left_behind += psutil.Process(self.pid).children(recursive=True)
            self.process.send_signal(how)
            self.process.send_signal(signal.SIGCONT)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        """Stop it, and end whatever it left running."""
        try:
            self.stop()
        finally:
            self.process.kill()
            for process in self.left_behind:
                try:
                    for member in (*process.children(recursive=True), process):
                        member.kill()
                except psutil.NoSuchProcess:
                    pass


class LiveCluster:
    """`folder` can be entered by every user; `work` can be written by them too."""

    def __init__(self, folder, config=None, *, prefix=(), listen="127.0.0.1:0", program=HPCNODE):
        self.program = program  # for the head, and for the nodes and commands started from now on
        self.folder = Path(folder)
        self.work = self.folder / "work"
        self.work.mkdir(parents=True)
        self.work.chmod(0o1777)
        self.socket = str(self.folder / "head.sock")
        self.config_file = self.folder / "head.toml"
        self.config = config or {}
        self.config["params"] = {"grace_period": "1s", **self.config.get("params", {})}
        self.config_file.write_text(tomli_w.dumps(self.config))
        self.env = {
            "PATH": f"{Path(HPCNODE).parent}:/usr/local/bin:/usr/bin:/bin:/usr/sbin",
            "LANG": "C.UTF-8",
            "HOME": str(self.work),
            "XDG_CONFIG_HOME": str(self.folder / "config"),
            "HPCNODE_SCHEDULER": self.socket,
        }
        if "HPCNODE_TESTS_SQLITE" in os.environ:  # see `make test-oldest`
            self.env["LD_PRELOAD"] = os.environ["LD_PRELOAD"]
        self.nodes = {}
        argv = [*prefix, program, "head", "--config", str(self.config_file), "--listen", listen]
        argv += ["--state-dir", str(self.folder / "head"), "--socket", self.socket]
        self.head = Daemon(argv, self.folder / "head.log", self.env)

    def start_head(self):
        starts = self.head.text().count("Listening") if self.head.process else 0
        self.head.start()

        def is_up():
            assert self.head.process.poll() is None, self.head.text()
            return self.head.text().count("Listening") > starts

        wait_until(is_up, "the head to listen")
        return self

    def connect(self):
        from hpcnode.client.cluster import InternalCluster

        return InternalCluster(str(self.socket))

    def add_node(self, name, cores=2, *, memory="4G", config=None, token=None, prefix=()):
        """Start a compute role. With no `token` given, wait until it is Ready."""
        settings = {"scratch_dir": str(self.folder / f"scratch-{name}"), **(config or {})}
        config_file = self.folder / f"{name}.toml"
        config_file.write_text(tomli_w.dumps(settings))
        argv = [*prefix, self.program, "compute", "--name", name, "--config", str(config_file)]
        argv += ["--state-dir", str(self.folder / f"node-{name}")]
        argv += ["--cores", str(cores), "--memory", memory]
        argv += ["--join", token or self.out("node", "token", "--approve").strip()]
        self.nodes[name] = Daemon(argv, self.folder / f"{name}.log", self.env).start()
        if token is None:
            self.wait_for_node(name, "Ready")
        return self.nodes[name]

    def wait_for_node(self, name, state):
        def has_state():
            return any((n["name"], n["state"]) == (name, state) for n in self.json("node", "list"))

        wait_until(has_state, f"node {name} to be {state}")

    def run(self, *words, user=None, env=None, cwd=None, input=None, text=True):
        """Run `hpcnode WORDS`, whatever its exit status."""
        done = subprocess.run(
            [
                self.program,
                *map(os.fsdecode, (w if isinstance(w, bytes) else str(w) for w in words)),
            ],
            capture_output=True,
            text=text,
            input=input,
            stdin=subprocess.DEVNULL if input is None else None,
            env={**self.env, **(user.env if user else {}), **(env or {})},
            cwd=cwd or self.work,
            timeout=PATIENCE,
            **(user.popen if user else {}),
        )
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    def out(self, *words, **options):
        """The standard output of a command that must succeed."""
        done = self.run(*words, **options)
        assert done.returncode == 0, f"{words}: {done.stdout}{done.stderr}"
        return done.stdout

    def json(self, noun, verb, *words, **options):
        return json.loads(self.out(noun, verb, "--json", *words, **options))

    def submit(self, *words, **options):
        return self.json("job", "submit", *words, **options)["id"]

    def wait(self, job):
        return json.loads(self.run("job", "wait", "--json", job).stdout)

    def wait_for_state(self, job, state):
        wait_until(lambda: self.json("job", "view", job)["state"] == state, f"{job} to be {state}")

    def close(self):
        daemons = [*self.nodes.values(), self.head]
        try:
            self._cancel_everything()
        finally:
            for daemon in daemons:
                if daemon.process:
                    daemon.close()
            self.remove_cgroups()
        for daemon in daemons:
            assert not daemon.process or "Traceback" not in daemon.text(), daemon.text()

    def cgroups(self):
        """Those of its nodes that exist."""
        parent = own_cgroup()
        labels = [label.read_text().split() for label in self.folder.glob("node-*/spool/spool")]
        paths = [parent / f"hpcnode-{words[1]}" for words in labels if parent and len(words) == 2]
        return [path for path in paths if path.exists()]

    def remove_cgroups(self):
        """A node that a test leaves killed cannot do so itself."""

        def are_gone():
            for path in self.cgroups():
                for inner, _, _ in os.walk(path, topdown=False):
                    remove_cgroup(inner)
            return not self.cgroups()

        wait_until(are_gone, "the nodes' cgroups to empty", seconds=20)

    def _cancel_everything(self):
        """Let the nodes take down their own cgroups and scratch folders."""
        from hpcnode.client.connection import Connection
        from hpcnode.model.errors import HpcnodeError
        from hpcnode.protocol import requests

        if not self.head.process or self.head.process.poll() is not None:
            return
        try:
            with Connection(self.socket) as head:
                for job in head.call(requests.ListJobs(states=["Running"])):
                    head.call(requests.Cancel(requests.Instances(job.id), force=True))
                    head.call(requests.WaitJob(job.id, seconds=5))
        except HpcnodeError:
            pass
