"""Machines with networks of their own, round a router that can drop packets without a word."""

import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from os import getpid


@dataclass(frozen=True)
class Machine:
    address: str
    prefix: tuple[str, ...]  # runs a command there

    def run(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)


class Network(ExitStack):
    """This process joins it too, and so must have a network namespace of its own."""

    def __init__(self):
        super().__init__()
        self.machines, self._rules = [], []
        self._router_pid, prefix = self._hold("router")
        self._router = Machine("", prefix)
        self._router.run("echo 1 > /proc/sys/net/ipv4/ip_forward")
        self._plug_in(getpid(), ())

    def add(self, name):
        return self._plug_in(*self._hold(name))

    def drop(self, sources, targets):
        """In this direction only."""
        rules = [f"from {a.address} to {b.address} blackhole" for a in sources for b in targets]
        self._router.run("\n".join(f"ip rule add {rule}" for rule in rules))
        self._rules += rules

    def heal(self):
        self._router.run("\n".join(f"ip rule del {rule}" for rule in self._rules))
        self._rules = []

    def _hold(self, name):
        """The namespaces end with their holder, which ends with this process."""
        script = f"hostname {name} && echo ready && exec cat"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = self.enter_context(
            subprocess.Popen(["unshare", "-nu", "sh", "-c", script], **pipes)
        )
        assert holder.stdout.readline(), "a network namespace cannot be made"
        return holder.pid, ("nsenter", "--net", "--uts", "-t", str(holder.pid))

    def _plug_in(self, pid, prefix):
        number = len(self.machines) + 1
        machine, gateway = Machine(f"10.78.{number}.2", prefix), f"10.78.{number}.1"
        self._router.run(
            f"""ip link add port{number} type veth peer name eth0 netns {pid}
            ip address add {gateway}/24 dev port{number}
            ip link set port{number} up"""
        )
        machine.run(
            f"""ip link set lo up
            ip address add {machine.address}/24 dev eth0
            ip link set eth0 up
            ip route add default via {gateway}"""
        )
        self.machines.append(machine)
        return machine
