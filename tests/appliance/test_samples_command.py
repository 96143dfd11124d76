import json
import os
import subprocess
import sys

from hpcnode.cli.main import main
from tests.support.needs import REPOSITORY


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_every_sample_is_written_and_no_file_is_replaced(tmp_path, capfd):
    (tmp_path / "head.toml").write_text("mine")
    assert main(["config", "samples", "--json", str(tmp_path)]) == 0
    assert json.loads(capfd.readouterr().out)["kept"] == [str(tmp_path / "head.toml")]
    assert files_in(tmp_path) == files_in(REPOSITORY / "conf")
    assert (tmp_path / "head.toml").read_text() == "mine"


def test_a_written_filter_runs_where_plain_python3_is_too_old(tmp_path):
    assert main(["config", "samples", str(tmp_path)]) == 0
    (tmp_path / "python3").symlink_to("/bin/false")
    (tmp_path / "job.xml").write_text("<Job/>")
    env = {"PATH": f"{tmp_path}:{os.path.dirname(sys.executable)}"}
    words = [tmp_path / "filters/limits", tmp_path / "job.xml"]
    done = subprocess.run(words, env=env, capture_output=True, text=True)
    assert done.returncode == 2 and "run time" in done.stdout + done.stderr


def test_a_folder_that_cannot_be_made_is_named(tmp_path, capfd):
    (tmp_path / "file").touch()
    assert main(["config", "samples", str(tmp_path / "file")]) == 1
    assert "cannot be written" in capfd.readouterr().err
    assert main(["config", "samples", ""]) == 2
