"""How long 64 MPI ranks take to start, all-reduce and end: srun beside each MPI's own mpiexec."""

import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

from tests.bench.rig import Finding, Rig, interleaved
from tests.support.needs import REPOSITORY

RANKS = 64
MOST_RATIO = 1.5
# Intel MPI cannot find its server in the benchmarks' network, which has only loopback.
LIBRARIES = {
    "mpich": ("MPICH", ""),
    "openmpi": ("Open MPI 4", "--oversubscribe"),
    "openmpi5": ("Open MPI 5", "--oversubscribe"),
}
# It runs inside the job, so that the time of the queue is not counted.
TIMER = """
import subprocess, sys, time
began = time.perf_counter()
printed = subprocess.check_output(sys.argv[1], shell=True, text=True)
print(time.perf_counter() - began, *{line.split()[1] for line in printed.splitlines()})
"""


def start_ranks(rounds):
    """For each library that is installed as `.ci/run` does it."""
    with ExitStack() as stack:
        rig = Rig(stack, with_node=True)
        rig.cluster.out("shims", "slurm", rig.folder / "bin")

        def seconds(line):
            words = ("job", "submit", "--wait", "--nodes", 1, sys.executable, "-c", TIMER, line)
            elapsed, *sizes = rig.cluster.out(*words).split()
            assert sizes == [str(RANKS)], f"{line} made worlds of {sizes}"
            return float(elapsed)

        for mpi, (name, options) in LIBRARIES.items():
            if not (mpiexec := shutil.which(f"mpiexec.{mpi}")):
                continue
            program, source = rig.folder / mpi, REPOSITORY / "tests/compute/ranks.c"
            subprocess.run([f"mpicc.{mpi}", source, "-o", program], check=True)
            taken = interleaved(
                rounds,
                srun=partial(seconds, f"{rig.folder}/bin/srun -O -n {RANKS} {program}"),
                mpiexec=partial(seconds, f"{mpiexec} {options} -n {RANKS} {program}"),
            )
            yield Finding(
                f"Start {RANKS} ranks of {name} with `srun`",
                f"{taken['srun'].show(' s', 1)}; its `mpiexec` {taken['mpiexec'].show(' s', 1)}",
                f"at most {MOST_RATIO} times `mpiexec`",
                taken["srun"].median <= MOST_RATIO * taken["mpiexec"].median,
            )
