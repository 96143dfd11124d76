import subprocess

import pytest

from hpcnode.cli.compat.slurm.submit import placing
from tests.slurm.shell import Shell
from tests.support.live import gate, wait_until
from tests.support.needs import REPOSITORY, needs_programs, needs_root

slow = pytest.mark.slow
WHO = "sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS $SLURM_LOCALID $SLURM_NODEID $HPCNODE_NODE'"


def test_ranks_run_across_the_nodes_with_files_of_their_own_or_one_shared(shell):
    body = f"srun -o %t-%N {WHO}; srun -l -o one {WHO}; srun -n1 -r1 {WHO}"
    assert shell.batch("-N2 --ntasks-per-node=2", body) == "0/1 0 0 birch\n"
    lines = ["0/4 0 0 ash\n", "1/4 1 0 ash\n", "2/4 0 1 birch\n", "3/4 1 1 birch\n"]
    assert [shell.read(name) for name in ("0-ash", "1-ash", "2-birch", "3-birch")] == lines
    assert sorted(shell.read("one").splitlines(True)) == [f"{x[0]}: {x}" for x in lines]


@pytest.mark.slow
def test_steps_side_by_side_take_free_cores_and_wait_when_there_are_none(shell):
    step = f"srun -N1 -n1 sh -c 'echo $HPCNODE_NODE >> began; {gate('go')}'"
    job = shell.submit(f"-N2 --wrap \"$(cat <<'.'\nfor n in 1 2 3; do {step} & done; wait\n.\n)\"")
    wait_until(lambda: len(shell.read("began").split()) >= 2)
    assert shell.out(f"srun --jobid {job} -w birch printenv HPCNODE_NODE") == "birch\n"
    assert sorted(shell.read("began").split()) == ["ash", "birch"]
    shell.out("touch go")
    shell.wait_for(f"sacct -n -o State -j {job}", "COMPLETED")
    assert len(shell.read("began").split()) == 3


def test_each_task_gets_its_own_gpus(shell):
    body = """
    srun -l printenv CUDA_VISIBLE_DEVICES | sort
    srun -n1 --gpus=2 printenv CUDA_VISIBLE_DEVICES
    srun -n1 --gres=gpu:3 true 2>&1 | grep -o "3 of the job's 2 GPUs"
    """
    printed = shell.batch("-n2 --gpus-per-task=1", body)
    assert printed == "0: g0\n1: g1\ng0,g1\n3 of the job's 2 GPUs\n"


@slow
def test_steps_wait_for_a_free_gpu(shell):
    body = """
    step='mkdir $CUDA_VISIBLE_DEVICES && touch began$SLURM_STEP_ID || exit
        until [ -e began1 -a -e tried ]; do sleep 0.05; done; rmdir $CUDA_VISIBLE_DEVICES; echo had'
    for n in 1 2 3; do srun -n1 --gpus=1 sh -c "$step" & done
    until [ -e began0 -a -e began1 ]; do sleep 0.05; done
    srun -n1 --overlap --gpus=1 touch tried; wait
    """
    assert shell.batch("-n4 --gres=gpu:2", body) == "had\n" * 3


@pytest.mark.parametrize(
    ("per", "tasks", "free", "nodes"),
    [
        ("node", 1, {"a": 0, "b": 1}, "b"),
        ("node", 4, {"a": 1, "b": 1}, "aabb"),
        ("node", 4, {"a": 0, "b": 1}, ""),
        ("task", 4, {"a": 1, "b": 3}, "abbb"),
        ("task", 3, {"a": 1, "b": 1}, ""),
        ("step", 2, {"b": 1}, "bb"),
    ],
)
def test_ranks_go_where_gpus_are_free(per, tasks, free, nodes):
    wish = placing.StepRequest(["a", "b"], tasks, 1, None, 1, 2, 1, per)
    ranks = placing.place_with_gpus(wish, {"a": [0, 1, 2], "b": [0, 1, 2]}, free)
    assert "".join(rank.node for rank in ranks or ()) == nodes


@slow
def test_steps_side_by_side_get_different_gpus_of_an_exclusive_node(shell):
    body = """
    echo $SLURM_GPUS_ON_NODE $CUDA_VISIBLE_DEVICES
    step='touch $CUDA_VISIBLE_DEVICES; until [ -e g0 -a -e g1 ]; do sleep 0.05; done'
    srun -n1 --gpus=1 sh -c "$step" & srun -n1 --gpus=1 sh -c "$step"; wait
    """
    assert shell.batch("--exclusive --gpus=1", body) == "2 g0,g1\n"


@slow
def test_a_step_that_is_too_large_too_slow_or_failing_ends(shell):
    body = """
    srun -n3 true 2>&1 | grep -o 'More processors' || true
    srun -Q -K sh -c '[ $SLURM_PROCID = 0 ] && exit 200; sleep 1000' || echo $?
    srun -Q -t 0:1 sleep 1000 2>&1 || echo $?
    """
    assert shell.batch("-n2", body) == (
        "More processors\n200\nsrun: error: The step reached its time limit.\n143\n"
    )


