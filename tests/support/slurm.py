"""A private Slurm, in network and process namespaces of its own. Needs root."""

import os
import socket
import subprocess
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
slurmd -D -N slurm1 &
echo ready > ready
wait
"""


class PrivateSlurm:
    """One node, `slurm1`. Run its commands with `run`, or under `prefix` with `env` added."""

    def __init__(self, folder, cores=4, memory_mib=4000, settings=None):
        self.folder = Path(folder)
        self.folder.mkdir(mode=0o755, parents=True, exist_ok=True)
        self.env = {"SLURM_CONF": str(self.folder / "slurm.conf")}
        self.process = None
        key = self.folder / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        for name in ("state", "spool"):
            (self.folder / name).mkdir(exist_ok=True)
        lines = {
            "ClusterName": "private",
            "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
            "SlurmUser": "root",
            "AuthInfo": f"socket={self.folder}/munge.sock",
            "StateSaveLocation": self.folder / "state",
            "SlurmdSpoolDir": self.folder / "spool",
            "SlurmctldPidFile": self.folder / "slurmctld.pid",
            "SlurmdPidFile": self.folder / "slurmd.pid",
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
            **(settings or {}),
            "NodeName": f"slurm1 NodeAddr=127.0.0.1 CPUs={cores} RealMemory={memory_mib}",
            "PartitionName": "main Nodes=slurm1 Default=YES State=UP MaxTime=INFINITE",
        }
        Path(self.env["SLURM_CONF"]).write_text("".join(f"{k}={v}\n" for k, v in lines.items()))

    @property
    def prefix(self):
        """Put this before a command, so that it can reach the daemons."""
        return ["nsenter", f"--net=/proc/{self.process.pid}/ns/net"]

    def start(self):
        isolated = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        with open(self.folder / "slurm.log", "ab") as log:
            self.process = subprocess.Popen(
                [*isolated, "sh", "-c", _START],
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

        wait_until(is_up, "Slurm's node to be idle")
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
