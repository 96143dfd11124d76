"""Files that do not fit must not stop anyone else's work."""

import os
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.live import LiveCluster, wait_until
from tests.support.needs import needs_root

pytestmark = needs_root

MIB = 1 << 20


@pytest.fixture
def cramped(folder):
    """The head has a disk of 32 MiB, and the node's scratch folder one of 16 MiB."""
    with ExitStack() as stack:
        for name, size in (("head", "32m"), ("scratch-ash", "16m")):
            (folder / name).mkdir()
            mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "none", folder / name]
            if subprocess.run(mount).returncode:
                pytest.skip("needs the right to mount")
            stack.callback(subprocess.run, ["umount", "--lazy", folder / name], check=True)
        cluster = LiveCluster(folder)
        stack.callback(cluster.close)
        cluster.start_head().add_node("ash", 2)
        yield cluster


def resize(path, size):
    subprocess.run(["mount", "-o", f"remount,size={size}", path], check=True)


@pytest.mark.slow
def test_files_too_large_for_the_heads_disk_leave_the_queue_working(cramped):
    (cramped.work / "in").write_bytes(os.urandom(40 * MIB))
    refused = cramped.run("job", "submit", "--stage-in", "in", "true")
    assert refused.returncode == 1 and "do not fit" in refused.stderr

    resize(cramped.folder / "scratch-ash", "128m")
    command = f"head -c 2M /dev/zero > out.first; cp {cramped.work}/in out"
    job = cramped.submit("--shared", "--stage-out", "out.first", "--stage-out", "out", command)
    wait_until(lambda: "do not fit" in cramped.nodes["ash"].text(), "the node to try")
    assert cramped.out("job", "submit", "--shared", "--wait", "echo", "hi") == "hi\n"
    resize(cramped.folder / "head", "128m")
    assert cramped.wait(job)["state"] == "Finished"
    assert (cramped.work / "out").read_bytes() == (cramped.work / "in").read_bytes()


def test_an_input_too_large_for_a_node_leaves_nothing_on_its_disk(cramped):
    resize(cramped.folder / "head", "128m")
    (cramped.work / "in").write_bytes(os.urandom(20 * MIB))
    view = cramped.wait(cramped.submit("--no-rerunnable", "--stage-in", "in", "true"))
    assert view["state"] == "Failed" and "its inputs need 40 MiB" in view["message"]
    assert shutil.disk_usage(cramped.folder / "scratch-ash").used < MIB
    assert cramped.out("job", "submit", "--wait", "echo", "hi") == "hi\n"


@pytest.mark.slow
def test_cancelling_frees_a_task_whose_outputs_wait_for_room(cramped):
    resize(cramped.folder / "scratch-ash", "128m")
    job = cramped.submit("--stage-out", "out", "head -c 40M /dev/zero > out")
    wait_until(lambda: "do not fit" in cramped.nodes["ash"].text(), "the node to try")
    cramped.out("job", "cancel", job)
    assert cramped.out("job", "submit", "--wait", "echo", "hi") == "hi\n"


@pytest.mark.slow
def test_an_output_that_fills_the_users_disk_leaves_nothing_there(cramped):
    job = cramped.submit("--stage-out", "out", "head -c 6M /dev/zero > out")
    cramped.wait_for_state(job, "Finished")
    resize(small := cramped.folder / "scratch-ash", "3m")
    refused = cramped.run("job", "fetch", job, "--to", small / "mine")
    assert refused.returncode == 1 and "No space left" in refused.stderr
    assert os.listdir(small / "mine") == []
