"""Our commands run in any environment, and leave no trace in the one that a job gets."""

import os
import subprocess
import sys

import pytest

from tests.support import environments
from tests.support.live import HPCNODE, PATIENCE
from tests.support.needs import needs_programs

TRACES = (b"LC_CTYPE", b"LC_ALL", b"SHLVL", b"_", b"OLDPWD", b"PEX")
SUBMIT = ["job", "submit", "--wait", "--stdout", "seen", "--", "env", "-0"]


def seen_by_job(cluster, folder, words, variables):
    env = {os.fsencode(name): os.fsencode(value) for name, value in cluster.env.items()} | variables
    done = subprocess.run(
        words, env=env, cwd=folder, input=b"", capture_output=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stderr
    assert b"import" not in done.stderr and b"warning" not in done.stderr
    seen = environments.parse((folder / "seen").read_bytes())
    assert [name for name in seen if name.lower().startswith(b"_hpcnode")] == []
    return {name: seen[name] for name in (*variables, *TRACES) if name in seen}


def test_a_job_gets_a_harmful_environment_byte_for_byte(cluster, folder):
    variables = environments.harmful(folder)
    (folder / "link").symlink_to(HPCNODE)
    assert seen_by_job(cluster, folder, ["./link", *SUBMIT], variables) == variables


def test_an_environment_of_nearly_the_largest_size_arrives(cluster, folder):
    variables = {b"LONG%d" % n: b"%d" % n * 100_000 for n in range(9)}
    assert seen_by_job(cluster, folder, [HPCNODE, *SUBMIT], variables) == variables


def test_the_module_takes_back_what_python_does_to_the_c_locale(cluster, folder):
    words = [sys.executable, "-m", "hpcnode", *SUBMIT]
    for variables in ({b"LANG": b"C"}, {b"LANG": b"C", b"LC_CTYPE": b"POSIX"}):
        assert seen_by_job(cluster, folder, words, variables) == variables


@pytest.mark.parametrize("shell", ["/bin/sh", "bash"])
def test_the_shims_and_a_step_leave_no_trace(cluster, folder, shell):
    """Where /bin/sh is bash, it is what reads the shims."""
    cluster.out("shims", "slurm", folder / "bin")
    variables = environments.harmful(folder)
    reader = ["bash", "--posix"] if shell == "bash" else []
    words = [*reader, "bin/srun", "-o", "seen", "env", "-0"]
    assert seen_by_job(cluster, folder, words, variables) == variables


def test_the_roles_run_in_a_harmful_environment(folder):
    env = os.environb | environments.harmful(folder)
    done = subprocess.run(
        [HPCNODE, "demo", "--files", "2"], env=env, cwd=folder, input=b"", capture_output=True
    )
    assert b"The totals agree" in done.stdout, done.stderr


@pytest.mark.parametrize("has_odd_names", [True, False])
def test_a_batch_script_and_its_steps_get_the_environment_as_it_was(cluster, folder, has_odd_names):
    cluster.out("shims", "slurm", folder / "bin")
    variables = environments.harmful(folder) | {b"PS2": b"it's \\ $(here)\n\xff"}
    if not has_odd_names:  # so that /bin/sh runs our code, and not bash
        variables = {n: v for n, v in variables.items() if n.isascii()}
        del variables[environments.MODULE], variables[b"odd.name-1"]
    # cat is the script's interpreter, so that no shell of the user's comes between.
    for start in ("", "bin/srun "):
        (folder / "script").write_text(f"#!/usr/bin/env -S {start}cat /proc/self/environ --\n")
        words = ["bin/sbatch", "--wait", "-o", "seen", "script"]
        assert seen_by_job(cluster, folder, words, variables) == variables


@needs_programs("localedef")
def test_bytes_pass_unchanged_in_a_locale_that_is_not_utf8(cluster, folder):
    (folder / "map").write_text(
        "<code_set_name> ISO-8859-1\nCHARMAP\n"
        + "".join(f"<U{n:04X}> \\x{n:02x}\n" for n in range(256))
        + "END CHARMAP\n"
    )
    (folder / "source").write_text("LC_CTYPE\nEND LC_CTYPE\n")
    make = ["localedef", "-c", "-i", "./source", "-f", "./map", "./latin"]
    subprocess.run(make, cwd=folder, capture_output=True)
    variables = {b"LOCPATH": bytes(folder), b"LANG": b"latin", b"WORD": b"caf\xe9"}
    probe = [sys.executable, "-c", "import sys; print(sys.getfilesystemencoding())"]
    assert subprocess.check_output(probe, env=variables) == b"iso8859-1\n"
    assert seen_by_job(cluster, folder, [HPCNODE, *SUBMIT], variables) == variables


def test_a_wrapped_step_runs_in_a_harmful_environment(cluster, folder):
    cluster.out("shims", "slurm", folder / "bin")
    variables = environments.harmful(folder)
    words = ["bin/sbatch", "--wait", "-o", "seen", "--wrap", "bin/srun env -0"]
    seen = seen_by_job(cluster, folder, words, variables)
    for name in (b"PYTHONPATH", b"PYTHONHOME", b"LD_LIBRARY_PATH", environments.MODULE):
        assert seen[name] == variables[name]
    assert b"LC_CTYPE" not in seen
