import os
import shutil
import signal
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from tests.support.live import PATIENCE
from tests.support.needs import needs_programs

pytestmark = pytest.mark.slow


@needs_programs("jupyter-lab")
def test_a_cell_runs_in_the_job_and_the_token_stays_private(cluster, start):
    programs = Path(shutil.which("jupyter-lab")).resolve().parent
    notebook = start("notebook", "--shared", env={"PATH": f"{programs}:{os.defpath}"})
    said, address = notebook.stdout.readline(), notebook.stdout.readline().strip()
    job, token = said.split()[4], address.partition("token=")[2]

    code = "import os; print(6 * 7, os.environ['HPCNODE_JOB_ID'])"
    cell = [programs / "python", Path(__file__).with_name("cell.py"), address, code]
    assert subprocess.check_output(cell, text=True, timeout=PATIENCE) == f"42 {job}\n"
    with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
        urllib.request.urlopen(address.partition("/lab")[0] + "/api/kernels")
    refusal.value.close()
    lines = [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"])]
    assert [line for line in lines if token in line] == []
    kept = [*(cluster.folder / "head").glob("head.db*"), *cluster.folder.glob("*.log")]
    assert [path for path in kept if token.encode() in path.read_bytes()] == []

    notebook.send_signal(signal.SIGINT)
    assert notebook.wait(PATIENCE) == 0
    assert cluster.wait(job)["state"] == "Finished"


def test_a_missing_jupyter_is_named(cluster):
    done = cluster.run("notebook", "--shared", env={"PATH": "/nowhere"})
    assert (done.returncode, done.stdout) == (127, "")
    assert "jupyter-lab is not on the PATH" in done.stderr
