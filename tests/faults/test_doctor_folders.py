"""`doctor` finds the folder of a role that was given it as an option."""

import json

import pytest


@pytest.fixture(scope="module")
def well(make_module_cluster):
    return make_module_cluster(nodes={"ash": 1})


def said(cluster, check, *words):
    findings = json.loads(cluster.run("doctor", "--json", *words).stdout)
    return " ".join(each["message"] for each in findings if each["check"] == check)


def test_a_running_head_tells_its_own(well):
    assert f"{well.folder / 'head'} has" in said(well, "disk")


def test_a_nodes_can_be_named(well):
    assert "the node ash" in said(well, "head", "--state-dir", well.folder / "node-ash")


def test_one_that_no_role_has_used_is_refused(well):
    assert "No role has started in" in said(well, "configuration", "--state-dir", well.work)
