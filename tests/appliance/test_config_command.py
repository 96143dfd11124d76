import json
import signal
import tomllib

import pytest

from hpcnode.cli.main import main
from hpcnode.cli.setup.config_sample import sample
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.terms import terms_of
from tests.support.live import wait_until
from tests.support.needs import REPOSITORY


@pytest.fixture
def command(tmp_path, capfd):
    def run(verb, text, *options, name="settings.toml", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return main(["config", verb, str(tmp_path / name), *options]), *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("role", "holders"), [("head", [HeadConfig, Params]), ("compute", [ComputeConfig])]
)
def test_the_examples_in_conf_are_current_and_have_every_key(role, holders):
    text = (REPOSITORY / "conf" / f"{role}.toml").read_text()
    assert text == sample(role), f"run: python -m hpcnode.cli.setup.config_sample {role} > conf/..."
    assert not [key for holder in holders for key in terms_of(holder) if f"\n#{key} =" not in text]


@pytest.mark.parametrize(
    ("text", "line", "key"),
    [
        ('site_name = "a"\nlisten = "a:b:c"', 2, "listen"),
        ('[params]\n\ngrace_period = "soon"', 3, "grace_period"),
        ('cores = 2\nmemory = "lots"', 2, "memory"),
        ('[apps.a]\nstarter = "/a"\n\n[apps.b]\nusers = []\nstarter = "b"', 6, "starter"),
        ("\n[apps.a]\nusers = []", 2, "starter"),
        ('[sites.a]\nusers = []\n[sites.b]\ncores = 1\ngusts = ["x"]', 5, "gusts"),
        ("[sites.a]\n[Sites.b]\ncores = 1", 2, "Sites"),
        ('[sites.a]\n[sites.b]\nprofile = "/p"', 2, "folder"),
        ("\n\n[sites.local]", 3, "local"),
    ],
)
def test_check_names_the_line_and_the_key(command, text, line, key):
    status, _, said = command("check", text)
    assert status == 2
    assert f"line {line}:" in said and key in said


def test_the_role_comes_from_the_option_then_the_name_then_the_keys(command):
    assert "valid compute" in command("check", "cores = 2")[1]
    assert "compute node's file" in command("check", "cores = 2", name="head.toml")[2]
    assert command("check", "cores = 2", "--role", "compute", name="head.toml")[0] == 0


def test_what_this_machine_lacks_is_a_warning(command):
    text = 'admin_group = "no-such"\n[params]\nsubmission_filter = "/no/such"'
    status, printed, _ = command("check", text, "--json")
    filter_warning, group_warning = json.loads(printed)[0]["warnings"]
    assert status == 0 and "submission_filter" in filter_warning and "admin_group" in group_warning


@pytest.mark.parametrize(
    "text",
    [
        'prolog = "/no/such"',
        'health_check = "/no/such"',
        'reboot_command = ["no-such", "now"]',
        '[containers]\nruntime = "/no/such"',
        'power_stop = "/bin/true"\npower_start = "/no/such"',
    ],
)
def test_so_is_each_program_that_it_lacks(command, text):
    status, printed, _ = command("check", text, "--json")
    [warning] = json.loads(printed)[0]["warnings"]
    assert status == 0 and "such' is not a program" in warning


def test_what_show_prints_reads_back_the_same(command):
    text = 'Site-Name = "x"\r\n[apps.a]\r\nstarter = "/a b"\r\n[sites.s]\r\ncores = 3\r\n'
    shown = command("show", text, encoding="utf-16")[1]
    assert tomllib.loads(shown)["apps"]["a"]["starter"] == ["/a", "b"]
    assert command("show", shown)[1] == shown


def test_show_follows_the_running_head_through_setparams_and_reloads(make_cluster):
    cluster = make_cluster({"licenses": {"abaqus": 1}})
    cluster.out("cluscfg", "setparams", "inactivity_count=7")

    def reload(text, logged):
        cluster.config_file.write_text(text)
        cluster.head.process.send_signal(signal.SIGHUP)
        wait_until(lambda: logged in cluster.head.text(), logged)
        return tomllib.loads(cluster.out("config", "show"))

    for text, logged in (
        ("[licenses]\nabaqus = many", "line 2"),
        ("[licenses]\nabaqus = 9\n[sites.a]\ngusts = 1", "gusts"),
    ):
        shown = reload(text, logged)
        assert (shown["licenses"], shown["params"]["inactivity_count"]) == ({"abaqus": 1}, 7)
    shown = reload("[licenses]\nabaqus = 2\n[params]\ninactivity_count = 4", "Reloaded")
    assert (shown["licenses"], shown["params"]["inactivity_count"]) == ({"abaqus": 2}, 7)
    assert shown["socket"] == cluster.socket
    assert shown["listen"] == cluster.json("cluscfg", "view")["address"]
    missing = cluster.run("config", "show", "--scheduler", cluster.folder / "none.sock")
    assert (missing.returncode, missing.stdout) == (3, "")
