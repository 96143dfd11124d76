"""The `[failover]` table, and comparing two heads' files."""

import pytest

from hpcnode.formats.config import read_head_config, write_config
from hpcnode.head.standby import settings
from hpcnode.model.errors import BadInput


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "head.toml").write_text(text)
        return read_head_config(str(tmp_path / "head.toml"))

    return read


def test_the_table_reads_back_as_it_is_shown(read):
    config = read('[failover]\netcd = ["https://a:2379/", "http://[::1]:2379"]\netcd_ca = "/ca"')

    assert config.failover.etcd == ["https://a:2379", "http://[::1]:2379"]
    assert read(write_config(config)).failover == config.failover


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('etcd = ["10.0.0.1:2379"]', "not the address of an etcd member"),
        ('etcd = ["http://root:sesame@a:2379"]', "not the address of an etcd member"),
        ('etcd = ["http://a:99999"]', "not the address of an etcd member"),
        ("etcd = [2379]", "line 2"),
        ('etcd = ["http://a:2379"]\netcd_ca = "/ca"', "needs an https member"),
        ('etcd = ["http://a:2379"]\netcd_user = "heads"', "needs etcd_password_file"),
        ('etdc = ["http://a:2379"]', "Did you mean etcd"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(read, lines, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        read(f"[failover]\n{lines}")

    assert "sesame" not in str(refusal.value)


def test_only_what_would_change_at_a_take_over_counts_as_a_difference(read):
    own = settings.digests(
        read('listen = "a:1"\nportal = "127.0.0.1:1"\n[failover]\netcd = ["http://a", "http://b"]')
    )
    alike = settings.digests(
        read('listen = "b:1"\nportal = "127.0.0.2:1"\n[failover]\netcd = ["http://b", "http://a"]')
    )
    other = settings.digests(read('admin_group = "wheel"\n[params]\ngrace_period = "9s"'))

    assert settings.difference(own, alike, "b") == ""
    assert "in admin_group, failover, params.grace_period, portal," in settings.difference(
        own, other, "b"
    )
