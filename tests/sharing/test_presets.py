"""A preset only changes defaults, wherever it and the parameters are set."""

import tomllib
from pathlib import Path

import pytest

from hpcnode.formats.config import read_head_config, write_config
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.presets import with_preset
from tests.support.live import LiveCluster


def read(tmp_path, text):
    (tmp_path / "head.toml").write_text(text)
    return read_head_config(str(tmp_path / "head.toml"))


def test_a_parameter_in_the_file_outranks_the_preset_even_at_its_classic_default(tmp_path):
    config = read(tmp_path, '[params]\npreset = "lab"\nfair_share = false\nshort_job = "5m"')
    params = with_preset(config.params, config.pinned_params)
    assert (params.fair_share, params.short_job, params.reorder_window) == (False, 300, 86400)
    assert read(tmp_path, write_config(config)) == config


def test_an_unknown_preset_is_refused_with_its_line(tmp_path):
    with pytest.raises(BadInput, match="line 2"):
        read(tmp_path, '[params]\npreset = "fab"')


@pytest.mark.slow
def test_the_option_holds_over_a_restart_and_commands_outrank_it(make_cluster):
    live = make_cluster({"params": {"fair_share": False}})

    def in_force():
        params = tomllib.loads(live.out("config", "show"))["params"]
        return params["preset"], params["share_nodes"], params["fair_share"]

    def is_exclusive(*words):
        job = live.submit("--hold", *words, "true")
        live.out("job", "modify", job, "--name", "renamed")
        return tomllib.loads(live.out("job", "export", job)).get("exclusive", True)

    assert in_force() == ("classic", False, False)
    assert is_exclusive()
    plain = live.head.argv
    for options in (["--preset", "lab"], []):
        live.head.stop()
        live.head.argv = plain + options
        live.start_head()
        assert in_force() == ("lab", True, False)
    assert not is_exclusive()
    assert is_exclusive("--exclusive")
    live.out("cluscfg", "setparams", "share_nodes=false")
    assert in_force() == ("lab", False, False)
    live.out("cluscfg", "setparams", "share_nodes=", "preset=classic")
    assert in_force() == ("classic", False, False)


@pytest.mark.slow
def test_a_service_is_installed_with_the_preset_in_its_file(folder):
    live = LiveCluster(folder / "never started")
    install = ("service", "install", "--root", folder)
    config = Path(live.json(*install, "head", "--preset", "lab")["config"])
    assert read_head_config(str(config)).params.preset == "lab"
    live.out(*install, "head", "--preset", "lab")
    assert "Set preset there" in live.run(*install, "head", "--preset", "classic").stderr
    assert "not for the compute role" in live.run(*install, "compute", "--preset", "lab").stderr
