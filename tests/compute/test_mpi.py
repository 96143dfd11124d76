"""Real MPI programs. Their launchers listen on every address, so they get networks of their own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compute.helpers import ended, pids_in, run, shepherd_of, submit
from tests.slurm.shell import Shell
from tests.support.live import is_alive, wait_until
from tests.support.needs import needs_programs, needs_root
from tests.support.probe import CALLER, SESSION, check_handed_down, write_probe

pytestmark = [needs_root, needs_programs("unshare", "nsenter", "ip")]

slow = pytest.mark.slow
MPICH = pytest.param("mpich", marks=needs_programs("mpicc.mpich"))
OPEN_MPI = pytest.param("openmpi", marks=[needs_programs("mpicc.openmpi"), slow])
OPEN_MPI_5 = pytest.param("openmpi5", marks=[needs_programs("mpicc.openmpi5"), slow])
INTEL = pytest.param("intel", marks=[needs_programs("mpicc.intel"), slow])
with_intel = pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI, OPEN_MPI_5, INTEL])
every_mpi = pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI, OPEN_MPI_5])


@pytest.fixture(scope="module")
def one_host(new_host, make_module_cluster):
    _, host = new_host("localhost")
    cluster = make_module_cluster(prefix=host)
    for name in ("ash", "birch"):
        cluster.add_node(name, 2, prefix=host)
    return cluster


@pytest.fixture
def program(mpi, session_folder):
    path = session_folder / f"ranks-{mpi}"
    if not path.exists():
        subprocess.run(
            [f"mpicc.{mpi}", Path(__file__).with_name("ranks.c"), "-o", path], check=True
        )
    return str(path)


def rows(output):
    return sorted(line.split() for line in output.splitlines())


@with_intel
def test_an_all_reduce_spans_the_nodes_as_the_owner_with_no_options(two_hosts, users, mpi, program):
    user = users[0]
    words = ("job", "submit", "--wait", "--cores", 4, shutil.which(f"mpiexec.{mpi}"), program)
    ranks = rows(two_hosts.out(*words, user=user))
    assert [row[:3] for row in ranks] == [[str(rank), "4", "10"] for rank in range(4)]
    assert sorted(row[3] for row in ranks) == ["ash", "ash", "birch", "birch"]
    assert {row[4] for row in ranks} == {str(user.uid)}


@slow
@pytest.mark.parametrize("mpi", [MPICH, OPEN_MPI])  # Open MPI 5 does not run over loopback.
def test_two_roles_on_loopback_and_a_single_node_work_too(one_host, mpi, program):
    for cores, nodes in ((4, 2), (2, 1)):
        ranks = rows(run(one_host, [f"mpiexec.{mpi}", program], cores=cores)[1])
        assert (len(ranks), len({row[3] for row in ranks})) == (cores, nodes)


@every_mpi
def test_ranks_see_what_the_script_exported_and_their_own_nodes_variables(two_hosts, mpi):
    script = f"export MODULE=loaded; mpiexec.{mpi} sh -c 'echo $HPCNODE_NODE $MODULE'"
    output = run(two_hosts, script, nodes=2, cores=2)[1]
    assert rows(output) == [["ash", "loaded"], ["birch", "loaded"]]


@with_intel
@pytest.mark.parametrize(
    "submitter", ["hpcnode job submit --wait --cores 4 --script", "sbatch -QW -n4 -o log"]
)
def test_ranks_inherit_from_the_script_as_their_own_node_gives_it(two_hosts, mpi, submitter):
    shell = Shell.on(two_hosts)
    launch = f"{shutil.which(f'mpiexec.{mpi}')} {write_probe(shell.folder)}"
    (shell.folder / "job.sh").write_text(f"#!/bin/bash\n{CALLER}\n{launch}\n")
    said = shell.out(f"{SESSION} touch log; {submitter} job.sh; cat log")
    # Open MPI 4 now and then warns of a race of its own, in `setpgid`.
    reports = [json.loads(line) for line in said.splitlines() if "setpgid" not in line]
    assert sorted(r["env"]["HPCNODE_NODE"] for r in reports) == ["ash", "ash", "birch", "birch"]
    for report in reports:
        check_handed_down(report)
        assert f"/scratch-{report['env']['HPCNODE_NODE']}/" in report["env"]["HPCNODE_SCRATCH"]


@every_mpi
def test_binding_stays_within_a_pinned_tasks_cores(two_hosts, mpi, program):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two processors")
    blocker = submit(two_hosts, "sleep 600", required_nodes=["birch"])
    show = "sh -c 'echo $HPCNODE_NODE $(grep Cpus_allowed_list /proc/self/status)'"
    try:
        allowed, bound = (
            rows(run(two_hosts, f"mpiexec.{mpi} --bind-to {to} {show}", nodes=2, cores=2)[1])
            for to in ("none", "core")
        )
    finally:
        blocker.cancel(force=True)
        ended(blocker)
    assert bound == allowed and allowed[0][2] != allowed[1][2]
    whole = rows(run(two_hosts, [f"mpiexec.{mpi}", "--bind-to", "core", program], cores=2)[1])
    assert len(whole) == 2 and all(row[5] for row in whole)


@every_mpi
def test_the_rank_that_crashed_is_named(two_hosts, mpi, program, folder):
    task = run(two_hosts, [f"mpiexec.{mpi}", program, "crash", str(folder)], cores=4)[0]
    assert (task.state, task.exit_code, task.history[0].signal) == ("Failed", 139, 11)
    assert f"Rank 1 on {task.nodes[0]} was ended by signal 11" in task.message


def start_waiting(cluster, mpi, program, folder):
    job = submit(cluster, [f"mpiexec.{mpi}", program, "wait", str(folder)], cores=4)
    return job, [pids_in(folder / str(rank))[0] for rank in range(4)]


@with_intel
def test_remote_ranks_die_with_the_task(two_hosts, mpi, program, folder):
    job, pids = start_waiting(two_hosts, mpi, program, folder)
    job.cancel()
    assert ended(job).state == "Cancelled" and not any(map(is_alive, pids))


@slow
@every_mpi
def test_an_mpi_job_survives_the_death_of_every_daemon(two_hosts, mpi, program, folder):
    job, _ = start_waiting(two_hosts, mpi, program, folder)
    for daemon in (two_hosts.head, *two_hosts.nodes.values()):
        daemon.kill()
    two_hosts.start_head()
    for daemon in two_hosts.nodes.values():
        daemon.start()
    (folder / "go").touch()
    assert (ended(job).state, ended(job).attempts) == ("Finished", 1)
    assert [row[2] for row in rows(job.output().decode())] == ["10"] * 4


@slow
@pytest.mark.parametrize("mpi", [MPICH])
def test_when_one_part_is_lost_the_whole_task_runs_again(two_hosts, mpi, program, folder):
    job, pids = start_waiting(two_hosts, mpi, program, folder)
    shepherd_of(pids[3]).kill()
    wait_until(lambda: not any(map(is_alive, pids)))
    (folder / "go").touch()
    assert [attempt.cause for attempt in ended(job).history] == ["system", "success"]


@pytest.mark.parametrize("mpi", [MPICH])
def test_a_remote_rank_over_the_memory_limit_is_the_tasks_cause(two_hosts, mpi, folder):
    fill = "import time; x = bytes(range(256)) * (1 << 20); time.sleep(600)"
    (folder / "hog").write_text(f"[ $PMI_RANK = 0 ] || exec {sys.executable} -Sc '{fill}'")
    script = f"mpiexec.{mpi} sh {folder}/hog; exit 0"
    task = run(two_hosts, script, nodes=2, cores=2, memory="80M")[0]
    assert (task.state, task.cause) == ("Failed", "out_of_memory")


@pytest.mark.parametrize("mpi", [INTEL])
def test_intel_mpi_starts_a_rank_a_core_on_one_node_and_has_no_complaint(two_hosts, mpi, program):
    for cores in (1, 4):
        job = submit(two_hosts, [shutil.which(f"mpiexec.{mpi}"), program], cores=cores)
        assert ended(job).state == "Finished"
        assert (len(rows(job.output())), job.output("stderr")) == (cores, b"")


@with_intel
def test_a_batch_job_on_one_node_does_not_take_the_cluster_for_slurm(two_hosts, mpi, program):
    said = Shell.on(two_hosts).batch("-N1 -n2", f"{shutil.which(f'mpiexec.{mpi}')} {program}")
    assert [row[:3] for row in rows(said)] == [["0", "2", "3"], ["1", "2", "3"]]
