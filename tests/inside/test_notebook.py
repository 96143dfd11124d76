import signal
import urllib.error
import urllib.request

import psutil
import pytest

from tests.inside.notebooks import job_and_address, with_jupyter
from tests.support.live import PATIENCE
from tests.support.needs import needs_programs

pytestmark = pytest.mark.slow


@needs_programs("jupyter-lab")
def test_jupyter_needs_a_token_that_stays_private(cluster, start):
    notebook = start("notebook", "--shared", env=with_jupyter(cluster.env))
    job, address = job_and_address(notebook)
    token = address.partition("token=")[2]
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
