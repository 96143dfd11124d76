"""The limits, owners and projects of the head's configuration."""

import pytest

from hpcnode.formats.config import read_head_config, write_config
from hpcnode.model.errors import BadInput

LIMIT = '[[limit]]\nwho = ["*"]\n'
OWNER = '[[owner]]\nwho = ["root"]\n'


def read(tmp_path, text):
    (tmp_path / "head.toml").write_text(text)
    return read_head_config(str(tmp_path / "head.toml"))


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (LIMIT + "corse = 1", 3, "not a known key"),
        (LIMIT + "cores = -1", 3, "cores"),
        (LIMIT + "core_hours = nan", 3, "not a number"),
        (LIMIT + 'cores = 1\nperiod = "day"', 4, "goes with"),
        (LIMIT, 2, "no amount"),
        ("[[limit]]\ncores = 1", 1, "names nobody"),
        ('[limit]\nwho = ["*"]', 1, "list of tables"),
        (LIMIT + 'cores = 1\n[[limit]]\ngpus = 1\nwho = ["@no-such"]', 6, "no group"),
        ('[projects.a]\nmembers = ["no-such"]', 2, "no user"),
        ("[projects.a]\nshare = 0", 2, "above 0"),
        (OWNER + 'nodes = ["a"]\n' + OWNER + 'nodes = ["b", "a"]', 6, "two owners"),
    ],
)
def test_a_mistake_is_refused_with_its_line(tmp_path, text, line, words):
    with pytest.raises(BadInput, match=f"line {line}: .*{words}"):
        read(tmp_path, text)


def test_what_is_written_reads_back_equal(tmp_path):
    text = LIMIT + 'memory = "1G"\nruntime = "2d"\n[projects.a]\nmembers = ["*@far"]\nshare = 2.5'
    config = read(tmp_path, text)
    again = read(tmp_path, write_config(config))
    assert (again.limits, again.projects) == (config.limits, config.projects)
