#!/usr/bin/python3
"""A stand-in for systemd that obeys the lines of a unit which matter to hpcnode."""

import os
import select
import shlex
import signal
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path("/run/stand-in")


def start(name, unit):
    cgroup = Path((HERE / "cgroup").read_text(), name, unit.get("DelegateSubgroup", ""))
    cgroup.mkdir(parents=True, exist_ok=True)
    assert unit["Type"] == "notify"
    address = HERE / f"{name}.notify"
    address.unlink(missing_ok=True)
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "NOTIFY_SOCKET": str(address)}
    env.update([unit["Environment"].replace("%h", "/root").split("=")])
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
        notices.bind(str(address))
        with open(HERE / f"{name}.log", "ab") as log:
            daemon = subprocess.Popen(
                shlex.split(unit["ExecStart"].replace("%%", "%")),
                cwd="/",
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                preexec_fn=lambda: (cgroup / "cgroup.procs").write_text("0"),
            )
        (HERE / f"{name}.pid").write_text(str(daemon.pid))
        if notices not in select.select([notices, os.pidfd_open(daemon.pid)], [], [])[0]:
            sys.exit((HERE / f"{name}.log").read_text())
        assert notices.recv(100) == b"READY=1"


def stop(name, unit):
    daemon = os.pidfd_open(int((HERE / f"{name}.pid").read_text()))
    signal.pidfd_send_signal(daemon, signal.SIGTERM)
    select.select([daemon], [], [])
    if unit.get("KillMode") != "process":
        Path((HERE / "cgroup").read_text(), name, "cgroup.kill").write_text("1")


def reload(name, unit):
    env = {"MAINPID": (HERE / f"{name}.pid").read_text()}
    subprocess.run(shlex.split(unit["ExecReload"]), env=env, check=True)


def main(verb, *words):
    if verb == "--version":
        print(f"systemd {(HERE / 'version').read_text()} (stand-in)")
    elif verb != "daemon-reload":
        text = Path(f"/etc/systemd/system/{words[-1]}.service").read_text()
        unit = dict(line.split("=", 1) for line in text.splitlines() if line[:1].isalpha())
        steps = {"enable": [start], "start": [start], "stop": [stop], "reload": [reload]}
        for step in {**steps, "restart": [stop, start]}[verb]:
            step(words[-1], unit)


if __name__ == "__main__":
    main(*sys.argv[1:])
