"""`hpcnode run` and `hpcnode shell`: a command attached to this terminal, in a new job or not."""

import os
import signal
import termios
import time
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option, word
from hpcnode.cli.inside import entering
from hpcnode.cli.jobs import fetch, submit, waiting
from hpcnode.client import submission, watching
from hpcnode.client.connection import FOR_EVER, Connection
from hpcnode.client.inside import steps
from hpcnode.model.errors import BadInput, HpcnodeError, Refused
from hpcnode.model.specs import USES_TUNNELS, JobSpec, TaskSpec
from hpcnode.model.states import Cause, State
from hpcnode.protocol import requests
from hpcnode.protocol.steps import ATTACHED, StepSpec

# One attempt, here, for as long as somebody is attached.
_UNFIT = (
    *("sweep", "each-line", "max-parallel", "depend", "retries", "rerunnable", "checkpointable"),
    *("grid", "each-row", "depend-each", "after-each"),
    *("task-kind", "run-until-canceled", "immediate", "site", "preemptible"),
)
TERMS = [option for option in (*submit.JOB_TERMS, *submit.TASK_TERMS) if option.name not in _UNFIT]
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)
_SECONDS_TO_END = 15.0  # for an attempt that can no longer be reached
_OWN_ENDINGS = (Cause.SUCCESS, Cause.EXIT_CODE, Cause.SIGNAL)


class Attachment(NamedTuple):
    """How this program is joined to a job's command."""

    spec: StepSpec
    stdin: int | None = 0
    as_world: bool = False
    display: steps.StepDisplay | None = None
    on_submitted: Callable[[int], None] | None = None
    tunnels_for: str = ""  # what needs a node that has them


def terminal_spec(pty: bool) -> StepSpec:
    return StepSpec(terminal=steps.terminal_size() if pty else None)


