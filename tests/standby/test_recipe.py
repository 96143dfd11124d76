"""The recipe of docs/standby.md, with both machines on this one."""

import pytest

from tests.keys.machines import log_in
from tests.standby.pairs import roles
from tests.support.live import PATIENCE, gate
from tests.support.needs import needs_programs
from tests.support.recipes import recipe_for, recipes

pytestmark = [pytest.mark.slow, needs_programs("jq")]


@pytest.fixture
def recipe(request):
    yield from recipe_for(request, recipes("standby.md"))


def test_from_one_head_to_two_and_back(two_heads, recipe):
    heads = two_heads(joined=False, nodes={"ash": 1})
    cluster, second = heads.cluster, heads.standby
    afar = log_in(cluster, "laptop")
    job = cluster.submit(f"echo once >> runs; {gate('go')}")
    cluster.wait_for_state(job, "Running")

    recipe.run_next(cluster)
    daemon = recipe.blocks_left.pop(0).strip()  # It keeps running, so it is started apart.
    second.argv = ["bash", "-c", f'exec {daemon} "$@"', "bash", *second.argv[2:]]
    second.popen["cwd"] = cluster.work
    second.start()
    assert "\tstandby\tyes" in recipe.run_next(cluster)

    heads.swap()
    assert "is now the active head" in recipe.run_next(cluster)
    assert cluster.json("job", "view", job, env=afar)["state"] == "Running"

    heads.swap()
    recipe.run_next(cluster)
    assert second.process.wait(PATIENCE) != 0
    assert "was removed" in second.text()
    assert (heads.active.text().count("Copying"), second.text().count("Copying")) == (0, 1)
    assert "is the active head" in cluster.run("standby", "promote").stderr
    heads.active.stop()
    cluster.start_head()
    assert roles(heads) == [("active", True)]
    (cluster.work / "go").touch()
    assert cluster.wait(job)["state"] == "Finished"
    assert cluster.wait(cluster.submit("true", env=afar))["state"] == "Finished"
    assert (cluster.work / "runs").read_text() == "once\n"
