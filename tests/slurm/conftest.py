import pytest

from tests.slurm.shell import Shell


@pytest.fixture(scope="module")
def pair(make_module_cluster):
    """ash, and birch with two GPUs and the group `big`."""
    cluster = make_module_cluster({"params": {"grace_period": "10s"}}, nodes={"ash": 4})
    cluster.add_node("birch", 4, config={"gpus": ["g0", "g1"], "groups": ["big"]})
    return cluster


@pytest.fixture
def shell(pair):
    return Shell.on(pair)
