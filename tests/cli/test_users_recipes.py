"""Each recipe of docs/recipes.md has a test here, named after its heading.

A test sets the scene, runs each of the recipe's blocks, and checks what came of it.
"""

import getpass
import shutil
import subprocess

import pytest

from tests.inside.notebooks import job_and_address, run_cell, with_jupyter
from tests.support.live import wait_until
from tests.support.needs import needs_programs, needs_root
from tests.support.recipes import name_of_test, recipe_for, recipes

pytestmark = pytest.mark.slow
RECIPES = recipes("recipes.md")


@pytest.fixture
def recipe(request):
    yield from recipe_for(request, RECIPES)


@pytest.fixture(scope="module")
def lab(make_module_cluster):
    return make_module_cluster(nodes={"ash": 2})


def table_in(text):
    """The rows that `job results` printed last."""
    return [line.split("\t") for line in text.rpartition("TASK_ID\t")[2].splitlines()[1:]]


def test_every_recipe_has_a_test():
    assert RECIPES and [title for title in RECIPES if name_of_test(title) not in globals()] == []


def test_a_parameter_search(lab, recipe):
    rows = table_in(recipe.run_next(lab))
    assert len(rows) == 9 and rows[0] == ["1", "4", "Finished", "0.01", "1", "0.01"]
    assert (lab.work / "search.csv").read_text().startswith("task_id,index,state,lr,seed,loss\n")


def test_a_pipeline_over_samples(lab, recipe):
    assert [row[2:] for row in table_in(recipe.run_next(lab))] == [
        ["Finished", "007", "a.txt", "2"],
        ["Failed", "B 2", "b.txt", "-"],
        ["Finished", "C3", "c.txt", "2"],
    ]
    assert not (lab.work / "all.txt").exists()
    assert table_in(recipe.run_next(lab))[0] == ["2", "2", "Finished", "B 2", "b.txt", "1"]
    assert len((lab.work / "all.txt").read_text().split()) == 5
    job = (lab.work / "job.id").read_text().strip()
    assert [task["attempts"] for task in lab.json("job", "listtasks", job)] == [4, 3, 1]


@needs_programs("jupyter-lab")
def test_a_notebook_on_a_gpu(make_cluster, recipe):
    cluster = make_cluster()
    cluster.add_node("ash", 2, config={"gpus": 2})
    argv = ["sh", "-c", f"exec {recipe.blocks_left.pop()}"]
    options = {"env": with_jupyter(cluster.env), "cwd": cluster.work, "text": True}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, **options) as notebook:
        try:
            job, address = job_and_address(notebook)
            cell = "import os; print(6 * 7, os.environ['CUDA_VISIBLE_DEVICES'])"
            assert run_cell(address, cell) == "42 0\n"
            cell = "print(get_ipython().kernel.parent.transport)"
            assert run_cell(address, cell) == "ipc\n"
            assert cluster.out("run", "--job", job, "printenv", "CUDA_VISIBLE_DEVICES") == "0\n"
        finally:
            notebook.terminate()
    assert cluster.wait(job)["state"] == "Cancelled"


def test_training_that_checkpoints_and_survives_pre_emption(make_cluster, recipe):
    config = {
        "owner": [{"who": ["project:vision"], "nodes": ["ash"], "borrow": True}],
        "projects": {"vision": {"members": [getpass.getuser()]}},
    }
    lent = make_cluster(config, nodes={"ash": 1})
    epoch = 'while state["epoch"] == 3 and not warnings: Path("reached").touch(); time.sleep(0.05)'
    recipe.run_next(lent, {"time.sleep(1)": epoch})
    wait_until((lent.work / "reached").exists, "the fourth epoch")
    assert lent.wait(lent.submit("--project", "vision", "true"))["state"] == "Finished"
    assert recipe.run_next(lent).endswith("from epoch 4\ndone\n")
    assert lent.json("job", "view", (lent.work / "resume.id").read_text().strip())["preempted"] == 1


@needs_root
@needs_programs("unshare", "nsenter", "ip", "torchrun.torch")
def test_training_on_two_nodes(two_hosts, recipe):
    printed = recipe.run_next(two_hosts, {"torchrun": shutil.which("torchrun.torch")})
    assert printed == "2 processes, weight 3.0\n"
