"""Making jobs: `job submit`, `new`, `add` and `check`. A submission must start fast."""

import os
import re
import sys
from typing import Any

from msgspec.structs import replace

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FILE, Args, Command, Option, term_options
from hpcnode.client import submission
from hpcnode.client.connection import Connection
from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.overriding import SIZES, SWEEP_TERMS, override
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import given_terms, terms_of, write_terms
from hpcnode.model.text import plural, quoted
from hpcnode.protocol.requests import Accepted

_SCRIPT_START_BYTES = 16384

JOB_TERMS = term_options(JobSpec, "Job terms")
TASK_TERMS = [
    *term_options(TaskSpec, "Task terms"),
    Option(
        "each-line", "Run once for each line, which {item} stands for.", FILE, group="Task terms"
    ),
    Option(
        "each-row",
        "Run once for each row of a CSV or TSV file; {COLUMN} stands for its value.",
        FILE,
        group="Task terms",
    ),
    Option(
        "script",
        "Send this script and run it; the command's words are its arguments.",
        FILE,
        group="Task terms",
    ),
]
_JOB_FILE = Option("file", "Read the job from TOML or XML. Options override it.", FILE, short="f")


def command_from(words: list[str], *, are_arguments: bool = False) -> str | list[str] | None:
    """One word with shell syntax is for a shell. Anything else is passed byte for byte."""
    if not words:
        return None
    is_for_shell = len(words) == 1 and not are_arguments and re.search(r"[^\w@+:,./-]", words[0])
    command: str | list[str] = kinds.COMMAND.read(words[0] if is_for_shell else words)
    return command


def task_terms_from(args: Args) -> dict[str, Any]:
    """The task terms of a command line that has `TASK_TERMS`, with its command."""
    terms = args.terms(TaskSpec)
    if args["each-line"] is not None:
        from hpcnode.formats.files import read_lines

        terms["items"] = read_lines(args["each-line"])
    if args["script"] is not None:
        from hpcnode.formats.files import read_text

        script = read_text(args["script"], most=limits.SCRIPT_BYTES, what="script")
        terms["script"] = kinds.TEXT.read(script)
    if args.command:
        are_arguments = "script" in terms or bool(args["app"])
        terms["command"] = command_from(args.command, are_arguments=are_arguments)
        if not are_arguments:
            _warn_of_directives(args.command)
    if args["each-row"] is not None:
        from hpcnode.formats.table import with_table

        terms["rows"] = with_table(TaskSpec(**terms), args["each-row"]).rows
    return terms


def _warn_of_directives(words: list[str]) -> None:
    """`job submit ./run.sh` and `job submit bash run.sh` send only the script's name."""
    path = words[1] if words[1:] and words[0].endswith("sh") and "." not in words[0] else words[0]
    try:
        if not os.path.isfile(path):
            return
        with open(path, "rb") as file:
            start = file.read(_SCRIPT_START_BYTES)
    except OSError:
        return  # The node may be able to run what we cannot read.
    if b"\0" not in start:
        from hpcnode.model.checks.slips import ignored_directives

        output.warn(ignored_directives(start.decode(errors="replace"), quoted(path)))


def job_from(args: Args) -> JobSpec:
    """The job that a command line with `JOB_TERMS` and `TASK_TERMS` asks for."""
    job_terms, task_terms = args.terms(JobSpec), task_terms_from(args)
    has_own_task = "command" in task_terms or "script" in task_terms
    if args["file"] is not None:
        job = override(_read_file(args["file"]), job_terms)
        if has_own_task:
            return replace(job, tasks=[*job.tasks, TaskSpec(**task_terms)])
        return replace(job, tasks=[override(task, task_terms) for task in job.tasks])
    if not has_own_task and "app" not in job_terms:
        if job_terms.get("run_until_canceled") and not task_terms:
            return JobSpec(**job_terms)
        raise _nothing_to_run(args)
    if not task_terms.keys() & {*SWEEP_TERMS, *SIZES}:
        task_terms |= {size: job_terms[size] for size in SIZES if size in job_terms}
    return JobSpec(**job_terms, tasks=[TaskSpec(**task_terms)])


