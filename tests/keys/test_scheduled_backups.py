"""The head takes backups by itself, and deletes none but its own."""

import signal

import pytest

from hpcnode.formats.config import read_head_config
from hpcnode.model.errors import BadInput
from tests.support.live import wait_until


@pytest.mark.parametrize(
    "line", ['backup_dir = "backups"', 'backup_interval = "0s"', "backup_keep = 0"]
)
def test_a_schedule_that_cannot_work_is_refused(tmp_path, line):
    folder = "" if "backup_dir" in line else 'backup_dir = "/backups"'
    (tmp_path / "head.toml").write_text(f"{folder}\n{line}")
    with pytest.raises(BadInput, match=line.split()[0]):
        read_head_config(str(tmp_path / "head.toml"))


@pytest.mark.parametrize("line", ['backup_interval = "1h"', "backup_keep = 7"])
def test_a_schedule_with_no_folder_is_refused_unless_that_is_said(tmp_path, line):
    file = tmp_path / "head.toml"
    file.write_text(line)
    with pytest.raises(BadInput, match="no backup is taken"):
        read_head_config(str(file))
    file.write_text(f'backup_dir = ""\n{line}')
    assert read_head_config(str(file)).backup_dir == ""


@pytest.mark.slow
def test_backups_are_taken_checked_and_thinned_and_a_failure_is_a_fault(make_cluster, folder):
    place = folder / "disk/backups"
    cluster = make_cluster({"backup_dir": str(place), "backup_interval": "1s", "backup_keep": 2})
    with cluster.connect() as api:
        wait_until(lambda: "The scheduled backup failed" in "".join(api.view().faults))
        assert api.view().last_backup_at is None
        place.mkdir(parents=True)
        foreign = place / f"hpcnode-{api.view().name}-20000101T000000Z.tar.gz"
        foreign.write_text("by hand")
        wait_until(lambda: api.view().last_backup_at and not api.view().faults)
    replaced = min(set(place.glob("hpcnode-*")) - {foreign})
    replaced.write_text("by hand")

    cluster.head.kill()
    cluster.start_head()
    seen = set()
    wait_until(lambda: seen.update(place.glob("hpcnode-*")) or len(seen) > 6)
    cluster.config_file.write_text("")
    cluster.head.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "Reloaded" in cluster.head.text())
    wait_until(lambda: len(list(place.iterdir())) <= 5)
    cluster.head.stop()
    assert [path.read_text() for path in (foreign, replaced)] == ["by hand"] * 2

    newest = max(place.glob("hpcnode-*"))
    assert newest.stat().st_mode & 0o777 == 0o600
    assert cluster.json("backup", "--check", newest)["file"] == str(newest)
    whole = newest.read_bytes()
    for damaged in (whole[:-9], whole[:900] + bytes([whole[900] ^ 1]) + whole[901:], b""):
        newest.write_bytes(damaged)
        done = cluster.run("backup", "--check", newest)
        assert (done.returncode, "is damaged" in done.stderr) == (2, True)
        assert newest.read_bytes() == damaged


@pytest.mark.slow
def test_a_restart_takes_no_early_backup_but_a_rotation_does(make_cluster, folder):
    place = folder / "backups"
    cluster = make_cluster({"backup_dir": str(place)})
    taken_at = wait_until(lambda: cluster.json("cluscfg", "view")["last_backup_at"])
    cluster.head.stop()
    assert cluster.start_head().json("cluscfg", "view")["last_backup_at"] == taken_at
    cluster.out("authority", "rotate")
    wait_until(lambda: cluster.json("cluscfg", "view")["last_backup_at"] != taken_at)
    assert len(list(place.iterdir())) == 2
