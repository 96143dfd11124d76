"""Tasks under real Apptainer and Podman, as an ordinary user."""

import gzip
import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import images
from tests.support.live import HPCNODE, gate, is_alive, wait_until
from tests.support.needs import needs_programs
from tests.support.users import User

RUNTIMES = ("apptainer", "podman")
pytestmark = [pytest.mark.slow, needs_programs("busybox", *RUNTIMES)]


@pytest.fixture(scope="module")
def lab(make_module_cluster, users):
    """A node for each runtime, which is named after it, and `plain` with none."""
    cluster = make_module_cluster({"params": {"grace_period": "30s"}})
    for name in (*RUNTIMES, "plain"):
        config = {"containers": {"runtime": shutil.which(name) or "none"}, "gpus": 1}
        cluster.add_node(name, 4, config=config)
    cluster.image = images.build_folder(cluster.folder / "image")
    cluster.oci = images.OciImage(cluster.image, {"PATH": "/opt/tool:/bin", "TOOL": "a b"})
    cluster.registry = images.Registry(cluster.oci)
    trusted = f'[[registry]]\nlocation = "{cluster.registry.address}"\ninsecure = true\n'
    (cluster.folder / "registries.conf").write_text(trusted)
    cluster.env["CONTAINERS_REGISTRIES_CONF"] = str(cluster.folder / "registries.conf")
    yield cluster
    cluster.registry.shutdown()


class Bench:
    def __init__(self, lab, runtime, user, work):
        self.lab, self.runtime, self.user, self.work = lab, runtime, user, work

    def terms(self, image=None):
        return "--shared", "--asked-nodes", self.runtime, "--container", image or self.lab.image

    def submit(self, *words, image=None, **options):
        return self.lab.submit(*self.terms(image), *words, user=self.user, cwd=self.work, **options)

    def run(self, *words, **options):
        """The ended job, and its output."""
        job = self.lab.wait(self.submit(*words, **options))
        return job, self.lab.out("job", "output", job["id"])

    def attempt(self, job):
        return self.lab.json("task", "view", f"{job}.1")["history"][-1]

    def wait_for(self, name):
        path = self.work / name
        return wait_until(lambda: path.exists() and path.read_text(), name, seconds=30)

    def left_behind(self):
        def is_left(process):
            is_shepherd = process.info["name"] == "hpcn-shepherd"
            return process.info["uids"].real == self.user.uid and not is_shepherd

        left = [p for p in psutil.process_iter(["name", "uids"]) if is_left(p) and is_alive(p.pid)]
        return [*left, *self.lab.folder.glob("scratch-*/*/container")]


@pytest.fixture(params=RUNTIMES)
def bench(request, lab, users, folder):
    work = folder / 'a "b", c'
    work.mkdir()
    os.chown(work, users[0].uid, users[0].gid)
    bench = Bench(lab, request.param, users[0], work)
    yield bench
    assert bench.left_behind() == []


def test_a_task_has_its_owner_folders_mounts_variables_and_gpu(bench):
    (bench.work / "data").mkdir(0o777)
    (bench.work / "data/in").write_text("mounted\n")
    (bench.work / "data/in").chmod(0o666)
    (bench.work / "input").write_text("given\n")
    odd = b"\xff'\"$(id) `id` \\\n\t,=end "
    code = (
        "cat /inside - /data/in; id -u; pwd; touch made $HPCNODE_SCRATCH/x $HOME/x && echo wrote; "
        "(echo x >/data/in) 2>/dev/null || echo read-only; grep CapEff /proc/self/status; "
        'cat /proc/$$/environ >env; printf %s "$0" >word; cat /proc/self/cgroup >cgroup; exit 7'
    )
    terms = ("--gpus", 1, "--mount", "data:/data:ro", "--stdin", "input", "--env", "a.b=c")
    env = {"ODD": os.fsdecode(odd), "LD_LIBRARY_PATH": "/host/lib"}
    job, output = bench.run(*terms, "sh", "-c", code, odd, env=env)
    assert (job["cause"], job["exit_code"]) == ("exit_code", 7), job["message"]
    assert output.splitlines() == [
        *("the image", "given", "mounted", str(bench.user.uid), str(bench.work)),
        *("wrote", "read-only", "CapEff:\t" + "0" * 16),
    ]
    assert (bench.work / "made").stat().st_uid == bench.user.uid
    assert (bench.work / "word").read_bytes() == odd
    entries = (bench.work / "env").read_bytes().split(b"\0")
    assert {b"ODD=" + odd, b"a.b=c", b"CUDA_VISIBLE_DEVICES=0"} <= set(entries)
    assert b"LD_LIBRARY_PATH=/host/lib" not in entries
    if bench.lab.cgroups():
        assert "/hpcnode-" in (bench.work / "cgroup").read_text()


