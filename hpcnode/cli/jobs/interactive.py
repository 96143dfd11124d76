"""`hpcnode run` and `hpcnode shell`: a job whose command is attached to this terminal."""

import os
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

from msgspec.structs import replace

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.cli.jobs import fetch, submit, waiting
from hpcnode.client import steps, submission, watching
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.model.errors import BadInput, HpcnodeError, Refused
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import Cause, State
from hpcnode.protocol import requests
from hpcnode.protocol.steps import ATTACHED, StepSpec

# One attempt, here, for as long as somebody is attached.
_UNFIT = (
    *("sweep", "each-line", "max-parallel", "depend", "retries", "rerunnable", "checkpointable"),
    *("grid", "each-row", "task-kind", "run-until-canceled", "immediate", "site", "preemptible"),
)
_TERMS = [option for option in (*submit.JOB_TERMS, *submit.TASK_TERMS) if option.name not in _UNFIT]
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_SECONDS_TO_END = 15.0  # for an attempt that can no longer be reached
_OWN_ENDINGS = (Cause.SUCCESS, Cause.EXIT_CODE, Cause.SIGNAL)


def run_attached(connection: Connection, job: JobSpec, *, pty: bool, as_world: bool = False) -> int:
    """Submit a job of one task, attach to its command, and return that command's exit code."""
    (task,) = job.tasks
    task = replace(task, rerunnable=False, extended={**(task.extended or {}), ATTACHED: "true"})
    accepted = submission.create_job(connection, replace(job, tasks=[task], site="local"))
    output.warn(accepted.warnings)
    number = accepted.job.id
    connection.on_outage = output.note
    with ExitStack() as stack:

        def hold() -> None:
            with suppress(HpcnodeError):
                stack.enter_context(closing(steps.tether(connection, number)))

        hold()
        try:
            ending = _attach(connection, number, pty, as_world, hold)
        except KeyboardInterrupt:
            with suppress(HpcnodeError):
                connection.call(requests.Cancel(requests.Instances(number), "Interrupted."))
            raise
        view = watching.wait_for_job(connection, number)
    is_delivered = fetch.after_wait(connection, view)
    if view.state is not State.FINISHED and view.cause not in _OWN_ENDINGS:
        output.note(f"hpcnode: {waiting.verdict(view)}")
        return (ending.exit_code if ending else 0) or 1
    if ending and ending.message:
        output.note(f"hpcnode: {ending.message}")
    code = (view.exit_code or 0) if not ending or ending.message else ending.exit_code
    return code or int(not is_delivered)


def _attach(
    connection: Connection, job: int, pty: bool, as_world: bool, on_resumed: Callable[[], None]
) -> steps.StepExit | None:
    """None if the job ended before its command could start."""
    view, has_started = connection.call(requests.WaitJob(job, 1.0, True), patience=FOR_EVER)
    if not has_started:
        output.note(f"hpcnode: Job {job} is waiting. {view.message}")
    spec = StepSpec(terminal=steps.terminal_size() if pty else None)
    tried, ending, give_up_at = None, None, FOR_EVER
    # A command that cannot start on one node may be tried on another.
    while ending is None or ending.message:
        try:
            attempt = steps.find_attempt(connection, job)
        except Refused:
            break
        if attempt != tried:
            placed = [(attempt.nodes[0][0], spec)]
            with raw_terminal(pty and os.isatty(0)):
                (ending,) = steps.run_steps(
                    connection,
                    attempt,
                    placed,
                    stdin=0,
                    forward=_PASSED_ON,
                    as_world=as_world,
                    on_resumed=on_resumed,
                )
            tried, give_up_at = attempt, time.monotonic() + _SECONDS_TO_END
        elif ending and time.monotonic() > give_up_at:
            connection.call(requests.Cancel(requests.Instances(job), ending.message))
            break
        else:
            connection.call(requests.WaitJob(job, 0.05), patience=FOR_EVER)
    return ending


@contextmanager
def raw_terminal(is_wanted: bool) -> Iterator[None]:
    """Keys, Ctrl-C among them, go to the far terminal as they are typed."""
    if not is_wanted:
        yield
        return
    before = termios.tcgetattr(0)
    ending = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        tty.setraw(0, termios.TCSANOW)
        yield
    finally:
        signal.signal(signal.SIGTERM, ending)
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)


def run(args: Args) -> int:
    if not args.command and args["script"] is None:
        raise BadInput("`hpcnode run` needs a COMMAND.", "For a shell, use `hpcnode shell`.")
    is_at_terminal = os.isatty(0) and os.isatty(1)
    with Connection(args.scheduler) as connection:
        pty = is_at_terminal if args["pty"] is None else args["pty"]
        return run_attached(connection, submit.job_from(args), pty=pty)


def shell(args: Args) -> int:
    args.values.setdefault("name", "shell")
    # The node gives SHELL the account's own value if the submitter has none.
    args.command = ['exec "${SHELL:-/bin/sh}"']
    with Connection(args.scheduler) as connection:
        return run_attached(connection, submit.job_from(args), pty=os.isatty(0))


COMMANDS = [
    Command(
        "run",
        "Run a command on the cluster, attached to this terminal.",
        run,
        operands="[COMMAND...]",
        options=[
            Option(
                "pty",
                "Give the command a terminal.",
                opposite="no-pty",
                default="if input and output are terminals",
            ),
            *_TERMS,
        ],
        details="""It waits for its allocation, connects the command's input and output, passes on
        Ctrl-C and the window's size, and exits with the command's exit code. The job is cancelled
        if this program goes away. The output is not kept.""",
        json=False,
        example="hpcnode run --shared --cores 4 make -j4\nsort data | hpcnode run ./filter",
    ),
    Command(
        "shell",
        "Open a shell on a node.",
        shell,
        options=[option for option in _TERMS if option.name not in ("script", "app", "style")],
        details="Leaving the shell ends the job.",
        json=False,
        example="hpcnode shell --shared --cores 2 --gpus 1 --runtime 1h",
    ),
]
