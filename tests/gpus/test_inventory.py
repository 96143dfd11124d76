import pytest

from hpcnode.compute.hardware import gpu_inventory
from hpcnode.compute.hardware.gpu_inventory import Inventory
from hpcnode.compute.state.cards import CardTable
from hpcnode.formats.config import read_compute_config, write_config
from hpcnode.model.errors import BadInput
from hpcnode.model.gpus import WHOLE_CARD
from hpcnode.model.resources import Resources
from hpcnode.model.settings.config import ComputeConfig


@pytest.fixture
def root(tmp_path, monkeypatch):
    for variable in ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setattr(gpu_inventory, "_load_nvml", lambda: None)
    return tmp_path


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


def test_amds_cards_get_only_amds_variable(root):
    nodes = root / "sys/class/kfd/kfd/topology/nodes"
    write(nodes / "0", gpu_id=0)
    write(nodes / "10", gpu_id=8, properties="drm_render_minor 129\nunique_id 0", name="gfx90a")
    write(nodes / "2", gpu_id=7, properties="drm_render_minor 128\nunique_id 255")
    device = root / "sys/class/drm/renderD128/device"
    write(device, product_name="MI210", mem_info_vram_total=64, gpu_busy_percent=75)
    found = Inventory(ComputeConfig(), root, root)
    assert [(card.model, card.memory) for card in found.cards] == [("MI210", 64), ("gfx90a", 0)]
    assert found.variables((0, 1)) == {"ROCR_VISIBLE_DEVICES": "GPU-00000000000000ff,1"}
    working, gone = found.read()
    assert (working.busy, working.fault, bool(gone.fault)) == (0.75, "", True)


def test_without_nvml_cards_are_counted_unless_the_daemon_was_given_some(root, monkeypatch):
    write(root / "dev", nvidia0="", nvidia3="", nvidiactl="")
    assert [card.id for card in Inventory(ComputeConfig(), root, root).cards] == ["0", "1"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,1")
    twice = Inventory(ComputeConfig(), root, root)
    assert len({card.id for card in twice.cards}) == 2
    assert twice.variables((1,)) == {"CUDA_VISIBLE_DEVICES": "1"}


def test_a_card_with_no_driver_is_a_fault_unless_none_is_wanted(root):
    write(root / "sys/bus/pci/devices/0000:01:00.0", vendor="0x10de", **{"class": "0x030200"})
    assert "0000:01:00.0 is not offered" in Inventory(ComputeConfig(), root, root).fault
    assert not Inventory(ComputeConfig(gpus=[]), root, root).fault


def test_declared_cards_are_read_and_written(root):
    path = root / "compute.toml"
    path.write_text('[[gpu]]\nid = "0"\nmodel = "A100"\nmemory = "80G"\n[[gpu]]\nid = "1"')
    config = read_compute_config(str(path))
    assert [card.memory for card in Inventory(config, root, root).described()] == [80 << 30, 0]
    path.write_text(write_config(config))
    assert read_compute_config(str(path)) == config


@pytest.mark.parametrize(
    "text",
    [
        "gpu = 2",
        '[[gpu]]\nmodel = "A100"',
        '[[gpu]]\nid = "0"\n[[gpu]]\nid = "0"',
        '[[gpu]]\nid = "0"\nmemory = "much"',
        'gpus = 1\n[[gpu]]\nid = "0"',
    ],
)
def test_a_bad_declaration_is_refused(root, text):
    (root / "compute.toml").write_text(text)
    with pytest.raises(BadInput):
        read_compute_config(str(root / "compute.toml"))


def test_a_card_that_was_given_by_count_is_not_given_again_by_id():
    table, by_count = CardTable(["a", "b"]), Resources(gpus=1)
    named = Resources(gpus=1, cards=(("a", WHOLE_CARD),))
    assert table.claim(by_count, (0,)) == (0,)
    assert (table.find(named), table.find(by_count)) == (None, (1,))
    table.give_back(by_count, (0,))
    assert table.find(named) == (0,)
