"""Which node gets which ranks and GPUs."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.cli.compat.slurm.submit import distribution, placing, prologue, sbatch, terms
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from tests.slurm.shell import Shell

RANKS = "sh -c 'echo $SLURM_PROCID$HPCNODE_NODE:$SLURM_GTIDS:$CUDA_VISIBLE_DEVICES' | sort | xargs"


@pytest.mark.parametrize(
    ("text", "tasks", "nodes"),
    [
        ("block:cyclic", 5, "aabbc"),
        ("cyclic", 6, "abcaba"),
        ("plane=2", 7, "aabbcaa"),
        ("plane=3", 4, "aabc"),
        ("block,Pack", 5, "aaabc"),
    ],
)
def test_distributions(text, tasks, nodes):
    wish = placing.StepRequest(
        [*"abc"], tasks, 1, None, 1, 3, distribution=distribution.parse(text)
    )
    ranks = placing.place(wish, {"a": [0, 1, 2, 3], "b": [0, 1], "c": [0]})
    assert "".join(rank.node for rank in ranks) == nodes


@settings(max_examples=40)
@given(st.lists(st.from_regex(r"(n|g-1x|)(0?[089]|09?9|10?[01])|n", fullmatch=True), min_size=1))
def test_the_prologue_writes_node_lists_as_the_commands_do(names):
    options, _ = sbatch.OPTIONS.parse(["-Jx"])
    shape = TaskLayout(options)
    code = prologue.variables(options, shape, terms.job_for(options, shape, None))
    for some in (names, ["n08", "n09", "n10", "n9", "n10", "n99", "n100", *sorted(names)]):
        env = {"HPCNODE_NODES": ",".join(f"{name}:1" for name in some), "HPCNODE_ATTEMPT": "1"}
        printed = subprocess.check_output(
            ["sh", "-c", code + 'echo "$SLURM_JOB_NODELIST"'], env=env, text=True
        )
        assert printed.strip() == format_hosts(some)


@pytest.fixture(scope="module")
def uneven(make_module_cluster):
    cluster = make_module_cluster(nodes={})
    for name, cards in (("n1", "ab"), ("n2", "c")):
        cluster.add_node(name, 4, config={"gpu": [{"id": card} for card in cards]})
    return Shell.on(cluster)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "step", "printed"),
    [
        ("-n3 --gpus-per-task=1", "", "2,1 0n1:0,1:a 1n1:0,1:b 2n2:2:c"),
        ("--gpus=3", "--gpus=3", "1(x2) 0n1:0:a,b 1n2:1:c"),
        ("-n3 --ntasks-per-node=2 -m cyclic", "", "2,1 0n1:0,2: 1n2:1: 2n1:0,2:"),
        ("-n4 -N2", "", "3,1 0n1:0,1,2: 1n1:0,1,2: 2n1:0,1,2: 3n2:3:"),
        (
            "-N2 --ntasks-per-node=2",
            "-n3 -m arbitrary -w n2,n1,n2",
            "2(x2) 0n2:0,2: 1n1:1: 2n2:0,2:",
        ),
    ],
)
def test_each_node_gets_its_own_ranks_and_gpus(uneven, options, step, printed):
    body = f'echo "$SLURM_JOB_NODELIST" $SLURM_JOB_CPUS_PER_NODE; srun {step} {RANKS}'
    assert uneven.batch(options, body).split() == ["n[1-2]", *printed.split()]


@pytest.mark.slow
def test_a_short_node_list_is_filled_up(uneven):
    assert uneven.batch("-N2 -w n2", "scontrol show hostnames") == "n2\nn1\n"