@slow
def test_scancel_signals_the_steps_and_spares_the_script(shell):
    code = "trap 'echo caught; exit' USR1; touch ready; while :; do sleep 0.05; done"
    (shell.folder / "rank").write_text(code)
    job = shell.submit("-o out --wrap 'srun sh rank; echo after'")
    wait_until((shell.folder / "ready").exists)
    shell.out(f"scancel {job} --signal SIGUSR1")
    shell.wait_for("cat out", "caught after")


def test_outside_a_job_srun_makes_one(shell):
    done = shell.run("echo in | srun sh -c 'cat; echo $SLURM_NTASKS; exit 4'")
    assert (done.stdout, done.returncode) == ("in\n1\n", 4)
    assert shell.out(f"srun -N2 {WHO} | sort") == "0/2 0 0 ash\n1/2 0 1 birch\n"
    assert shell.out("srun --pty tty").startswith("/dev/pts/")


@pytest.fixture(scope="module")
def closed_shell(make_module_cluster):
    """The MPI launchers listen on every address, so the cluster has only loopback."""
    script = "ip link set lo up && echo ready && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-n", "sh", "-c", script], **pipes) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs network namespaces")
        inside = ("nsenter", "--net", "-t", str(holder.pid))
        cluster = make_module_cluster(prefix=inside)
        for name in ("ash", "birch"):
            cluster.add_node(name, 2, prefix=inside)
        yield Shell.on(cluster)


@slow
@needs_root
@needs_programs("unshare", "nsenter", "ip", "mpicc.mpich", "mpicc.openmpi")
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_mpiexec_uses_the_jobs_tasks(closed_shell, mpi):
    shell = closed_shell
    shell.out(f"mpicc.{mpi} -o ranks {REPOSITORY}/tests/compute/ranks.c")
    body = f"mpiexec.{mpi} ./ranks 2>errors | sort | cut -d' ' -f1-4"
    assert shell.batch("-N2 -n4", body) == "0 4 10 ash\n1 4 10 ash\n2 4 10 birch\n3 4 10 birch\n"
    dealt = shell.batch("-N2 -n4", body.replace(f"mpiexec.{mpi}", "srun -m cyclic"))
    assert dealt == "0 4 10 ash\n1 4 10 birch\n2 4 10 ash\n3 4 10 birch\n"
    assert shell.batch("-n2 -w birch", body) == "0 2 3 birch\n1 2 3 birch\n"


def test_a_job_that_exports_nothing_still_finds_these_commands(shell):
    ours = shell.out("command -v srun").strip()
    body = f'[ "$(command -v srun)" = {ours} ]; srun echo rank; scontrol show hostnames'
    assert shell.batch("--export=NONE -w ash", body).split() == ["rank", "ash"]


@slow
def test_sacct_has_a_row_for_each_step(shell):
    body = "srun true; srun -n1 -J bad sh -c 'exit 3'; srun -n1 sh -c 'kill -9 $$'; srun sleep 1000"
    (shell.folder / "job.sh").write_text(f"#!/bin/sh\n{body}\n")
    job = shell.submit("-N2 job.sh")
    listing = f"sacct -nP -o JobID,JobName,State,ExitCode,NTasks,NodeList -j {job}"
    steps = f"""
        {job}.0|true|COMPLETED|0:0|2|ash,birch {job}.1|bad|FAILED|3:0|1|ash
        {job}.2|sh|CANCELLED|0:9|1|ash {job}.3|sleep|{{}}|2|ash,birch"""
    shell.wait_for(f"{listing} | tail -n +3", steps.format("RUNNING|0:0"))
    assert shell.out(f"srun --jobid {job} -n1 --overlap printenv SLURM_STEP_ID") == "4\n"
    shell.out(f"scancel {job}")
    shell.wait_for(f"{listing} | sed -n 3,6p", steps.format("CANCELLED|0:15"))
    assert shell.out(f"{listing}.batch").startswith(f"{job}.batch|batch|CANCELLED|0:15|1|")
    assert shell.out(f"sacct -n -o State -j {job}.1").split() == ["FAILED"]
    assert len(shell.out(f"{listing} -X").splitlines()) == 1


@slow
def test_every_rank_gets_the_input_and_one_that_reads_none_holds_nobody_up(shell):
    body = """
    echo in | srun cat; echo only | srun -i0 cat
    head -c 9000000 /dev/zero | srun sh -c '[ $SLURM_PROCID = 0 ] && wc -c && touch read
        until [ -e read ]; do sleep 0.05; done'
    """
    assert shell.batch("-N2", body).split() == ["in", "in", "only", "9000000"]
