"""The verbs of `job` that wait for a job, read from it or change it."""

import sys
import time
from collections.abc import Iterable
from fnmatch import fnmatchcase

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option, term_options
from hpcnode.cli.jobs import commands, fetch, targets, waiting
from hpcnode.client import submission, watching
from hpcnode.client.cluster import InternalCluster
from hpcnode.client.connection import FOR_EVER
from hpcnode.client.jobs import ATTEMPT, STATES, STREAM
from hpcnode.client.tail import last_lines
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import JobSpec
from hpcnode.model.states import State
from hpcnode.model.terms import find_term, write_terms
from hpcnode.model.text import quoted
from hpcnode.model.views import JobView, Output
from hpcnode.protocol import requests
from hpcnode.protocol.requests import Instances

_MAX_PARALLEL = ("max_parallel", "max-parallel")
_MESSAGE = Option("message", "A reason, kept in the record.", kinds.REMARK)
CANCEL_OPTIONS = [
    _MESSAGE,
    Option("force", "Kill at once, with no grace period and no node release task."),
    Option("graceful", "Start nothing more, and let running tasks end by themselves."),
]
REQUEUE_OPTIONS = [Option("failed", "Only what Failed.")]


def _jobs(args: Args) -> list[Instances]:
    return [Instances(targets.job_id(word)) for word in args.operands]


def cancel_jobs(args: Args) -> int:
    is_chosen = any(args[name] is not None for name in ("mine", "owner", "name", "state"))
    if is_chosen == bool(args.operands):
        raise BadInput(
            "Name either jobs, or choose them with --mine, --owner, --name or --state.",
            f"For example: {args.declared.example.splitlines()[0]}",
        )
    if not is_chosen:
        return cancel(args, _jobs(args))
    chosen = _choose_unended(args)
    if not chosen:
        output.note("No job that has not ended matches.")
    return cancel(args, chosen, as_array=True)


def _choose_unended(args: Args) -> list[Instances]:
    """The caller's own, unless `--owner` is given. Those that wait come first, so none starts."""
    if args["mine"] is False or (args["mine"] and args["owner"] is not None):
        raise BadInput("--mine contradicts the rest.", "Give either --mine or --owner NAME.")
    if "" in (args["owner"], args["name"]):
        raise BadInput("--owner or --name is empty.", "Give it a value.")
    states = args["state"] or [state for state in State if not state.has_ended]
    for state in states:
        if state.has_ended:
            raise BadInput(f"A {state} job has already ended.", "Choose Queued or Running.")
    with args.connect() as cluster:
        me = cluster.view()
        owner = args["owner"] or me.user
        if owner != me.user and not (me.is_admin or me.is_operator):
            raise Refused(f"Only operators may cancel the jobs of {quoted(owner)}.", "Use --mine.")
        jobs = cluster.jobs(owner=owner, states=states, limit=None)
    pattern = args["name"] or "*"
    jobs = [job for job in jobs if job.name == pattern or fnmatchcase(job.name, pattern)]
    # The newest first, since a job ends by itself when one that it waits for is cancelled.
    jobs.sort(key=lambda job: (job.state is State.RUNNING, -job.id))
    return [Instances(job.id) for job in jobs]


def cancel(args: Args, named: list[Instances], *, as_array: bool = False) -> int:
    if args["force"] and args["graceful"]:
        raise BadInput("--force and --graceful contradict each other.", "Keep one of them.")

    def act(cluster: InternalCluster, target: Instances) -> JobView:
        return targets.work_at(cluster, target).cancel(
            args["message"] or "", force=bool(args["force"]), graceful=bool(args["graceful"])
        )

    return targets.act_on_each(args, named, act, "Cancelled", as_array=as_array)


def requeue(args: Args, named: list[Instances]) -> int:
    def act(cluster: InternalCluster, target: Instances) -> JobView:
        accepted = submission.requeue(cluster.connection, target, failed_only=bool(args["failed"]))
        output.warn(accepted.warnings)
        return accepted.job

    return targets.act_on_each(args, named, act, "Requeued")


def finish(args: Args) -> int:
    def act(cluster: InternalCluster, target: Instances) -> JobView:
        return cluster.job(target.job).finish(args["message"] or "")

    return targets.act_on_each(args, _jobs(args), act, "Finished")