def test_a_signal_arrives_once_and_a_cancelled_task_keeps_its_files_until_it_ends(bench):
    (bench.work / "program").write_text(
        "trap 'echo got >>signals' USR1\n"
        "trap 'sleep 0.3; cat /inside >last; exit' TERM\n"
        "setsid sleep 999 & echo $! >stray\n"
        "while :; do sleep 0.05; done\n"
    )
    job = bench.submit("sh program; echo never")
    stray = int(bench.wait_for("stray"))
    mine = [p for p in psutil.process_iter(["uids"]) if p.info["uids"].real == bench.user.uid]
    for process in mine:  # the runtime's among them
        try:
            assert "hpcn-shepherd" in [p.name() for p in (process, *process.parents())]
        except psutil.NoSuchProcess:
            pass
    bench.lab.out("job", "signal", job, "USR1", "--to", "main")
    bench.wait_for("signals")
    bench.lab.out("job", "cancel", job)
    assert bench.lab.wait(job)["state"] == "Cancelled"
    assert [bench.wait_for(name) for name in ("signals", "last")] == ["got\n", "the image\n"]
    assert not is_alive(stray)


def test_a_crash_and_the_memory_limit_are_told_as_for_any_task(bench):
    hog = 'BEGIN { s = "x"; while (length(s) < 2e8) s = s s; while (1) system("sleep 1") }'
    crashing = bench.submit("sh", "-c", "timeout 0.3 sh -c 'while :; do :; done'; kill -SEGV $$")
    greedy = bench.submit("--memory", "20M", "awk", hog)
    modest = bench.submit("--memory", "20M", "sleep", "0.5")  # The runtime alone takes more.
    causes = [bench.lab.wait(job)["cause"] for job in (crashing, greedy, modest)]
    assert causes == ["signal", "out_of_memory", "success"]
    assert bench.attempt(crashing)["signal"] == 11
    assert bench.attempt(crashing)["cpu_seconds"] > 0
    assert bench.attempt(greedy)["peak_memory_bytes"] > 20 << 20


def test_what_is_missing_is_named(bench):
    (bench.work / "junk.sif").write_text("junk")
    absent = f"docker://{bench.lab.registry.address}/absent:1"
    jobs = {
        "The image 'nope.sif' does not exist": bench.submit("true", image="nope.sif"),
        "put docker:// before its name": bench.submit("true", image="ubuntu:22.04"),
        "The image 'junk.sif' cannot be": bench.submit("true", image="junk.sif"),
        f"The image '{absent}' cannot be fetched": bench.submit("true", image=absent),
        "The mount '/nope' does not exist": bench.submit("--mount", "/nope:/data", "true"),
        f"'perl' was not found on the PATH on {bench.runtime} in the image": bench.submit("perl"),
    }
    for message, job in jobs.items():
        assert bench.lab.wait(job)["cause"] == "start_failed"
        assert message in bench.attempt(job)["message"]


def test_a_sweep_fetches_its_image_once_and_a_fetch_can_be_cancelled(bench):
    registry = bench.lab.registry
    image, before = f"docker://{registry.address}/tiny:1", registry.fetches
    registry.is_open.clear()
    try:
        stuck = bench.submit("true", image=image)
        wait_until(lambda: registry.fetches > before, "the fetch", seconds=30)
        bench.lab.out("job", "cancel", stuck)
        assert bench.lab.wait(stuck)["state"] == "Cancelled"
    finally:
        registry.is_open.set()
    before = registry.fetches
    words = ("--sweep", "1-5", "echo {index} $TOOL $(echo $PATH | cut -d: -f2) $(cat /inside)")
    job, output = bench.run(*words, image=image, env={"TOOL": "inherited"})
    assert job["state"] == "Finished", job["message"]
    assert sorted(output.splitlines()) == [f"{n} a b /opt/tool the image" for n in range(1, 6)]
    assert registry.fetches == before + 1


