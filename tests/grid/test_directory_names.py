"""Accounts with the names that directories give, beside the guests of another site."""

import json

import pytest

from tests.grid.sites import link, usage
from tests.support.live import HPCNODE
from tests.support.needs import needs_root
from tests.support.users import User

pytestmark = [needs_root, pytest.mark.slow]


@pytest.fixture(scope="module")
def pair(make_module_site):
    home, far = make_module_site("ad.example", {"ash": 2}), make_module_site("far", {"birch": 2})
    link(home, far)
    return home, far


@pytest.fixture
def make_user(session_folder, users):
    made = []

    def make(pattern):
        made.append(User(session_folder, pattern))
        return made[-1]

    yield make
    for user in made:
        user.remove()


def run_as(site, user, *words):
    return site.out(*words, user=user, cwd=user.home)


@pytest.mark.parametrize("pattern", ["{}@ad.example", "AD\\n.{} Lovelace$"])
def test_such_a_user_is_served_like_any_other(pair, make_user, pattern):
    (home, far), user = pair, make_user(pattern)
    run_as(
        home,
        user,
        "slurm",
        "sbatch",
        "--wait",
        "-o",
        "%u.log",
        "--wrap",
        f"{HPCNODE} slurm srun id -un",
    )
    with open(f"{user.home}/{user.name}.log") as log:
        assert log.read() == f"{user.name}\n"
    listed = run_as(home, user, "job", "list", "/all", f"/user:{user.name}", "--json")
    assert [job["owner"] for job in json.loads(listed)] == [user.name]

    away = "--site", "far", "--stage-out", "who", "id -un > who"
    run_as(home, user, "job", "submit", "--wait", *away)
    with open(f"{user.home}/who") as who:
        assert who.read().strip() in far.pools["birch"]
    abroad = f"{user.name}@ad.example"
    assert usage(home, "--user", user.name)[abroad]["jobs"] == 2
    at_far = usage(far, "--user", abroad)
    assert list(at_far) == [abroad]
    assert usage(home, "--user", abroad, "--site", "far") == at_far

    home.out("ccs", "jobtemplate", "deny", "Default", f"@{user.name}")
    refused = home.run("job", "submit", "true", user=user, cwd=user.home)
    assert f"{user.name} may not submit" in refused.stderr


def test_such_a_user_logs_in_and_such_a_group_administers(make_cluster, make_user):
    user = make_user("AD\\{} L@ad.example")
    user.set_password("correct horse")
    site = make_cluster({"admin_group": user.name})
    with site.connect() as cluster:
        about = cluster.view()
    afar = {"user": user, "cwd": user.home, "env": {"HPCNODE_SCHEDULER": about.address}}
    site.out("login", about.address, "--fingerprint", about.fingerprint, **afar)
    site.out("cluscfg", "setcreds", f"/user:{user.name}", "/password:correct horse", **afar)
    seen = site.json("cluscfg", "view", **afar)
    assert (seen["user"], seen["is_admin"]) == (user.name, True)


def test_a_guest_and_an_account_of_the_same_name_share_nothing(pair, make_user):
    (home, far), traveller = pair, make_user("{}")
    namesake = make_user(f"{traveller.name}@ad.example")
    assert run_as(far, namesake, "job", "submit", "--wait", "id -un").strip() == namesake.name
    account = run_as(home, traveller, "job", "submit", "--wait", "--site", "far", "id -un")
    assert account.strip() in far.pools["birch"]

    guests_job = far.json("job", "list")[-1]
    assert guests_job["owner"] == f"grid:{namesake.name}"
    refused = far.run("job", "output", guests_job["id"], user=namesake, cwd=namesake.home)
    assert "Only its owner" in refused.stderr
    assert list(usage(far, "--user", namesake.name)) == [f"{namesake.name}@far"]
    assert usage(home, "--user", traveller.name)[namesake.name]["jobs"] == 1
