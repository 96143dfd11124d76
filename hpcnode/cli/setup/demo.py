"""`hpcnode demo`: a cluster on loopback, real work on it, and a check of the result."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.cli.jobs import waiting
from hpcnode.cli.setup.demo_jobs import SAMPLE_CORES, submit_sample_jobs
from hpcnode.client.cluster import InternalCluster
from hpcnode.client.jobs import Job
from hpcnode.installation import own_command
from hpcnode.model import kinds
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.execution import environment
from hpcnode.model.states import NodeState, State
from hpcnode.model.text import plural
from hpcnode.model.units import rough_duration, rough_size
from hpcnode.protocol.portal import MakePortalLink

_NODES = ("ash", "birch")
_START_SECONDS = 120.0
_STOP_SECONDS = 20.0
_PYTHON = [sys.executable, "-I", "-S", "-c"]
_COMPRESS = "import sys, zlib; sys.stdout.buffer.write(zlib.compress(sys.stdin.buffer.read(), 9))"
_TOTAL = "import pathlib; print(sum(int(p.read_text()) for p in pathlib.Path('sizes').iterdir()))"


def demo(args: Args) -> int:
    if environment.of_interpreter("LD_LIBRARY_PATH") is None:  # some tasks run this interpreter
        os.environ.pop("LD_LIBRARY_PATH", None)
    files = _library_sources()[: args["files"]]
    compress = "gzip -9" if shutil.which("gzip") else shlex.join([*_PYTHON, _COMPRESS])
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with _own_cluster(with_portal=bool(args["portal"])) as (cluster, folder):
        size = sum(file.stat().st_size for file in files)
        _step(
            f"Compressing the {len(files):,} source files of Python's library ({rough_size(size)})"
        )
        job = cluster.create_job(name="demo")
        job.add_task(
            f"{compress} < {{item}} | wc -c",
            name="compress",
            items=files,
            workdir=folder,
            stdout="sizes/{index}",
        )
        total = job.add_task([*_PYTHON, _TOTAL], name="total", depend="compress", workdir=folder)
        began = time.monotonic()
        with _cancelled_afterwards(job.submit()):
            view = waiting.wait_with_progress(cluster.connection, job.id)
        if view.state is not State.FINISHED:
            raise HpcnodeError(waiting.verdict(view), job.output("stderr").decode(errors="replace"))
        took = rough_duration(time.monotonic() - began)
        output.print_table(
            ("Task", "State", "Instances", "Nodes"),
            (
                (task.name, task.state, sum(task.counts.values()), task.nodes)
                for task in job.tasks()
            ),
        )
        on_cluster = int(total.output())
        output.say(f"On the cluster: {on_cluster:,} bytes, in {took}.")
        if args["portal"]:
            _show_portal(cluster, folder)
            return 0
    _step("Stopped the cluster. Doing the same work serially")
    began = time.monotonic()
    serial = sum(_compressed_size(compress, file) for file in files)
    output.say(f"Serially:       {serial:,} bytes, in {rough_duration(time.monotonic() - began)}.")
    if serial != on_cluster:
        raise HpcnodeError("The two totals differ.", "This is a fault in hpcnode; report it.")
    _step("The totals agree. For a cluster that stays, run: hpcnode head --compute --preset lab")
    return 0


def _show_portal(cluster: InternalCluster, folder: Path) -> None:
    try:
        submit_sample_jobs(cluster, folder)
        address = cluster.connection.address
        _step(f"The portal has work to look at: {cluster.connection.call(MakePortalLink())}")
        output.say(f"That link works once. For another: hpcnode portal link --scheduler {address}")
        _step("Press Ctrl-C to stop the cluster")
        with suppress(KeyboardInterrupt):
            signal.pause()
    finally:
        with ExitStack() as stack:  # The newest ends first, so that none starts in another's room.
            for view in cluster.jobs(states=[State.QUEUED, State.RUNNING]):
                stack.enter_context(_cancelled_afterwards(cluster.job(view.id)))


def _step(text: str) -> None:
    if output.is_terminal():
        output.console().print(f"==> {text}", style="bold")
    else:
        print(f"==> {text}", flush=True)


def _library_sources() -> list[Path]:
    library = Path(sysconfig.get_path("stdlib"))
    files = sorted(
        file
        for file in library.rglob("*.py")
        if not {"site-packages", "dist-packages"} & set(file.relative_to(library).parts)
        and os.access(file, os.R_OK)
    )
    if not files:
        raise HpcnodeError(f"{library} holds no source files for the demonstration to compress.")
    return files


def _compressed_size(compress: str, file: Path) -> int:
    return int(
        subprocess.check_output(f"{compress} < {shlex.quote(str(file))} | wc -c", shell=True)
    )


@contextmanager
def _cancelled_afterwards(job: Job) -> Iterator[None]:
    """Roles leave their tasks running when they stop, so an interrupted job is ended first."""
    try:
        yield
    finally:
        with suppress(HpcnodeError):
            if not job.view().state.has_ended:
                job.cancel(force=True)
            job.wait(_STOP_SECONDS)


@contextmanager
def _own_cluster(*, with_portal: bool) -> Iterator[tuple[InternalCluster, Path]]:
    import tomli_w

    # A socket's path has a length limit.
    parent = None if len(tempfile.gettempdir()) < 60 else "/tmp"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory("", "hpcnode-demo-", parent)))
        socket = folder / "head.sock"
        roles: dict[str, subprocess.Popen[bytes]] = {}

        def start(name: str, role: str, config: dict[str, object], *options: str) -> None:
            config_file = folder / f"{name}.toml"
            config_file.write_text(tomli_w.dumps({"state_dir": str(folder / name), **config}))
            words = [role, "--config", str(config_file), *options]
            roles[name] = stack.enter_context(_role(words, folder / f"{name}.log"))

        _step("Starting a head and two compute nodes on loopback")
        head: dict[str, object] = {"socket": str(socket), "listen": "127.0.0.1:0"}
        if with_portal:
            head["portal"] = "127.0.0.1:0"
        start("head", "head", head, "--preset", "lab")
        _wait_until(socket.exists, roles, folder)
        cluster = stack.enter_context(InternalCluster(str(socket)))
        token = cluster.node_token(approve=True, ttl="10m")
        cores = max(1, len(os.sched_getaffinity(0)) // len(_NODES))
        if with_portal:  # The sample jobs mostly sleep, and should leave room for the user's.
            cores = SAMPLE_CORES
        for name in _NODES:
            config = {"name": name, "cores": cores, "scratch_dir": str(folder / f"{name}-scratch")}
            start(name, "compute", config, "--join", token)

        def all_are_ready() -> bool:
            return [node.state for node in cluster.nodes()] == [NodeState.READY] * len(_NODES)

        _wait_until(all_are_ready, roles, folder)
        output.say(f"{' and '.join(_NODES)} joined over TLS, with {plural(cores, 'core')} each.")
        yield cluster, folder


@contextmanager
def _role(words: list[str], log_file: Path) -> Iterator["subprocess.Popen[bytes]"]:
    env = dict(os.environ)
    env.pop("NOTIFY_SOCKET", None)
    with log_file.open("wb") as log:
        process = subprocess.Popen(
            [*own_command(), *words],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=env,
            start_new_session=True,  # Ctrl-C must reach us alone, so that we stop them in order
        )
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        finally:
            process.kill()


def _wait_until(
    is_so: Callable[[], bool], roles: dict[str, "subprocess.Popen[bytes]"], folder: Path
) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not is_so():
        stopped = [name for name, process in roles.items() if process.poll() is not None]
        if stopped or time.monotonic() > deadline:
            name = stopped[0] if stopped else list(roles)[-1]
            log = (folder / f"{name}.log").read_text(errors="replace")
            raise HpcnodeError(f"The role {name} did not start. Its log ends:", log[-2000:])
        time.sleep(0.05)


COMMANDS = [
    Command(
        "demo",
        "Start a small cluster here and run real work on it.",
        demo,
        options=[
            Option("files", "Compress only the first N files.", kinds.count(1)),
            Option("portal", "Then serve the portal, with work to look at, until Ctrl-C."),
        ],
        details="""A head and two nodes start on loopback. A sweep compresses each source file of
        Python's library, and a dependent task adds up the sizes. The total is checked against
        a serial run. Nothing is left running or on disk.""",
        json=False,
        scheduler=False,
        example="hpcnode demo\nhpcnode demo --portal",
    )
]