def run_attached(connection: Connection, job: JobSpec, attachment: Attachment) -> int:
    """Submit a job of one task, attach to its command, and return that command's exit code."""
    (task,) = job.tasks
    extended = {**(task.extended or {}), ATTACHED: "true"}
    if attachment.tunnels_for:
        extended[USES_TUNNELS] = attachment.tunnels_for
    task = replace(task, rerunnable=False, extended=extended)
    accepted = submission.create_job(connection, replace(job, tasks=[task], site="local"))
    output.warn(accepted.warnings)
    number = accepted.job.id
    connection.on_outage = output.note
    with ExitStack() as stack:

        def hold() -> None:
            with suppress(HpcnodeError):
                stack.enter_context(closing(steps.tether(connection, number)))

        hold()
        if attachment.on_submitted:
            attachment.on_submitted(number)
        try:
            ending = _attach(connection, number, attachment, hold)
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
    connection: Connection, job: int, attachment: Attachment, on_resumed: Callable[[], None]
) -> steps.StepExit | None:
    """None if the job ended before its command could start."""
    view, has_started = connection.call(requests.WaitJob(job, 1.0, True), patience=FOR_EVER)
    if not has_started:
        output.note(f"hpcnode: Job {job} is waiting. {view.message}")
    spec, pty = attachment.spec, bool(attachment.spec.terminal)
    tried, ending, give_up_at = None, None, FOR_EVER
    # A command that cannot start on one node may be tried on another.
    while ending is None or ending.message:
        try:
            attempt = steps.find_attempt(connection, job)
        except Refused:
            break
        if attempt != tried:
            size = steps.terminal_size() if pty else None
            placed = [(attempt.nodes[0][0], replace(spec, terminal=size))]
            with raw_terminal(pty and os.isatty(0)):
                (ending,) = steps.run_steps(
                    connection,
                    attempt,
                    placed,
                    stdin=attachment.stdin,
                    forward=_PASSED_ON,
                    as_world=attachment.as_world,
                    display=attachment.display,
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


def _open_display(connection: Connection) -> steps.StepDisplay:
    from hpcnode.client.inside.x11 import LocalDisplay

    return LocalDisplay(connection, lambda problem: output.note(f"hpcnode: {problem}"))


def _run_in_job(connection: Connection, args: Args, attachment: Attachment) -> int:
    for option in TERMS:
        if option.name in args.values and option.name not in ("env", "workdir"):
            raise BadInput(
                f"--{option.name} cannot go with --job.", "The command has what that job has."
            )
    terms, command = args.terms(TaskSpec), submit.command_from(args.command)
    env = {"TERM": os.environ["TERM"]} if attachment.spec.terminal and "TERM" in os.environ else {}
    spec = replace(
        attachment.spec,
        argv=["/bin/sh", "-c", command] if isinstance(command, str) else command,
        env=env | terms.get("env", {}),
        cwd=terms.get("workdir", ""),
        anywhere="workdir" not in terms,
        owner_only=True,
    )
    connection.on_outage = output.note
    attempt, node = entering.find_place(connection, args["job"], args["node"])
    with raw_terminal(bool(spec.terminal) and os.isatty(0)):
        (ending,) = steps.run_steps(
            connection,
            attempt,
            [(node, spec)],
            stdin=0,
            forward=(*_PASSED_ON, signal.SIGTERM, signal.SIGHUP),
            display=attachment.display,
        )
    if ending.message:
        output.note(f"hpcnode: {ending.message}")
    return ending.exit_code


def _start(args: Args, name: str, pty: bool) -> int:
    if args["node"] is not None and args["job"] is None:
        raise BadInput("--node needs --job.", "For a new job, use --asked-nodes.")
    with Connection(args.scheduler) as connection:
        attachment = Attachment(terminal_spec(pty))
        if args["x11"]:
            attachment = attachment._replace(display=_open_display(connection), tunnels_for="--x11")
        if args["app"]:  # It has its window, and no input.
            attachment = attachment._replace(spec=StepSpec(), stdin=None)
        if args["job"] is not None:
            return _run_in_job(connection, args, attachment)
        if name:
            args.values.setdefault("name", name)
        return run_attached(connection, submit.job_from(args), attachment)


def run(args: Args) -> int:
    if not args.command and args["script"] is None and args["app"] is None:
        raise BadInput("`hpcnode run` needs a COMMAND.", "For a shell, use `hpcnode shell`.")
    if args["app"] and args["pty"]:
        raise BadInput("An application takes no terminal.", "Leave --pty out.")
    is_at_terminal = os.isatty(0) and os.isatty(1)
    return _start(args, "", is_at_terminal if args["pty"] is None else args["pty"])


def shell(args: Args) -> int:
    # The node gives SHELL the account's own value if the submitter has none.
    args.command = ['exec "${SHELL:-/bin/sh}"']
    return _start(args, "shell", os.isatty(0))


_WAYS_IN = [
    Option("job", "Go into this running job, or JOB.TASK.INDEX, and make none.", word("JOB")),
    Option("node", "With --job: which of the task's nodes.", word("NAME"), default="its first"),
    Option("x11", "Show its windows on your display."),
]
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
            *_WAYS_IN,
            *TERMS,
        ],
        details="""It waits for its allocation, connects the command's input and output, passes on
        Ctrl-C and the window's size, and exits with the command's exit code. The job is cancelled
        if this program goes away. The output is not kept. With --job it runs beside that job's
        task, on the same cores, memory and GPUs, and ends with it.""",
        json=False,
        example="hpcnode run --shared --cores 4 make -j4\nsort data | hpcnode run ./filter",
    ),
    Command(
        "shell",
        "Open a shell on a node.",
        shell,
        options=[*_WAYS_IN, *(one for one in TERMS if one.name not in ("script", "app", "style"))],
        details="Leaving the shell ends the job, unless that was named with --job.",
        json=False,
        example="hpcnode shell --shared --cores 2 --gpus 1 --runtime 1h",
    ),
]
