"""Settings and requests for upkeep that cannot be carried out."""

import pytest

from hpcnode.formats.config import read_compute_config, read_head_config
from hpcnode.model.errors import BadInput, Refused
from hpcnode.protocol.requests import RebootNodes
from tests.simulation.scenario import checked_world
from tests.simulation.story import Story


@pytest.mark.parametrize(
    ("read", "line", "words"),
    [
        (read_compute_config, 'prolog = "prolog.sh"', "full path"),
        (read_compute_config, 'epilog = ["/bin/true"]', "not text"),
        (read_compute_config, 'health_interval = "0s"', "too short"),
        (read_compute_config, 'reboot_command = "false now"', "not a list"),
        (read_head_config, 'power_stop = "/bin/true"', "go together"),
    ],
)
def test_a_setting_that_would_not_work_is_refused(tmp_path, read, line, words):
    (tmp_path / "role.toml").write_text(line)
    with pytest.raises(BadInput, match=words):
        read(str(tmp_path / "role.toml"))


@pytest.mark.parametrize(("protocol", "words"), [(1, "0.1.0"), (2, "no reboot_command")])
def test_a_node_that_cannot_reboot_is_refused(protocol, words):
    with checked_world(seed=0) as world:
        story = Story(world)
        node = story.add_node(2, protocol=protocol)
        story.run_for(5)
        with pytest.raises(Refused, match=words):
            story.ask(RebootNodes([node.name]))
