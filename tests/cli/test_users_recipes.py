"""Each recipe of docs/recipes.md has a test here, named after its heading.

A test sets the scene, runs each of the recipe's blocks, and checks what came of it.
"""

import pytest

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
