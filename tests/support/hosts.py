"""Fixtures for nodes with networks of their own, since MPI libraries listen on every address."""

import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest


def module_variables(mpi):
    """What the library's environment module would set."""
    if mpi != "intel":
        return {}
    library = re.search(r"-rpath,(\S+)", Path(shutil.which("mpicc.intel")).read_text())[1]
    return {"FI_PROVIDER_PATH": library, "FI_PROVIDER": "tcp"}


@pytest.fixture(scope="module")
def new_host():
    """Makes a network and a host name. Returns its holder's pid, and the way into them."""
    with ExitStack() as stack:

        def make(name):
            script = f"hostname {name} && ip link set lo up && echo ready && exec cat"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holder = subprocess.Popen(["unshare", "-nu", "sh", "-c", script], **pipes)
            if not stack.enter_context(holder).stdout.readline():
                pytest.skip("needs network namespaces")
            return holder.pid, ("nsenter", "--net", "--uts", "-t", str(holder.pid))

        yield make


@pytest.fixture(scope="module")
def two_hosts(new_host, make_module_cluster):
    """Nodes on a network, whose host names nobody can look up."""
    (_, ash), (far, birch) = new_host("ash.invalid"), new_host("birch.invalid")
    wire = f"ip link add eth0 type veth peer name eth0 netns {far}"
    subprocess.run([*ash, *wire.split()], check=True)
    for number, host in enumerate((ash, birch), 1):
        script = f"ip address add 10.77.0.{number}/24 dev eth0 && ip link set eth0 up"
        subprocess.run([*host, "sh", "-c", script], check=True)
    cluster = make_module_cluster(prefix=ash, listen="10.77.0.1:0")
    cluster.add_node("ash", 2, prefix=ash)
    # As on a real network, the far node cannot see the first one's scratch folder.
    hide = f'd={cluster.folder}/scratch-ash; mkdir -p $d && mount -t tmpfs none $d && exec "$@"'
    cluster.add_node("birch", 2, prefix=(*birch, "unshare", "--mount", "sh", "-c", hide, "sh"))
    return cluster
