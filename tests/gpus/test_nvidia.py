"""Real daemons and the real NVML binding, over a stand-in for the driver's library."""

import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compute.helpers import ended, pids_in, submit
from tests.support.live import gate, wait_until
from tests.support.needs import needs_programs, needs_root

pytestmark = [pytest.mark.slow, needs_programs("gcc")]
GIB = 1 << 30
QUICK = {"heartbeat_interval": "0.1s", "inactivity_count": 600}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("nvml"), Path(__file__).with_name("nvml.c")
    build = ["gcc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source]
    subprocess.run(build, check=True)
    return folder


class Driver:
    def __init__(self, library, folder):
        self.folder = folder
        self.prefix = ("env", f"LD_LIBRARY_PATH={library}", f"PRETENDED_CARDS={folder}")
        self.set(0)
        self.set(1)

    def set(self, card, *, used=0, percent=0, pid=0, error=0, bad_row=0, migs=0):
        memory, model = ((40, "NVIDIA A100"), (80, "NVIDIA H100 PCIe"))[card]
        fields = f"GPU-{'ab'[card]}", 200 + card, memory * GIB, used, percent, pid, error, bad_row
        (self.folder / "next").write_text(" ".join(map(str, (*fields, migs, model))))
        (self.folder / "next").rename(self.folder / str(card))


@pytest.fixture
def driver(library, tmp_path):
    return Driver(library, tmp_path)


@pytest.fixture
def lab(make_cluster, driver, hook):
    params = QUICK | {"gpu_idle_notice": "0.3s"}
    cluster = make_cluster({"params": params, "notify": {"webhook": hook.url}})
    cluster.add_node("ash", 4, prefix=driver.prefix)
    return cluster


def states(cluster):
    return [gpu.state for gpu in cluster.connect().gpus()]


def printed(cluster, *words):
    job = cluster.submit("--shared", *words)
    cluster.wait(job)
    return cluster.out("job", "output", str(job))


def test_cards_are_chosen_by_model_memory_and_share(lab):
    assert lab.json("gpu", "list")[1] == {
        "node": "ash",
        "id": "GPU-b",
        "model": "NVIDIA H100 PCIe",
        "memory_bytes": 80 * GIB,
        "memory_used_bytes": 0,
        "busy": 0,
        "state": "Free",
        "jobs": [],
        "message": "",
    }
    show = "echo $CUDA_VISIBLE_DEVICES ${ROCR_VISIBLE_DEVICES-unset} $HPCNODE_GPU_MEMORY"
    assert printed(lab, "--gpus", "1", "--gpu-model", "v100,h100", show) == "GPU-b unset\n"
    assert printed(lab, "--gpus", "1", "--gpu-memory", "41G", show) == "GPU-b unset\n"
    assert printed(lab, "--gpu-share", "10G", show) == f"GPU-a unset {10 * GIB}\n"
    refused = lab.run("job", "submit", "--gpus", "1", "--gpu-model", "L4", "true")
    assert refused.returncode and "NVIDIA A100 (40 GiB)" in refused.stderr
    jobs = [lab.submit("--shared", "--gpu-share", "40G", gate("go")) for _ in range(4)]
    lab.wait_for_state(jobs[2], "Running")
    assert [gpu["jobs"] for gpu in lab.json("gpu", "list")] == [jobs[:1], jobs[1:3]]
    assert "40 GiB of a GPU" in lab.out("job", "why", str(jobs[3]))


def test_cards_that_fail_or_are_used_from_outside_are_not_handed_out(lab, driver):
    driver.set(0, error=15)
    driver.set(1, pid=os.getpid(), used=GIB)
    wait_until(lambda: states(lab) == ["Failed", "Outside"])
    lost, taken = lab.json("gpu", "list")
    assert "lost" in lost["message"] and f"pid {os.getpid()}, user " in taken["message"]
    assert "GPU-a is out of service" in lab.out("cluscfg", "view")
    job = lab.submit("--gpus", "1", "printenv CUDA_VISIBLE_DEVICES")
    assert "1 GPU" in lab.out("job", "why", str(job))
    driver.set(1)
    lab.wait(job)
    assert lab.out("job", "output", str(job)) == "GPU-b\n"
    driver.set(0)
    driver.set(1, bad_row=1)
    wait_until(lambda: states(lab) == ["Free", "Failed"])


def test_cards_that_are_missing_at_the_start_are_named(lab, driver):
    lab.nodes["ash"].stop()
    (driver.folder / "1").unlink()
    driver.set(0, migs=2)
    lab.nodes["ash"].start()
    wait_until(lambda: states(lab) == ["Free", "Free", "Failed"])
    first, _, gone = lab.json("gpu", "list")
    assert (first["id"], first["memory_bytes"], first["busy"]) == ("MIG-a-0", 20 * GIB, None)
    assert gone["id"] == "GPU-b" and "not found when the node started" in gone["message"]
    lab.nodes["ash"].stop()
    (driver.folder / "no-driver").touch()
    lab.nodes["ash"].start()
    wait_until(lambda: states(lab) == ["Failed"] * 3)
    assert "Driver Not Loaded" in lab.out("gpu", "list")


def test_use_is_shown_live_and_at_the_end_and_idleness_is_told_and_ended(lab, driver, hook):
    spin = (
        "import os; open('pid', 'w').write(f'{os.getpid()}\\n'); x = b'x' * 50_000_000\nwhile 1: 0"
    )
    job = submit(lab, [sys.executable, "-c", spin], gpus=1)
    (pid,) = pids_in(lab.work / "pid")
    driver.set(0, pid=pid, used=3 * GIB, percent=70)
    lab.nodes["ash"].stop()
    lab.nodes["ash"].start()
    wait_until(lambda: job.stats().gpus_busy == 0.7 and job.stats().memory_bytes > 50_000_000)
    stats = lab.json("job", "stats", str(job.id))
    assert stats["gpu_memory_bytes"] == 3 * GIB and 0 < stats["cores_busy"] < 1.5
    assert states(lab) == ["Allocated", "Free"]
    driver.set(0, pid=pid, used=GIB)
    wait_until(lambda: "left GPU GPU-a of ash idle" in job.view().message)
    assert states(lab) == ["Idle", "Free"]
    told = wait_until(lambda: hook.received)[0]
    assert (told["event"], told["job_id"]) == ("idle_gpu", job.id) and "GPU-a" in told["message"]
    lab.out("cluscfg", "setparams", "gpu_idle_limit=0.5s")
    assert "gpu_idle_limit" in ended(job).message
    wait_until(lambda: job.view().usage.peak_gpu_memory_bytes == 3 * GIB)
    assert job.view().usage.gpu_busy_seconds > 0
    assert "3 GiB at the peak" in lab.out("job", "view", str(job.id))
    assert "uses nothing now" in lab.run("job", "stats", str(job.id)).stderr


@needs_root
def test_a_task_can_open_only_its_own_cards(lab):
    fence = lab.json("node", "view", "ash")["gpu_fence"]
    if "cgroup" in fence or "kernel" in fence:
        pytest.skip(f"the fence is {fence}")
    assert fence == "on"
    for name, minor in (("a", 200), ("b", 201), ("control", 202)):
        os.mknod(lab.work / name, stat.S_IFCHR | 0o666, os.makedev(195, minor))
    # No driver is behind these files, so one that may be opened fails in another way.
    denied = "for f in a b control; do LC_ALL=C cat $f 2>&1 | grep -q permitted && echo $f; done; :"
    assert printed(lab, denied).split() == ["a", "b"]
    assert printed(lab, "--gpus", "1", "--gpu-model", "H100", denied).split() == ["a"]
    assert printed(lab, "--gpu-share", "1G", denied).split() == ["b"]
    assert printed(lab, "--gpus", "2", denied).split() == []
    assert printed(lab, denied).split() == ["a", "b"]