def test_an_image_may_be_a_file(bench):
    bench.lab.oci.save(bench.work / "tiny.tar")
    job, output = bench.run(
        "--env", "TOOL=mine", "echo $TOOL $(echo $PATH | cut -d: -f2)", image="tiny.tar"
    )
    assert output == "mine /opt/tool\n", job["message"]
    if bench.runtime == "apptainer":
        build = [shutil.which("apptainer"), "--quiet", "build", "tiny.sif", bench.lab.image]
        env = bench.user.env | {"PATH": f"{Path(build[0]).resolve().parent}:/usr/bin:/bin"}
        subprocess.run(build, cwd=bench.work, env=env, check=True, **bench.user.popen)
        job, output = bench.run("cat", "/inside", image="tiny.sif")
        assert output == "the image\n", job["message"]


def test_an_archive_may_be_compressed_and_any_image_may_have_an_odd_name(bench):
    bench.lab.oci.save(bench.work / "tiny:1.tar")
    (bench.work / "tiny.tar.gz").write_bytes(
        gzip.compress((bench.work / "tiny:1.tar").read_bytes())
    )
    copy = ["cp", "-R", bench.lab.image, "tiny:1"]
    subprocess.run(copy, cwd=bench.work, check=True, **bench.user.popen)
    for image in ("tiny:1.tar", "tiny.tar.gz", "tiny:1"):
        job, output = bench.run("cat", "/inside", image=image)
        assert output == "the image\n", job["message"]


def test_the_owner_may_have_a_name_from_a_directory(bench):
    bench.lab.oci.save(bench.work / "tiny.tar")
    user = User(bench.work.parent, "LAB\\{}")
    try:
        theirs = Bench(bench.lab, bench.runtime, user, bench.work)
        job, output = theirs.run("cat", "/inside", image="tiny.tar")
    finally:
        user.remove()
    assert output == "the image\n", job["message"]


def test_steps_and_attached_commands_run_inside(bench):
    lab, options = bench.lab, {"user": bench.user, "cwd": bench.work}
    assert lab.out("run", *bench.terms(), "--pty", "tty >/dev/null && cat /inside", **options) == (
        "the image\n"
    )
    job = bench.submit(gate("go"))
    lab.wait_for_state(job, "Running")
    assert lab.out("slurm", "srun", f"--jobid={job}", "cat", "/inside", **options) == "the image\n"
    assert lab.out("run", "--job", job, "cat /inside; pwd", **options) == (
        f"the image\n{bench.work}\n"
    )
    (bench.work / "go").touch()
    assert lab.wait(job)["state"] == "Finished"
    failed = lab.run("run", *bench.terms("nope.sif"), "true", **options)
    assert failed.returncode
    assert "The image 'nope.sif' does not exist" in failed.stderr


def test_a_batch_script_inside_can_call_srun(bench):
    (bench.work / "script").write_text(
        "#!/bin/sh\nexport SET=here\n"
        "echo given | srun -n 1 cat\n"
        "srun sh -c 'echo $SLURM_PROCID $SET $(cat /inside); exit 3' 2>/dev/null | sort\n"
        "srun -Q sh -c 'exit 3'; echo $?\n"
    )
    terms = ("--wait", "-n2", "-w", bench.runtime, "-o", "out", f"--container={bench.lab.image}")
    bench.lab.out("slurm", "sbatch", *terms, "script", user=bench.user, cwd=bench.work)
    assert bench.wait_for("out") == "given\n0 here the image\n1 here the image\n3\n"