def _nothing_to_run(args: Args) -> BadInput:
    return BadInput(
        f"`hpcnode {args.declared.name}` needs a COMMAND, --script or --file.",
        f"For example: {args.declared.example.splitlines()[0]}",
    )


def _read_file(path: str) -> JobSpec:
    from hpcnode.formats.jobfile import read_job_file

    spec, warnings = read_job_file(path)
    output.warn(warnings)
    return spec


def announce(args: Args, accepted: Accepted, sentence: str, name: str) -> None:
    """A sentence for a person. In a pipe only the id, for `id=$(hpcnode job new)`."""
    output.warn(accepted.warnings)
    if args.json:
        output.print_json(accepted.job)
    else:
        output.say(sentence if output.is_terminal() else name)


def _connect(args: Args) -> Connection:
    def show_progress(what: str, done: int, total: int) -> None:
        from hpcnode.cli.jobs import fetch

        fetch.show_progress(what, done, total)

    connection = Connection(args.scheduler)
    connection.on_outage = output.note
    if output.is_terminal(sys.stderr):
        connection.on_transfer = show_progress
    return connection


def _brings_files(job: JobSpec) -> bool:
    return bool(job.app) or any(
        task.stage_out or (task.stage_in and (task.stdout or task.stderr)) for task in job.tasks
    )


def submit(args: Args) -> int:
    with _connect(args) as connection:
        if args["id"] is None:
            spec = job_from(args)
            accepted = submission.create_job(connection, spec)
        elif args["file"] is not None or task_terms_from(args):
            raise BadInput(
                "--id takes job terms only.", f"Add tasks with `hpcnode job add {args['id']}`."
            )
        else:
            changes = args.terms(JobSpec)
            spec = JobSpec(**changes)
            accepted = submission.submit_job(connection, args["id"], spec if changes else None)
        job = accepted.job
        if not args["wait"]:
            if args.command[-1:] == ["--wait"] and output.is_terminal():
                output.warn(["The last --wait went to the program. Ours goes before the command."])
            announce(args, accepted, f"Submitted job {job.id}.", str(job.id))
            if _brings_files(spec):
                output.note(f"Its files will wait on the head for `hpcnode job fetch {job.id}`.")
            return 0
        from hpcnode.cli.jobs.waiting import wait_and_print

        output.warn(accepted.warnings)
        return wait_and_print(connection, job, as_json=args.json)


def new(args: Args) -> None:
    spec = JobSpec() if args["file"] is None else _read_file(args["file"])
    with _connect(args) as connection:
        spec = override(spec, args.terms(JobSpec))
        accepted = submission.create_job(connection, spec, submit=False)
    job = accepted.job.id
    sentence = (
        f"Made job {job}. Next: `hpcnode job add {job} COMMAND`, then `job submit --id {job}`."
    )
    announce(args, accepted, sentence, str(job))


def add(args: Args) -> None:
    from hpcnode.cli.jobs.targets import job_id

    job, terms = job_id(args.operands[0]), task_terms_from(args)
    if args["file"] is None:
        if not terms.keys() & {"command", "script"}:
            raise _nothing_to_run(args)
        tasks = [TaskSpec(**terms)]
    elif terms.keys() & {"command", "script"}:
        raise BadInput("--file and a command are both given.", "Add them one after the other.")
    else:
        spec = _read_file(args["file"])
        tasks = [override(task, terms) for task in spec.tasks]
        if unused := given_terms(spec):
            output.warn([f"Only the file's tasks are added, not its {', '.join(unused)}."])
    with _connect(args) as connection:
        accepted = submission.add_tasks(connection, job, tasks)
    names = " ".join(f"{job}.{task}" for task in accepted.task_ids)
    if args.json:
        output.warn(accepted.warnings)
        output.print_json(output.with_keys(accepted.job, task_ids=accepted.task_ids))
    else:
        what = f"task {names}" if len(tasks) == 1 else plural(len(tasks), "task")
        announce(args, accepted, f"Added {what}.", names)


