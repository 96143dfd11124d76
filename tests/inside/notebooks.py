"""A real JupyterLab, used as a browser would use it."""

import shutil
import subprocess
from pathlib import Path

from tests.support.live import PATIENCE


def _programs():
    return Path(shutil.which("jupyter-lab")).resolve().parent


def with_jupyter(env):
    return env | {"PATH": f"{env['PATH']}:{_programs()}"}


def job_and_address(notebook):
    said = notebook.stdout.readline()
    assert said, "The notebook did not start."
    return said.split()[4], notebook.stdout.readline().strip()


def run_cell(address, code):
    argv = [_programs() / "python", Path(__file__).with_name("cell.py"), address, code]
    return subprocess.check_output(argv, text=True, timeout=PATIENCE)
