import re

import pytest

from hpcnode.formats.config import read_compute_config, read_head_config, write_config
from hpcnode.model.errors import BadInput
from hpcnode.model.settings import places
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from tests.support.needs import REPOSITORY


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "role.toml").write_text(text)
        return str(tmp_path / "role.toml")

    return save


@pytest.mark.parametrize(
    ("role", "read", "defaults"),
    [("head", read_head_config, HeadConfig()), ("compute", read_compute_config, ComputeConfig())],
)
def test_each_example_changes_nothing_until_its_lines_are_switched_on(saved, role, read, defaults):
    example = REPOSITORY / "conf" / f"{role}.toml"
    assert read(str(example)) == defaults
    switched_on = read(saved(re.sub(r"(?m)^#(?=\w)", "", example.read_text())))
    assert switched_on.state_dir == f"/var/lib/hpcnode/{role}"
    assert read(saved(write_config(switched_on))) == switched_on
    assert read(saved(write_config(defaults))) == defaults


def test_tables_and_ccs_names_are_read(saved):
    config = read_head_config(
        saved(
            'Site-Name = "poznan"\n[Params]\nHeartbeatInterval = 30\n[licences]\nabaqus = 4\n'
            '[node_groups]\ngpu = "a,b"\n[apps.blast]\nStarter = "/blast"\n[sites.x]\nusers = []'
        )
    )
    assert (config.site_name, config.params.heartbeat_interval) == ("poznan", 30)
    assert (config.licenses, config.node_groups) == ({"abaqus": 4}, {"gpu": ["a", "b"]})
    assert (config.apps["blast"]["starter"], config.sites) == (["/blast"], {"x": {"users": []}})
    assert read_head_config(saved(write_config(config))) == config


def test_no_gpus_stays_apart_from_gpus_left_to_detection(saved):
    config = read_compute_config(saved("gpus = 0"))
    assert read_compute_config(saved(write_config(config))).gpus == []


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('\nsite_nam = "a"', "line 2: 'site_nam' is not a known key here. Did you mean site_name?"),
        ("[parms]", "line 1: 'parms' is not a known key here. Did you mean params?"),
        ("[params]\n# x = 1\ngrace_period = 5", "line 3: grace_period: '5' could mean 5 seconds"),
        (
            '[params]\nfair_share = true\nheartbeat_interval = "1ms"',
            "line 3: heartbeat_interval is",
        ),
        ('grace_period = "5s"', "Move it under [params]"),
        ('[params]\nlisten = "a"', "line 2: 'listen' is not a parameter. Move it above [params]"),
        ("cores = 4", "It belongs in a compute node's file"),
        ('listen = "a:b:c"', "line 1: listen: 'a:b:c' is not an address"),
        ("[licenses]\na = 1\nb = -1", "line 3: 'b': '-1' is not a whole number"),
        ('\n[apps.blast]\nstartr = "/a"', "line 2: "),
        ("params = 3", "line 1: 'params' must be a table"),
        ("[apps]\nblast = 1", "line 2: 'apps.blast' must be a table"),
        ("\n\nsite_name = poznan", "line 3: Invalid value in 'site_name = poznan'"),
        ("version = 2", "format version '2'"),
    ],
)
def test_a_fault_is_named_with_its_file_line_and_key(saved, text, complaint):
    with pytest.raises(BadInput, match=rf"role\.toml.*{re.escape(complaint)}"):
        read_head_config(saved(text))


def test_the_default_file_may_be_absent_but_a_named_one_may_not(tmp_path, monkeypatch):
    path = tmp_path / "compute.toml"
    monkeypatch.setattr(places, "default_config_file", lambda role: str(path))
    assert read_compute_config(None) == ComputeConfig()
    with pytest.raises(BadInput, match="No such file"):
        read_compute_config(str(path))
    path.write_text("cores = 3")
    assert read_compute_config(None).cores == 3
