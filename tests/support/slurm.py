"""A private Slurm, in network and process namespaces of its own. Needs root."""

import os
import socket
import stat
import subprocess
from collections import Counter
from pathlib import Path

from tests.support.live import PATIENCE, wait_until
from tests.support.needs import needs_programs

os.environ["PATH"] += ":/usr/sbin"
needs_slurm = needs_programs("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")

# Slurm resolves no name unless an interface has an address outside 127.0.0.0/8.
_START = """
set -e
ip link set lo up
ip address add 192.0.2.1/32 dev lo
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.sock" \
    --pid-file=munged.pid --seed-file=munged.seed &
while [ ! -S munge.sock ]; do sleep 0.02; done
slurmctld -D &
for node in "$@"; do unshare --uts sh -c "hostname $node && exec slurmd -D -N $node" & done
echo ready > ready
wait
"""


class PrivateSlurm:
    """Run its commands with `run`, or under `prefix` with `env` added.

    `nodes` gives each node's groups, which are features and partitions. `gpus` lists the models
    of each node's cards, for which device files stand in.
    """

    def __init__(self, folder, cores=4, memory_mib=4000, settings=None, *, nodes=None, gpus=()):
        self.nodes = nodes or {"slurm1": []}
        self.folder = Path(folder)
        self.folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self.process = None
        key = self.folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        (self.folder / "state").mkdir(exist_ok=True)
        lines = {
            "ClusterName": "private",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={self.folder}/munge.sock",
            "StateSaveLocation": self.folder / "state",
            "SlurmdSpoolDir": self.folder / "spool-%n",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmdPidFile": self.folder / "slurmd-%n.pid",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0",
            "ReturnToService": 2,
            "KillWait": 2,
            "GresTypes": "gpu",
            **(settings or {}),
        }
        text = "".join(f"{name}={value}\n" for name, value in lines.items())
        size = f"Sockets=1 CoresPerSocket={cores} RealMemory={memory_mib} {self._make_cards(gpus)}"
        Path(self.env["SLURM_CONF"]).write_text(text + "\n".join(self._describe_nodes(size)) + "\n")

    def _make_cards(self, models):
        with open(self.folder / "gres.conf", "w") as listing:
            for number, model in enumerate(models):
                device = self.folder / f"card{number}"
                os.mknod(device, stat.S_IFCHR | 0o600, os.stat(os.devnull).st_rdev)
                print(f"Name=gpu Type={model} File={device}", file=listing)
        counts = ",".join(f"gpu:{model}:{count}" for model, count in Counter(models).items())
        return counts and f"Gres={counts}"

    def _describe_nodes(self, size):
        for port, (name, groups) in enumerate(self.nodes.items(), 7001):
            features = f"Features={','.join(groups)}" if groups else ""
            yield f"NodeName={name} NodeAddr=127.0.0.1 Port={port} {size} {features}"
        yield "PartitionName=main Nodes=ALL Default=YES"
        for group in sorted({group for groups in self.nodes.values() for group in groups}):
            members = ",".join(name for name, groups in self.nodes.items() if group in groups)
            yield f"PartitionName={group} Nodes={members}"

    @property
    def prefix(self):
        """Put this before a command, so that it can reach the daemons."""
        return ["nsenter", f"--net=/proc/{self.process.pid}/ns/net"]

    def start(self):
        isolated = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        with open(self.folder / "slurm.log", "ab") as log:
            self.process = subprocess.Popen(
                [*isolated, "sh", "-c", _START, "sh", *self.nodes],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], **self.env},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

        def is_up():
            assert self.process.poll() is None, (self.folder / "slurm.log").read_text()
            # Until `ready` is there, the process may still be in the machine's own namespace.
            is_inside = (self.folder / "ready").exists()
            return is_inside and self.run("sinfo", "-h", "-o", "%T").stdout.strip() == "idle"

        wait_until(is_up, "Slurm's nodes to be idle")
        return self

    def run(self, *words, **options):
        return subprocess.run(
            [*self.prefix, *map(str, words)],
            env={"PATH": os.environ["PATH"], **self.env},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            **{"cwd": self.folder, **options},
        )

    def close(self):
        """The end of the namespace's first process ends all the others."""
        if self.process:
            self.process.kill()
            self.process.wait(PATIENCE)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()
