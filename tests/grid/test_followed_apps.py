"""A list of applications that one site keeps, and the choice of a site by its system."""

import signal

import pytest
import tomli_w

from hpcnode.head.core.recovery import recover
from hpcnode.head.forwarding.following import note_shared_apps
from hpcnode.head.state.records import Stored
from hpcnode.head.views import apps
from hpcnode.head.views.federation import followed_apps
from hpcnode.model.settings.apps import App
from hpcnode.model.settings.config import HeadConfig
from tests.grid.sites import link, start, until, view_of
from tests.support.live import wait_until
from tests.support.needs import needs_root


def follower_of(shared, patterns=("*",), **more):
    sites = {"keeper": {"follow_apps": list(patterns), "share_apps": ["*"]}}
    state = recover(HeadConfig(site_name="here", sites=sites, **more), Stored(), 0.0)
    note_shared_apps(state, "keeper", shared)
    return state


def test_only_sound_applications_that_the_follower_names_and_lacks_are_taken():
    good = App(starter=["/bin/far"], dedicated_nodes=["*"], node_starters={"*": ["/bin/x"]})
    shared = dict.fromkeys(("cad", "calc", "other", "c/../d"), good) | {"cut": App(starter=["sh"])}
    state = follower_of(shared, ["c*"], apps={"calc": {"starter": ["/bin/own"]}})
    assert apps.names(state.config) == ["cad", "calc"]
    assert apps.find(state.config, "calc").starter == ["/bin/own"]
    cad = apps.find(state.config, "cad")
    assert (cad.starter, cad.dedicated_nodes, cad.node_starters) == (["/bin/far"], [], {})
    assert list(followed_apps.shared_with(state, "keeper")) == ["calc"]
    assert not follower_of(shared, []).config.apps


@pytest.mark.parametrize(
    ("who", "allowed"),
    [
        ("ada", ["ada", "ada@keeper"]),
        ("bob@here", ["bob"]),
        ("*@here", ["ada", "bob"]),
        ("*@third", ["ada@third"]),
    ],
)
def test_the_keepers_users_are_spelt_for_the_follower(who, allowed):
    state = follower_of({"cad": App(starter=["/bin/far"], users=[who])})
    app, users = apps.find(state.config, "cad"), ("ada", "bob", "ada@keeper", "ada@third")
    assert [user for user in users if apps.allows(app, user, (), "@" in user)] == allowed


def reload(site, **changes):
    site.config |= changes
    site.config_file.write_text(tomli_w.dumps(site.config))
    site.head.process.send_signal(signal.SIGHUP)


def followed(site):
    return {app["name"]: app["allowed"] for app in site.json("app", "list") if app["kept_by"]}


@pytest.mark.slow
def test_the_list_is_followed_by_consent_and_outlasts_an_outage_and_a_restart(make_site):
    greet = {"starter": ["/bin/echo", "hello"]}
    keeper = make_site("keeper", config={"apps": {"greet": greet}})
    follows = {"sites": {"keeper": {"follow_apps": ["*"]}}}
    here = make_site("here", {"ash": 1}, config=follows, accounts=0)
    link(here, keeper)
    assert not followed(here) and "share_apps" in view_of(here, "keeper").message
    apps = {"greet": greet, "closed": greet | {"users": ["nobody"]}}
    reload(keeper, apps=apps, sites={"here": {"share_apps": ["*"]}})
    wait_until(lambda: followed(here) == {"greet": True, "closed": False})
    keeper.head.stop()
    here.head.kill()
    here.start_head()
    here.out("cluscfg", "setparams", "task_retry_count=2")
    assert here.out("job", "submit", "--wait", "--app", "greet", "you") == "hello you\n"
    assert "may not use" in here.run("job", "submit", "--app", "closed", "x").stderr
    reload(here, sites={})
    wait_until(lambda: not followed(here))
    reload(here, **follows)
    wait_until(lambda: followed(here))
    here.out("site", "remove", "keeper")
    assert here.json("app", "list") == []


@pytest.mark.slow
@needs_root
def test_a_job_goes_to_a_site_that_has_its_system(make_site):
    home, far = make_site("home"), make_site("far", {"birch": 1})
    link(home, far)
    system = far.json("node", "view", "birch")["os"]
    assert system and wait_until(lambda: view_of(home, "far").systems) == [system]
    until(home, start(home, "true", site="any", os=system), "Finished")
    failed = until(home, start(home, "true", site="far", os="plan9"), "Failed")
    assert f"the nodes have {system}" in failed.message
