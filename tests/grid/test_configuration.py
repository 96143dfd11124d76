import pytest

from hpcnode.head.federation.queues.profile import read_profile
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.settings.sites import read_sites
from tests.grid.sites import start, until, view_of
from tests.support.live import wait_until
from tests.support.needs import REPOSITORY

SLURM = REPOSITORY / "conf/sites/slurm.toml"


@pytest.mark.parametrize(
    ("name", "table", "said"),
    [
        ("far", {"core": 4}, "Did you mean cores?"),
        ("far", {"max_priority": "top"}, "max_priority"),
        ("any", {}, "cannot be called any"),
        ("iron", {"profile": "x"}, "needs a folder"),
        ("iron", {"account": "x"}, "go with a profile"),
        ("iron", {"profile": "x", "folder": "/x", "cores": 3}, "nothing can be offered"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(name, table, said):
    with pytest.raises(BadInput) as caught:
        read_sites(HeadConfig(sites={name: table}))
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("{cores}", "{cpus}", "no placeholder 'cpus'"),
        (r"(?P<id>\d+)", r"(\d+)", "submit_pattern does not find id"),
        (r"(?P<id>\d+)", "(", "not a regular expression"),
        ('cancel = ["scancel", "{id}"]', "", "no cancel command"),
        ("version = 1", "version = 9", "version"),
    ],
)
def test_a_wrong_profile_is_refused_with_its_cause(tmp_path, old, new, said):
    (tmp_path / "p.toml").write_text(SLURM.read_text().replace(old, new))
    with pytest.raises(BadInput, match=said):
        read_profile(str(tmp_path / "p.toml"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_saved_on_windows_reads_the_same(tmp_path, encoding):
    (tmp_path / "p.toml").write_text(SLURM.read_text(), encoding, newline="\r\n")
    assert read_profile(str(tmp_path / "p.toml")) == read_profile(str(SLURM))


def test_a_queuing_system_that_is_misconfigured_says_so_and_disturbs_nothing(make_site, folder):
    (folder / "p.toml").write_text(SLURM.read_text().replace('"squeue"', '"no-such-squeue"'))
    sites = {
        name: {"profile": str(folder / f"{file}.toml"), "folder": str(folder)}
        for name, file in (("broken", "p"), ("absent", "q"))
    }
    home = make_site("home", {"ash": 1}, accounts=0, config={"sites": sites})
    wait_until(lambda: "'no-such-squeue' cannot be run" in view_of(home, "broken").message)
    wait_until(lambda: "q.toml" in view_of(home, "absent").message)
    assert until(home, start(home, "true", site="any"), "Finished").nodes == ["ash"]
