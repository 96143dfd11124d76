import pytest

from tests.slurm.shell import Shell


@pytest.fixture(scope="module")
def pair(make_module_cluster):
    """ash, and birch with two GPUs and the group `big`."""
    cluster = make_module_cluster({"params": {"grace_period": "10s"}}, nodes={"ash": 4})
    cards = [{"id": "g0", "model": "NVIDIA L4"}, {"id": "g1", "model": "Tesla V100-PCIE"}]
    cluster.add_node("birch", 4, config={"gpu": cards, "groups": ["big"]})
    return cluster


@pytest.fixture
def shell(pair):
    return Shell.on(pair)