def delete(args: Args) -> int:
    if bool(args["mine"]) == bool(args.operands):
        raise BadInput("Name either jobs or --mine.", f"For example: {args.declared.example}")
    jobs = _jobs(args)
    if args["mine"]:
        with args.connect() as cluster:
            ended = [state for state in State if state.has_ended]
            own = cluster.jobs(owner=cluster.view().user, states=ended, limit=None)
        jobs = [Instances(job.id) for job in own]

    def act(cluster: InternalCluster, target: Instances) -> JobView:
        return cluster.job(target.job).delete(record=bool(args["record"]))

    done = "Deleted" if args["record"] else "Deleted the output and files of"
    return targets.act_on_each(args, jobs, act, done, as_array=bool(args["mine"]))


def modify(args: Args) -> int:
    terms = args.terms(JobSpec)
    most, keys = args["max-parallel"], args["clear"] or []
    clear = [find_term(JobSpec, key).name for key in keys if key not in _MAX_PARALLEL]
    if len(clear) < len(keys):
        if most:
            raise BadInput("max_parallel is both set and cleared.", "Keep one of the two.")
        most = 0
    if not terms and not clear and most is None:
        raise BadInput("No change is given.", f"For example: {args.declared.example}")
    for name in terms.keys() & clear:
        raise BadInput(f"{name} is both set and cleared.", "Keep one of the two.")

    def act(cluster: InternalCluster, target: Instances) -> JobView:
        request = requests.ModifyJob(target.job, JobSpec(**terms), clear, max_parallel=most)
        accepted = cluster.connection.call(request)
        output.warn(accepted.warnings)
        return accepted.job

    return targets.act_on_each(args, _jobs(args), act, "Changed")


def signal(args: Args) -> int:
    name = kinds.SIGNAL.read(args.operands[1])

    def act(cluster: InternalCluster, target: Instances) -> JobView:
        cluster.connection.call(requests.SendSignal(target, name, args["to"] or "all"))
        return cluster.job(target.job).view()

    return targets.act_on_each(args, [targets.instances(args.operands[0])], act, f"Sent {name} to")


def wait(args: Args) -> int:
    jobs, began = _jobs(args), time.monotonic()
    views: list[JobView] = []
    is_delivered = True
    with args.connect() as cluster:
        for target in jobs:
            _remark_if_not_submitted(cluster, target.job, args["timeout"])
            timeout = args["timeout"]
            if timeout and views:
                timeout = max(0.0, began + timeout - time.monotonic())
            views.append(waiting.wait_with_progress(cluster.connection, target.job, timeout))
            is_delivered &= fetch.after_wait(cluster.connection, views[-1])
            if not args.json:
                output.say(waiting.verdict(views[-1]))
                if views[-1].output_note:
                    output.note(views[-1].output_note)
    if args.json:
        output.print_json(views if len(views) > 1 else views[0])
    return int(any(view.state is not State.FINISHED for view in views) or not is_delivered)


def _remark_if_not_submitted(cluster: InternalCluster, job: int, timeout: float | None) -> None:
    patience = FOR_EVER if timeout is None else timeout
    view = cluster.connection.call(requests.ViewJob(job), patience=patience)
    if view.state is State.NOT_SUBMITTED:
        output.note(f"Job {job} will not start before `hpcnode job submit --id {job}`.")


def print_output(args: Args) -> None:
    if args.json and args["label"]:
        raise BadInput("--json already names each piece's task and index.", "Leave out --label.")
    if args["tail"] and args["follow"]:
        raise BadInput("--follow prints from the start, so it takes no --tail.", "Keep one.")
    target = targets.instances(args.operands[0])
    numbers = target.job, target.task, targets.one_index(target)
    with args.connect() as cluster:
        attempt = args["attempt"]
        has_files = commands.tell_of_files(cluster.connection, target, args["stream"])
        if args["follow"] and attempt:
            pieces = watching.follow_attempt(cluster.connection, *numbers, attempt)
        elif args["follow"]:
            pieces = watching.follow_output(cluster.connection, *numbers)
        else:
            pieces = watching.read_output(cluster.connection, *numbers, attempt=attempt)
        if args["tail"]:
            pieces = last_lines(pieces, args["tail"])
        if args.json:
            output.print_json_array(_as_json(pieces, args["stream"]))
            return
        written = waiting.write_output(pieces, only=args["stream"], label=bool(args["label"]))
        if not written and (note := cluster.job(target.job).view().output_note):
            output.note(note)
        elif not written and not has_files and output.is_terminal():
            output.note("No output.")


