"""Which memory counts against `--memory`."""

import os
import subprocess
import sys
import tempfile

import pytest

from hpcnode.launcher import memory, processes
from hpcnode.model.limits import MIB
from tests.compute.helpers import ended, run
from tests.support.needs import needs_programs

MAP = """import mmap, sys, time
file = open(sys.argv[1], 'r+b')
pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ | mmap.PROT_WRITE * ({write}))
for at in range(0, len(pages), 4096):
    if {write}:
        pages[at] = 1
    pages[at]
time.sleep({stay})
"""


def run_python(cluster, code, *words):
    return run(cluster, [sys.executable, "-Sc", code, *words], memory="40M")[0]


@pytest.mark.parametrize(
    ("place", "write", "stay"),
    [
        ("/var/tmp", False, 0),
        ("/var/tmp", False, 0.3),
        ("/var/tmp", True, 0),
        ("/dev/shm", False, 0.3),
    ],
)
def test_a_mapped_file_is_not_the_tasks_memory(cluster, place, write, stay):
    with tempfile.NamedTemporaryFile(dir=place) as file:
        file.write(bytes(60 * MIB))
        file.flush()
        os.fsync(file.fileno())
        task = run_python(cluster, MAP.format(write=write, stay=stay), file.name)
    assert task.state == "Finished", task.message
    assert task.history[0].peak_memory_bytes < 40 * MIB


@pytest.mark.parametrize("flags", ["MAP_SHARED", "MAP_PRIVATE"])
def test_mapped_memory_with_no_file_behind_it_counts(cluster, flags):
    code = f"""import mmap, time
pages = mmap.mmap(-1, 80 << 20, mmap.{flags})
for at in range(0, len(pages), 4096):
    pages[at] = 1
time.sleep(600)"""
    assert run_python(cluster, code).cause == "out_of_memory"


@pytest.mark.parametrize("kind", ["node_prep", "node_release"])
def test_a_node_task_is_held_to_the_memory_of_one_core(cluster, kind):
    greedy = [sys.executable, "-Sc", "import time; kept = b'x' * (200 << 20); time.sleep(600)"]
    job = cluster.connect().create_job(exclusive=False)
    job.add_task(greedy, kind=kind, memory_per_core="40M", workdir=str(cluster.work))
    job.add_task("true", workdir=str(cluster.work))
    assert ended(job.submit()).cause == "out_of_memory"


def test_memory_that_was_given_back_lazily_does_not_count(cluster):
    code = """import mmap, time
kept = []
for _ in range(5):
    kept.append(mmap.mmap(-1, 20 << 20, mmap.MAP_PRIVATE))
    for at in range(0, 20 << 20, 4096):
        kept[-1][at] = 1
    kept[-1].madvise(mmap.MADV_FREE)
time.sleep(0.3)"""
    assert run_python(cluster, code).state == "Finished"


@needs_programs("gcc")
def test_a_child_between_vfork_and_exec_adds_nothing(tmp_path):
    source = """#include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        int main() {
            char *held = memset(malloc(30 << 20), 1, 30 << 20);
            if (!vfork()) { write(1, held, 1); read(0, held, 1); _exit(0); }
        }"""
    subprocess.run(["gcc", "-xc", "-o", tmp_path / "a", "-"], input=source.encode(), check=True)
    with subprocess.Popen(tmp_path / "a", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.read(1)
        tree = processes.with_descendants([parent.pid], processes.every_process())
        meter = memory.MemoryMeter(40 * MIB)
        assert len(tree) == 2 and meter.sample(tree) is None
        assert 30 * MIB <= meter.peak < 32 * MIB


# Each process is the parent of the next, and then takes as much memory as all the others.
ALIKE = """import os, sys, time
for _ in range({count} - 1):
    if os.fork():
        break
time.sleep({delay})
kept = bytearray(b'x') * (2 << 20)
os.write(1, b'.')
{end}"""


def test_forked_workers_with_the_same_figures_all_count():
    argv = [sys.executable, "-Sc", ALIKE.format(count=30, delay=0, end="sys.stdin.read()")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as first:
        first.stdout.read(30)
        meter = memory.MemoryMeter(55 * MIB)
        assert meter.sample(processes.with_descendants([first.pid], processes.every_process()))
        assert meter.peak >= 60 * MIB


@pytest.mark.parametrize("cost", [0, 0.1, 30])
def test_no_sample_is_so_dear_that_a_limit_goes_unwatched(cost):
    assert 0.5 <= memory.pause_after_sample(3600, cost, has_limit=True) <= 2
    assert memory.pause_after_sample(3600, cost, has_limit=False) >= 50 * cost


@pytest.mark.slow
def test_400_processes_that_grow_late_are_held_to_their_limit(cluster):
    code = ALIKE.format(count=400, delay=6, end="time.sleep(600)")
    assert run(cluster, [sys.executable, "-Sc", code], memory="600M")[0].cause == "out_of_memory"
