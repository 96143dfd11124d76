"""srun and --launch with real MPI libraries and PyTorch, on two nodes."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.slurm.shell import Shell
from tests.support.hosts import module_variables
from tests.support.live import gate, wait_until
from tests.support.needs import needs_programs, needs_root

pytestmark = [needs_root, needs_programs("unshare", "nsenter", "ip"), pytest.mark.slow]

HERE = Path(__file__).parent
LIBRARIES = ("mpich", "openmpi", "openmpi5", "intel")
ON_TWO_NODES = ["0 4 10 ash", "1 4 10 ash", "2 4 10 birch", "3 4 10 birch"]


def with_mpi(*names):
    marked = [pytest.param(n, marks=needs_programs(f"mpicc.{n}", f"mpifort.{n}")) for n in names]
    return pytest.mark.parametrize("mpi", marked)


@pytest.fixture
def shell(two_hosts):
    return Shell.on(two_hosts)


@pytest.fixture
def build(mpi, session_folder):
    def compiled(source):
        path = session_folder / f"{source}-{mpi}"
        compiler = "mpicc" if source.endswith(".c") else "mpifort"
        if not path.exists():
            subprocess.run([f"{compiler}.{mpi}", HERE / source, "-o", path], check=True)
        return path

    return compiled


def rows(output):
    return sorted(" ".join(line.split()[:4]) for line in output.splitlines())


@with_mpi(*LIBRARIES)
def test_srun_makes_one_world_of_c_and_then_fortran_behind_a_shell(two_hosts, users, mpi, build):
    env = module_variables(mpi)
    both = f"{build('ranks.c')}; {build('ranks.f90')}"
    printed = two_hosts.out("slurm", "srun", "-N2", "-n4", "sh", "-c", both, user=users[0], env=env)
    in_fortran = [row.rpartition(" ")[0] for row in ON_TWO_NODES]
    assert rows(printed) == sorted(ON_TWO_NODES + in_fortran)


@with_mpi("mpich", "openmpi")
def test_each_program_of_a_single_rank_is_a_world(shell, mpi, build):
    program = build("ranks.c")
    assert rows(shell.out(f"srun -w ash sh -c '{program} & {program}; wait'")) == ["0 1 1 ash"] * 2


@with_mpi("mpich", "openmpi5")
def test_a_rank_that_dies_or_stays_away_ends_the_rest_and_is_named(shell, mpi, build):
    body = f"""
    srun {build("ranks.c")} crash "$(mktemp -d -p "$PWD")" 2> crash || echo $?
    srun sh -c '[ $SLURM_PROCID = 1 ] || {build("ranks.c")}' 2> away || echo $?
    """
    assert shell.batch("-N2 -n2", body).split() == ["139", "1"]
    first = {
        name: re.findall("srun: error: (.*)", shell.read(name))[0] for name in ("crash", "away")
    }
    assert first == {
        "crash": "birch: task 1: Segmentation fault",
        "away": "birch: task 1: Ended without calling MPI_Init",
    }


@pytest.mark.skipif(
    not Path("/usr/lib/python3/dist-packages/mpi4py").is_dir(), reason="needs mpi4py"
)
def test_mpi4py_joins_even_behind_a_wrapper_that_closes_descriptors(shell):
    (shell.folder / "rank.py").write_text(
        "from mpi4py.MPI import COMM_WORLD as all\nprint(all.rank, all.size, all.allreduce(1))"
    )
    wrapper = "import subprocess, sys; subprocess.run([sys.executable, 'rank.py'], check=True)"
    printed = shell.batch("-N2 -n2", f'srun /usr/bin/python3 -c "{wrapper}"')
    assert rows(printed) == ["0 2 2", "1 2 2"]


@with_mpi("openmpi")
def test_only_the_owner_is_served_and_only_on_loopback(two_hosts, shell, users, mpi, build):
    job = shell.submit(f"-w ash -n2 -o out --wrap 'srun {build('ranks.c')} wait .'")
    wait_until(lambda: shell.read("0") and shell.read("1"))
    pid = shell.read("0").strip()
    inside = ("nsenter", "--net", "-t", pid)
    sockets = subprocess.check_output([*inside, "ss", "-Htlnp"], text=True).splitlines()
    ours = [line.split()[3] for line in sockets if "hpcn-shepherd" in line]
    assert [address.split(":")[0] for address in ours] == ["127.0.0.1"] * 3
    call = f"""