def _as_json(pieces: Iterable[Output], only: str | None) -> Iterable[object]:
    for piece in pieces:
        if only in (None, piece.stream):
            yield output.with_keys(piece, text=piece.data.decode(errors="replace"))


def export(args: Args) -> None:
    job = targets.job_id(args.operands[0])
    if args.json and args["format"]:
        raise BadInput("--json and --format contradict each other.", "Keep one of them.")
    with args.connect() as cluster:
        if args.json:
            spec = cluster.connection.call(requests.ExportJob(job))
            output.print_json({**write_terms(spec), "task": [write_terms(t) for t in spec.tasks]})
        else:
            sys.stdout.buffer.write(cluster.job(job).export(args["format"] or "toml").encode())


COMMANDS = [
    Command(
        "job wait",
        "Wait until jobs end. The exit status is 0 only if all of them Finished.",
        wait,
        operands="JOB...",
        options=[Option("timeout", "Give up after this long; the jobs go on.", kinds.DURATION)],
        example="hpcnode job wait 7",
    ),
    Command(
        "job output",
        "Print the kept output, and name the files that have the rest.",
        print_output,
        operands="JOB[.TASK[.INDEX]]",
        options=[
            Option("follow", "Go on printing until it ends.", short="f"),
            Option("stream", "Print only this stream, on standard output.", STREAM),
            Option("attempt", "Print this attempt of each task, and not the last.", ATTEMPT),
            Option("tail", "Only the last N lines of each task's streams.", kinds.count(1)),
            Option("label", "Start each line with its task and index."),
        ],
        example="hpcnode job output 7 --follow\nhpcnode job output 7.1.20 --stream stderr",
    ),
    Command(
        "job cancel",
        "End jobs. One that has already ended does not stop the rest.",
        cancel_jobs,
        operands="[JOB...]",
        options=[
            *CANCEL_OPTIONS,
            Option("mine", "All your jobs that have not ended."),
            Option("owner", "All of this user's, in place of yours.", kinds.NAME),
            Option("name", "Only those whose name matches; * and ? are wildcards.", kinds.NAME),
            Option("state", "Only those in these states.", STATES, never_empty=True),
        ],
        example="hpcnode job cancel 7 8\nhpcnode job cancel --name 'scan-*' --state Queued",
    ),
    Command(
        "job delete",
        "Delete the kept output and staged files of ended jobs, fetched or not.",
        delete,
        operands="[JOB...]",
        options=[
            Option("mine", "All your ended jobs."),
            Option("record", "Forget the jobs as well. Their usage is kept."),
        ],
        example="hpcnode job delete 7 8",
    ),
    Command(
        "job finish",
        "End jobs as Finished, stopping what still runs.",
        finish,
        operands="JOB...",
        options=[_MESSAGE],
        example="hpcnode job finish 7",
    ),
    Command(
        "job requeue",
        "Queue jobs again. What Finished stays done.",
        lambda args: requeue(args, _jobs(args)),
        operands="JOB...",
        options=REQUEUE_OPTIONS,
        example="hpcnode job requeue 7",
    ),
    Command(
        "job modify",
        "Change the terms of jobs.",
        modify,
        operands="JOB...",
        options=[
            Option("clear", "Leave these terms out from now on.", kinds.NAMES),
            Option(
                "max-parallel",
                "Run at most this many instances of each sweep at once.",
                kinds.count(1),
            ),
            *term_options(JobSpec, "Job terms", without=["secret"]),
        ],
        example="hpcnode job modify 7 --priority BelowNormal --runtime 4h",
    ),
    Command(
        "job signal",
        "Send a signal to running tasks.",
        signal,
        operands="JOB[.TASK[.INDICES]] SIGNAL",
        options=[
            Option(
                "to",
                "Every process, the first one, or the task's steps.",
                kinds.choice(("all", "main", "steps")),
                default="all",
            )
        ],
        example="hpcnode job signal 7 USR1",
    ),
    Command(
        "job export",
        "Print a job as a job file.",
        export,
        operands="JOB",
        options=[
            Option("format", "The file's format.", kinds.choice(("toml", "xml")), default="toml")
        ],
        example="hpcnode job export 7 > align.toml",
    ),
]
