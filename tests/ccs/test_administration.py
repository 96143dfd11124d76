import secrets

import pytest

from tests.ccs.parsers import fields, records
from tests.support.needs import needs_root


def test_a_template_is_added_shown_obeyed_granted_and_deleted(call, empty_cluster, folder):
    def ccs(*words):
        return call(empty_cluster, "ccs", *words)

    (folder / "t.xml").write_text(
        '<JobTemplate Name="Other"><TemplateItem PropertyName="MaxCores" MaxVal="4"/></JobTemplate>'
    )
    assert ccs("jobtemplate", "add", folder / "t.xml", "/name:Small").status == 0
    assert "Small" in [t["Name"] for t in records(ccs("jobtemplate", "list", "/format:list").out)]
    refusal = ccs("job", "submit", "/jobtemplate:Small", "/numcores:5", "a")
    assert refusal.status == 1 and "For cores it allows at most 4" in refusal.err
    assert ccs("jobtemplate", "grant", "Small", "EXAMPLE\\root", "/perm:F").status == 0
    shown = fields(ccs("jobtemplate", "view", "Small", "/detailed").out)
    assert (shown["Job limit cores"], shown["Grant full"]) == ("at most 4", "root")
    assert ccs("jobtemplate", "deny", "Small", "root", "/perm:S", "/replace").status == 0
    shown = fields(ccs("jobtemplate", "view", "Small", "/detailed").out)
    assert (shown["Grant full"], shown["Deny submit"]) == ("", "root")
    assert ccs("jobtemplate", "remove", "Small", "root").status == 0
    assert ccs("jobtemplate", "delete", "Small").status == 0
    assert ccs("jobtemplate", "view", "Small").status == 1


def test_parameters_and_variables_keep_their_ccs_units_and_ignore_case(call, empty_cluster):
    def cluscfg(*words):
        done = call(empty_cluster, "ccs", "cluscfg", *words)
        assert done.status == 0, done.err
        return done.out

    cluscfg("setparams", "ttlcompletedjobs=5", "TaskRetryCount=2")
    params = fields(cluscfg("params"))
    assert (params["TTLCompletedJobs"], params["TaskRetryCount"]) == ("5", "2")
    cluscfg("setenvs", "Colour=red", "SIZE=1")
    cluscfg("setenv", "COLOUR=blue", "size=")
    assert [row for row in cluscfg("listenvs").split() if "APP_ROOT" not in row] == ["Colour=blue"]


@pytest.mark.slow
@needs_root
def test_user_and_password_log_in_from_afar_and_only_setcreds_keeps_that(empty_cluster, users):
    owner, visitor = users
    password = secrets.token_hex(8)
    owner.set_password(password)
    login = [f"/user:EXAMPLE\\{owner.name}", f"/password:{password}"]

    def afar(*words):
        return empty_cluster.run(*words, user=visitor, env={"HPCNODE_SCHEDULER": ""})

    def submitter(*options):
        done = afar("ccs", "job", "submit", *options, "true")
        assert password not in done.stdout + done.stderr
        job = done.stdout.rpartition(" ")[2].rstrip(".\n")
        return job and empty_cluster.json("job", "view", job)["owner"]

    assert afar("login", empty_cluster.out("cluscfg", "token").strip()).returncode == 0
    try:
        assert (submitter(*login), submitter()) == (owner.name, "")
        assert afar("ccs", "cluscfg", "setcreds", *login).returncode == 0
        assert submitter(login[0]) == owner.name
        assert afar("ccs", "cluscfg", "delcreds", login[0]).returncode == 0
        assert submitter() == ""
    finally:
        afar("login", "--forget", empty_cluster.json("cluscfg", "view")["address"])