import encodings.idna, os, socket, sys
os.setuid({users[0].uid})
for address in sys.argv[1:]:
    try:
        print(socket.create_connection(address.split(":"), 2).recv(1) or "closed")
    except OSError as error:
        print(type(error).__name__)
"""
    answers = subprocess.check_output([*inside, "/usr/bin/python3", "-c", call, *ours], text=True)
    assert sorted(answers.split()) == ["TimeoutError", "closed", "closed"]
    shell.out("touch go")
    shell.wait_for(f"sacct -n -o State -j {job}", "COMPLETED")
    assert rows(shell.read("out")) == ["0 2 3 ash", "1 2 3 ash"]


@needs_programs("python.torch", "torchrun.torch")
@pytest.mark.parametrize(
    ("launch", "program"), [("per-node", "torchrun.torch"), ("per-rank", "python.torch")]
)
def test_pytorch_all_reduces_over_gloo(two_hosts, users, launch, program):
    terms = ("--cores", 4, "--cores-per-rank", 1, "--launch", launch)
    command = (shutil.which(program), HERE / "with_torch.py")
    printed = two_hosts.out("job", "submit", "--wait", *terms, *command, user=users[0])
    assert rows(printed) == ON_TWO_NODES


def test_each_copy_of_a_script_knows_its_place(shell):
    shell.out("echo 'echo $RANK/$WORLD_SIZE $LOCAL_RANK $NODE_RANK $MASTER_ADDR' > script")
    submit = "hpcnode job submit --wait --cores 4 --script script --launch"
    assert rows(shell.out(f"{submit} per-node")) == ["0/2 0 0 10.77.0.1", "1/2 0 1 10.77.0.1"]
    places = ["0/4 0 0", "1/4 1 0", "2/4 0 1", "3/4 1 1"]
    assert rows(shell.out(f"{submit} per-rank")) == [f"{place} 10.77.0.1" for place in places]


def test_a_job_that_a_copy_submits_is_no_part_of_its_world(shell):
    (shell.folder / "copy").write_text(
        'test "$RANK" = 0 || hpcnode job submit --shared --cores 2 --stdout child env > id'
    )
    shell.out("hpcnode job submit --wait --cores 2 --launch per-rank sh copy")
    shell.out("hpcnode job wait $(cat id)")
    lines = shell.read("child").splitlines()
    assert [line for line in lines if re.match(r"\w*(RANK|WORLD|MASTER|PET_|JAX_)", line)] == []
    assert "OMP_NUM_THREADS=2" in lines


def test_instances_and_jobs_get_different_ports_that_are_free(shell):
    code = "import os, socket; p = os.environ['MASTER_PORT']; socket.socket().bind(('', int(p)))"
    (shell.folder / "bind.py").write_text(f"{code}; print(p, file=open('ports', 'a'))")
    line = "hpcnode job submit --wait --launch per-node --sweep 1-2 /usr/bin/python3 bind.py"
    shell.out(f"{line} && {line}")
    assert len(set(shell.read("ports").split())) == 4


def test_a_copy_that_dies_ends_the_rest_and_is_named(shell):
    code = "[ $RANK = 1 ] && kill -SEGV $$; sleep 1000"
    done = shell.run(f"hpcnode job submit --wait --nodes 2 --launch per-node '{code}'")
    assert done.returncode and "Failed: Rank 1 on birch was ended by signal 11" in done.stderr


def test_a_signal_for_the_main_process_reaches_each_copy_once(shell):
    (shell.folder / "copy").write_text(
        f"trap 'echo $RANK >> caught' USR1; touch ready$RANK; {gate('go')}"
    )
    job = shell.out("hpcnode job submit --json --nodes 2 --launch per-node sh copy")
    job = re.search(r'"id": ?(\d+)', job)[1]
    wait_until(lambda: len([*shell.folder.glob("ready*")]) == 2)
    shell.out(f"hpcnode job signal --to main {job} USR1")
    wait_until(lambda: len(shell.read("caught").split()) >= 2)
    shell.out(f"touch go; hpcnode job wait {job}")
    assert sorted(shell.read("caught").split()) == ["0", "1"]


@with_mpi("mpich", "openmpi", "openmpi5")
def test_the_copies_of_an_mpi_program_are_one_world(two_hosts, users, mpi, build):
    terms = ("--cores", 4, "--launch", "per-rank", build("ranks.c"))
    assert rows(two_hosts.out("job", "submit", "--wait", *terms, user=users[0])) == ON_TWO_NODES
