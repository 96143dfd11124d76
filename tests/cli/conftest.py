import json
import os
import subprocess

import pytest

from hpcnode.cli.main import main


class InProcess:
    """The command line without the cost of a new interpreter for each call."""

    def __init__(self, capture):
        self.capture = capture

    def __call__(self, *words, status=0):
        self.capture.readouterr()
        found = main([os.fsdecode(w) if isinstance(w, bytes) else str(w) for w in words])
        out, err = map(os.fsdecode, self.capture.readouterr())
        assert found == status, f"{words}: {out}{err}"
        return subprocess.CompletedProcess(words, found, out, err)

    def json(self, *words, status=0):
        return json.loads(self("--json", *words, status=status).stdout)

    def submit(self, *words):
        return int(self("job", "submit", "--shared", *words).stdout)


@pytest.fixture
def cli(cluster, folder, monkeypatch, capfdbinary):
    """Talks to the shared cluster, from an empty folder."""
    monkeypatch.setenv("HPCNODE_SCHEDULER", cluster.socket)
    monkeypatch.chdir(folder)
    return InProcess(capfdbinary)