def test_a_step_of_a_plain_job_has_a_container_of_its_own(bench):
    (bench.work / "data").mkdir(0o777)
    (bench.work / "data/in").write_text("mounted\n")
    srun = f"{HPCNODE} slurm srun -Q"
    (bench.work / "script").write_text(
        f"""#!/bin/sh
        echo given | {srun} -n1 --container-image={bench.lab.image} --container-name=c cat -
        {srun} --container-name=c --container-mounts=data:/data:ro+rprivate \\
            --container-workdir=/data sh -c 'echo $SLURM_PROCID $(cat in /inside); exit 3' | sort
        {srun} -n1 --container-name=c sh -c 'kill -9 $$'; echo $?
        {srun} -n1 --container-name=c sh -c 'trap "exit 5" TERM; touch up; sleep 999 & wait' &
        until [ -e up ]; do sleep 0.05; done; kill $!; wait $!; echo $?
        {srun} -n1 --container-image=./absent true 2>&1 | grep -o 'does not exist'
        ps -u $(id -u) -o comm= | grep -E 'conmon|starter|hpcn-cont' || echo nothing is left
        """
    )
    terms = ("--wait", "-n2", "-w", bench.runtime, "-o", "out")
    bench.lab.out("slurm", "sbatch", *terms, "script", user=bench.user, cwd=bench.work)
    assert bench.wait_for("out").splitlines() == [
        *("given", "0 mounted the image", "1 mounted the image"),
        *("137", "5", "does not exist", "nothing is left"),
    ]


@needs_programs("mpicc.mpich", "mpicc.openmpi")
@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
@pytest.mark.parametrize("for_step", [False, True])
def test_srun_starts_an_mpi_program_inside_as_one_world_under_both_runtimes(
    lab, users, mpi, for_step
):
    image = lab.folder / f"image-{mpi}-{for_step}"  # It gets its shell and libraries from mounts.
    image.mkdir()
    for name in ("bin", "lib", "lib64"):
        (image / name).symlink_to(f"usr/{name}")
    source = Path(__file__).parents[1] / "compute/ranks.c"
    subprocess.run([f"mpicc.{mpi}", source, "-o", image / "ranks"], check=True)
    terms = (f"--container={image}", "--container-mounts=/usr::ro,/etc::ro")
    # These two nodes share a machine, so UCX would reach from one container into the other.
    env = {"UCX_POSIX_USE_PROC_LINK": "n"}
    size = ("-n4", "--ntasks-per-node=2", "-w", ",".join(RUNTIMES))
    start = ("salloc", "-Q", *size, HPCNODE, "slurm", "srun") if for_step else ("srun", *size)
    said = lab.out("slurm", *start, *terms, "/ranks", user=users[0], env=env)
    assert sorted(line.split()[:5] for line in said.splitlines()) == [
        [str(rank), "4", "10", RUNTIMES[rank // 2], str(users[0].uid)] for rank in range(4)
    ]


def test_roots_task_runs_under_apptainer_and_not_under_podman(lab):
    jobs = [
        lab.submit("--asked-nodes", name, "--container", lab.image, "cat /inside; id -u")
        for name in RUNTIMES
    ]
    assert [lab.wait(job)["cause"] for job in jobs] == ["success", "start_failed"]
    assert lab.out("job", "output", jobs[0]) == "the image\n0\n"
    assert "ordinary user" in lab.json("task", "view", f"{jobs[1]}.1")["message"]


def test_a_job_waits_for_a_node_that_has_a_runtime(lab):
    told = {node["name"]: node["container_runtime"] for node in lab.json("node", "list")}
    assert told == {"apptainer": "apptainer", "podman": "podman", "plain": ""}
    refused = lab.run("job", "submit", "--asked-nodes", "plain", "--container", "x", "true")
    assert "plain has neither Apptainer nor Podman" in refused.stderr
    busy = [lab.submit("--asked-nodes", name, "sleep 999") for name in RUNTIMES]
    waiting = lab.submit("--container", lab.image, "true")
    assert "neither Apptainer nor Podman" in lab.json("job", "why", waiting)["message"]
    busy.append(lab.submit("--asked-nodes", "plain", "sleep 999"))
    lab.wait_for_state(busy[-1], "Running")
    added = lab.run("job", "add", busy[-1], "--container", lab.image, "true")
    assert "plain has neither Apptainer nor Podman" in added.stderr
    lab.out("job", "cancel", waiting, *busy)
