import pytest
import trio

from hpcnode.compute.hardware import gpus
from tests.compute.helpers import ended, submit
from tests.support.live import gate, wait_until


def pretend_nvidia(folder):
    rows = "0, GPU-aa, 100\\n1, GPU-bb, 40\\n2, GPU-cc, [N/A]\\n"
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{rows}'\n")
    (folder / "nvidia-smi").chmod(0o755)


@pytest.mark.parametrize(("offered", "busy"), [(["0", "1", "2"], 1.4), (["GPU-bb"], 0.4)])
def test_only_the_cards_on_offer_count(tmp_path, monkeypatch, offered, busy):
    pretend_nvidia(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert trio.run(gpus.busy, offered, tmp_path) == busy


def test_amds_driver_is_asked_where_there_is_no_nvidia(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (card := tmp_path / "sys/class/drm/renderD128/device").mkdir(parents=True)
    (card / "gpu_busy_percent").write_text("75\n")
    assert trio.run(gpus.busy, ["0"], tmp_path) == 0.75


def test_the_head_learns_how_busy_the_cards_are_while_a_task_has_one(make_cluster, folder):
    pretend_nvidia(folder)
    cluster = make_cluster({"params": {"heartbeat_interval": "0.2s", "inactivity_count": 100}})
    cluster.add_node("ash", 1, config={"gpus": 2}, prefix=("env", f"PATH={folder}"))
    job, client = submit(cluster, gate("go"), gpus=1), cluster.connect()
    wait_until(lambda: client.nodes()[0].gpus_busy == 1.4)
    (cluster.work / "go").touch()
    ended(job)
    wait_until(lambda: client.nodes()[0].gpus_busy == 0)


def test_cards_are_counted_by_their_device_files_unless_the_daemon_was_given_some(
    tmp_path, monkeypatch
):
    for variable in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)
    (tmp_path / "dev/nvidia-caps").mkdir(parents=True)
    for name in ("nvidia0", "nvidia3", "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"):
        (tmp_path / "dev" / name).touch()
    assert gpus.detect(tmp_path) == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert gpus.detect(tmp_path) == ["1"]
