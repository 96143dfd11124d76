"""A node's part in `--launch`: the program that starts the copies, and what they all are told."""

import os
import socket

import psutil

from hpcnode.compute.launch import mpi
from hpcnode.compute.state.effects import Start
from hpcnode.installation import own_command


def starter_command(start: Start) -> list[bytes]:
    """It runs on the task's first node in place of the command: see `client.inside.copies`."""
    spec = start.lease.spec
    valid_codes = ",".join(map(str, spec.valid_exit_codes or (0,)))
    words = ("__launch", str(spec.launch), str(spec.cores_per_rank or 1), valid_codes)
    return [os.fsencode(word) for word in (*own_command(), *words)]


def variables(start: Start, node: str) -> dict[bytes, bytes]:
    """Each gives way to one that the task sets."""
    spec, members = start.lease.spec, start.lease.members
    wanted = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": ""}  # The starter finds a port.
    if len(members) > 1:
        first = members[0]
        is_on_one_machine = all(mpi.is_loopback(member.address) for member in members)
        if not is_on_one_machine:
            wanted["MASTER_ADDR"] = first.node if mpi.is_loopback(first.address) else first.address
        own = next(member.address for member in members if member.node == node)
        is_chosen = any(entry.startswith("GLOO_SOCKET_IFNAME=") for entry in start.origin.env)
        is_reachable = is_on_one_machine or not mpi.is_loopback(own)
        if is_reachable and not is_chosen and (interface := _interface_of(own)):
            # Gloo would offer the address of the host's name, which is often a loopback one.
            wanted["GLOO_SOCKET_IFNAME"] = interface
    if spec.launch == "per-node" and (start.grant.gpus or spec.cores_per_rank):
        ranks = len(start.grant.gpus) or start.grant.share.cores // (spec.cores_per_rank or 1)
        wanted["PET_NPROC_PER_NODE"] = str(ranks)
    given = {*start.job.env, *(spec.env or ()), *(spec.unset_env or ())}
    return {name.encode(): os.fsencode(v) for name, v in wanted.items() if name not in given}


def _interface_of(address: str) -> str:
    for name, addresses in psutil.net_if_addrs().items():
        for known in addresses:
            if known.family in (socket.AF_INET, socket.AF_INET6) and known.address == address:
                return name
    return ""