def check(args: Args) -> None:
    from hpcnode.formats.jobfile import read_job_file
    from hpcnode.model.checks.slips import warnings_for
    from hpcnode.model.states import Priority

    spec, warnings = read_job_file(args.operands[0])
    warnings += dict.fromkeys(warning for task in spec.tasks for warning in warnings_for(task))
    output.warn(warnings)
    counts = [len(task.instances or "1") for task in spec.tasks]
    if not args.json:
        sweeps = f", {plural(sum(counts), 'instance')}" if sum(counts) > len(counts) else ""
        output.say(f"{args.operands[0]} is a valid job: {plural(len(counts), 'task')}{sweeps}.")
        return
    tasks = [
        {"name": "", "command": None, **write_terms(task), "instances": count}
        for task, count in zip(spec.tasks, counts, strict=True)
    ]
    output.print_json(
        {
            "name": spec.name or "",
            "priority": spec.priority or Priority.NORMAL,
            "runtime_seconds": spec.runtime or None,
            "tasks": tasks,
            "warnings": warnings,
        }
    )


def _options_of_add() -> list[Option]:
    """With no job terms beside them, a task's terms need no `task-` in front."""
    terms = terms_of(TaskSpec)
    options = []
    for option in TASK_TERMS:
        if option.term and option.name.startswith("task-"):
            term = terms[option.term[1]]
            short = term.option.removeprefix("task-"), term.opposite.removeprefix("task-")
            (plain,) = term_options(
                TaskSpec, option.group, only=[term.name], renamed={term.name: short}
            )
            options += [plain, option.hidden()]
        else:
            options.append(option)
    return options


COMMANDS = [
    Command(
        "job submit",
        "Queue a command, a job file, or a job made with `job new`.",
        submit,
        operands="[COMMAND...]",
        options=[
            Option("wait", "Wait for the job, print its output, and fail if it does.", short="w"),
            _JOB_FILE,
            Option("id", "Queue this job, made with `job new`.", kinds.count(1, 2**62)),
            *JOB_TERMS,
            *TASK_TERMS,
        ],
        details="""Options end where the command begins. Several words are a program and its
        arguments; one word with shell syntax goes to /bin/sh. --cores, --nodes and --sockets
        size the job and its one task, or with a sweep the job only.""",
        example="hpcnode job submit --wait hostname\n"
        "hpcnode job submit --shared --cores 4 --runtime 2h ./solve input.dat\n"
        "hpcnode job submit --sweep 1-100 --stdout 'out.{index}' ./trial --seed '{index}'\n"
        "hpcnode job submit --each-line files.txt gzip '{item}'\n"
        "hpcnode job submit --grid lr=0.1,0.01 --grid seed=1-3 ./train '{lr}' '{seed}'\n"
        "hpcnode job submit --each-row samples.csv ./align '{sample}' '{reads}'\n"
        "hpcnode job submit --file align.toml",
    ),
    Command(
        "job new",
        "Make a job to add tasks to, without queueing it.",
        new,
        options=[_JOB_FILE, *JOB_TERMS],
        example="hpcnode job new --name align --shared",
    ),
    Command(
        "job add",
        "Add a task to a job, even a running one.",
        add,
        operands="JOB [COMMAND...]",
        options=[
            Option("file", "Add the tasks of this job file.", FILE, short="f"),
            *_options_of_add(),
        ],
        details="""Here --name, --cores, --nodes, --runtime and --exclusive mean the task's, as
        --task-name and the other spellings with `task-` do.""",
        example="hpcnode job add 7 --name merge --depend map 'cat out.* > all'",
    ),
    Command(
        "job check",
        "Read and validate a job file. This needs no head.",
        check,
        operands="FILE",
        scheduler=False,
        example="hpcnode job check align.toml",
    ),
]
