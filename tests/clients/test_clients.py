"""Real workflow tools, unmodified, on two nodes. `make test-clients` runs these."""

import shutil
from pathlib import Path

import psutil
import pytest

from tests.slurm.shell import Shell
from tests.support.live import wait_until
from tests.support.needs import REPOSITORY, needs_programs

BIN = REPOSITORY / ".venv-clients" / "bin"
PROGRAMS = Path(__file__).with_name("programs")
SNAKEMAKE = (
    f"snakemake -s {PROGRAMS}/Snakefile --executor slurm --jobs 4 --cores 8 "
    "--slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2"
)

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    if [name for name, facts in psutil.net_if_stats().items() if facts.isup] != ["lo"]:
        pytest.exit("These clients listen on every address. Use `make test-clients`.", 2)


@pytest.fixture
def shell(cluster, monkeypatch):
    monkeypatch.setattr("tests.slurm.shell.PATIENCE", 300)
    made = Shell.on(cluster)
    made.env["PATH"] = f"{BIN}:{made.env['PATH']}"
    yield made
    made.wait_for("squeue -h", "")


def states(shell):
    """Of the jobs that were submitted from this test's folder."""
    rows = [row.split("|") for row in shell.out("sacct -nP -o State,WorkDir").splitlines()]
    return sorted(state for state, folder in rows if folder == str(shell.folder))


def test_dask_scales_to_two_workers_computes_and_leaves_no_job(shell):
    assert shell.out(f"python {PROGRAMS}/with_dask.py") == "ash birch\n328350\n"
    shell.wait_for("squeue -h", "")
    assert len(states(shell)) == 2


@pytest.mark.parametrize(
    ("case", "printed"),
    [
        ("call", "1024\n"),
        ("array", "[0, 1, 4, 9, 16] ['0', '1', '2', '3', '4']\n"),
        ("ranks", "[(0, 2, 'ash'), (1, 2, 'birch')]\n"),
        ("exception", "ValueError: invalid literal for int() with base 10: 'eleven'"),
    ],
)
def test_submitit_brings_back_results_and_exceptions(shell, case, printed):
    assert printed in shell.out(f"python {PROGRAMS}/with_submitit.py {case}")


def test_submitit_checkpoints_at_the_time_limit_and_resumes_under_the_same_id(shell):
    printed = shell.out(f"python {PROGRAMS}/with_submitit.py checkpoint")
    assert printed.startswith("resumed\n")
    story = ("started with nothing", "this job is timed-out", "Requeued", "started with a count")
    assert sorted(story, key=printed.index) == list(story)
    shell.wait_for("squeue -h", "")
    assert states(shell) == ["COMPLETED"]


def test_snakemake_scatters_and_gathers(shell):
    shell.out(SNAKEMAKE)
    assert shell.read("all") == "".join(f"{n} 2 in-a-job\n" for n in range(3))
    assert states(shell) == ["COMPLETED"] * 4


def test_snakemake_reports_a_failing_rule(shell):
    done = shell.run(f"{SNAKEMAKE} -- never")
    assert done.returncode == 1
    assert "Error in rule broken" in done.stderr
    assert "SLURM status is: 'FAILED'" in done.stderr
    assert states(shell) == ["FAILED"]


def test_psij_sees_success_failure_and_cancel(shell):
    assert shell.out(f"python {PROGRAMS}/with_psij.py") == "COMPLETED 0\nFAILED 3\nCANCELED\n"
    assert sorted(shell.read("nodes").split()) == ["ash", "birch"]
    # Its own script records the exit code, and ends well.
    assert states(shell) == ["CANCELLED", "COMPLETED", "COMPLETED"]


def test_hydra_sweeps_as_an_array_and_reports_a_failure(shell):
    sweep = (
        f"python {PROGRAMS}/with_hydra.py --multirun hydra/launcher=submitit_slurm "
        "hydra.launcher.cpus_per_task=2 hydra.launcher.mem_gb=1 hydra.sweep.dir=runs"
    )
    shell.out(f"{sweep} +n=2,3,4")
    assert shell.out("cat runs/?/result") == "4 0 2\n9 1 2\n16 2 2\n"
    shell.wait_for("squeue -h", "")
    assert states(shell) == ["COMPLETED"] * 3
    done = shell.run(f"{sweep} +n=eleven 2>&1")
    assert done.returncode == 1
    assert "invalid literal for int()" in done.stdout


def test_parsl_computes_on_a_block_of_two_nodes_and_cancels_it(shell):
    assert shell.out(f"python {PROGRAMS}/with_parsl.py") == "ash birch\nRUNNING\n"
    shell.wait_for("squeue -h", "")
    assert states(shell) == ["CANCELLED"]


@needs_programs("python.torch")
def test_lightning_trains_on_two_nodes_requeues_itself_and_resumes(shell):
    train = f"srun {shutil.which('python.torch')} {PROGRAMS}/with_lightning.py"
    job = shell.submit(f"-N2 --ntasks-per-node=1 -o log --open-mode=append --wrap '{train}'")

    def have_stalled():
        assert shell.out(f"squeue -hj {job}"), shell.read("log")
        return len(list(shell.folder.glob("stalled-*"))) == 2

    wait_until(have_stalled, "both ranks to stall", seconds=200)
    shell.out(f"scancel --signal=USR1 {job}")
    shell.wait_for("squeue -h", "")
    story = ("starts at step 0", "starts at step 4", "ends at epoch 4 with 1 model")
    for rank, node in enumerate(("ash", "birch")):
        notes = shell.read(f"rank-{rank}").splitlines()
        assert notes == [f"{rank}/2 on {node} {note}" for note in story], shell.read("log")
    assert shell.out(f"sacct -nXD -o State -j {job}").split() == ["REQUEUED", "COMPLETED"]
