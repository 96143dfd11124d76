"""`job new`, `add`, `submit`, `clone` and `modify`: the verbs that take terms."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hpcnode.cli.compat.ccs import ids, options
from hpcnode.cli.compat.ccs.line import CREDENTIALS, FILE, WORD, CcsLine, Verb, speaks_2003
from hpcnode.cli.compat.ccs.options import (
    JOB_OPTIONS,
    NEVER_HONOURED,
    ONLY_FOR_TASKS,
    SIZES,
    TASK_OPTIONS,
)
from hpcnode.cli.compat.ccs.shell_line import join_for_shell
from hpcnode.cli.framework import catalog, output
from hpcnode.cli.framework.command import Args, Command
from hpcnode.cli.framework.parsing import parse
from hpcnode.cli.jobs import submit as native
from hpcnode.client import submission
from hpcnode.client.connection import Connection
from hpcnode.formats.ccs_values import keep_to_one_node
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.specs import ORDERING_TERMS, JobSpec, TaskSpec
from hpcnode.model.terms import find_term, given_terms, terms_of
from hpcnode.protocol import requests
from hpcnode.protocol.requests import Accepted

Terms = dict[str, Any]


def _native_args(line: CcsLine, *operands: str) -> Args:
    command = catalog.find(*line.verb.name.split())
    assert isinstance(command, Command)
    return parse(command, [*line.native, "--", *operands, *line.command])


def _put(args: Args, holder: type[Struct], terms: Terms) -> None:
    """Give terms to the native command, as if they had been spelt its way."""
    by_term = {option.term: option.name for option in args.declared.options}
    for name, value in terms.items():
        if (earlier := args.terms(holder).get(name)) is not None:
            if not terms_of(holder)[name].kind.repeats:
                raise BadInput(f"{name} is given in both spellings.", "Keep one of them.")
            value = earlier | value if isinstance(value, dict) else earlier + value
        args.values[by_term[holder, name]] = value


def _put_job_terms(line: CcsLine, args: Args) -> None:
    terms = options.job_terms(line)
    for name in terms.keys() & {"job_env", "extended"}:
        terms[name] = options.with_table_changes(None, terms[name])
    _put(args, JobSpec, terms)
    if line["jobfile"]:
        args.values["file"] = line["jobfile"]


def _with_ccs_meaning(line: CcsLine, task: TaskSpec) -> TaskSpec:
    """The task made from this line's command, or changed by its /parametric."""
    if task.script is not None or task.style is not None:
        return task
    if line.shim and line.command:
        return replace(task, command=kinds.COMMAND.read(join_for_shell(line.command)), style="ccs")
    return replace(task, style="ccs") if line["parametric"] else task


def _size_changes(line: CcsLine, job: JobSpec, given: Terms) -> Terms:
    """A CCS size is in one unit, which takes the place of any other."""
    sizes = {name: getattr(job, name) for name in SIZES}
    if any(line[option] for option in options.SIZE_OPTIONS):
        sizes = {name: given.get(name) for name in SIZES}
    if line["singlenode"]:
        kept = {name: size for name, size in sizes.items() if size}
        keep_to_one_node(kept)
        sizes |= kept
    elif line["singlenode"] is False and sizes["cores"] and str(sizes["nodes"]) == "1":
        sizes["nodes"] = None
    return {name: size for name, size in sizes.items() if size != getattr(job, name)}


def _finish_job(line: CcsLine, args: Args, job: JobSpec, connection: Connection) -> JobSpec:
    job = replace(job, **_size_changes(line, job, args.terms(JobSpec)))
    if line.shim and job.defaults is None:
        job = replace(job, defaults="ccs2003")
    return _with_known_names(job, connection)


def _with_known_names(job: JobSpec, connection: Connection) -> JobSpec:
    lists = {name: getattr(job, name) for name in ("asked_nodes", "excluded_nodes", "node_groups")}
    if not any(lists.values()) and not any(task.required_nodes for task in job.tasks):
        return job
    nodes = connection.call(requests.ListNodes())
    names, groups = [node.name for node in nodes], [g for node in nodes for g in node.groups]
    changes = {
        term: ids.as_known(given, groups if term == "node_groups" else names)
        for term, given in lists.items()
        if given
    }
    tasks = [
        replace(task, required_nodes=ids.as_known(task.required_nodes, names))
        if task.required_nodes
        else task
        for task in job.tasks
    ]
    return replace(job, tasks=tasks, **changes)


def _announce(line: CcsLine, accepted: Accepted, sentence: str, name: str = "") -> None:
    """Under `hpcnode` itself a pipe gets just the id, as it does with native options."""
    output.warn(accepted.warnings)
    if line.json:
        more = {"task_ids": accepted.task_ids} if name else {}
        output.print_json(output.with_keys(accepted.job, **more))
    else:
        output.say(sentence if line.shim or output.is_terminal() else name or str(accepted.job.id))


def _announce_new(line: CcsLine, accepted: Accepted, connection: Connection) -> None:
    ids.remember_job(accepted.job.id, connection)
    # Only scripts of 2003 say /askednodes, and they look for that release's words.
    is_2003 = line.shim and (speaks_2003() or line["askednodes"])
    _announce(
        line, accepted, f"{'Job queued' if is_2003 else 'Created job'}, ID: {accepted.job.id}"
    )


def new(line: CcsLine) -> None:
    args = _native_args(line)
    _put_job_terms(line, args)
    job = native.job_from(args) if args["file"] else JobSpec(**args.terms(JobSpec))
    with line.connect() as connection:
        job = _finish_job(line, args, job, connection)
        _announce_new(line, submission.create_job(connection, job, submit=False), connection)


def clone(line: CcsLine) -> None:
    with line.connect() as connection:
        job = connection.call(requests.ExportJob(ids.job_id(line.operands[0], connection)))
        job = replace(job, progress=None, progress_message=None)
        _announce_new(line, submission.create_job(connection, job, submit=False), connection)


def _one_task(line: CcsLine, args: Args, path: str | None) -> TaskSpec:
    """The task of that file, if one is named, with this line's options and command over it."""
    terms = native.task_terms_from(args)
    task = TaskSpec()
    if path:
        from hpcnode.formats.jobfile import read_task_file

        task, warnings = read_task_file(path)
        output.warn(warnings)
        if terms.keys() & SIZES:
            task = replace(task, **dict.fromkeys(SIZES))
        if line.command:
            task = replace(task, style=None)
        if task.env and "env" in terms:
            terms["env"] = task.env | terms["env"]
    task = _with_ccs_meaning(line, replace(task, **terms))
    if task.command is None and task.script is None:
        raise BadInput("The task has no command.", "Write it after the options.")
    return task


def add(line: CcsLine) -> None:
    args = _native_args(line, line.operands[0])
    _put(args, TaskSpec, options.task_terms(line, beside_job=False))
    task = _one_task(line, args, line["taskfile"] or args["file"])
    with line.connect() as connection:
        job = ids.job_id(line.operands[0], connection)
        tasks = _with_known_names(JobSpec(tasks=[task]), connection).tasks
        accepted = submission.add_tasks(connection, job, tasks)
    name = f"{job}.{accepted.task_ids[0]}"
    _announce(line, accepted, f"Task {name} added.", name)


def submit(line: CcsLine) -> int:
    args = _native_args(line)
    _put_job_terms(line, args)
    _put(args, TaskSpec, options.task_terms(line, beside_job=True))
    job_word = line["id"] or args["id"]
    if line["taskfile"]:
        if job_word is not None or args["file"]:
            raise BadInput("/taskfile makes a job of its own.", "Use `job add ID /taskfile:FILE`.")
        job = JobSpec(**args.terms(JobSpec), tasks=[_one_task(line, args, line["taskfile"])])
    elif job_word is None:
        has_work = line.command or args["file"] or line.native or line["rununtilcanceled"]
        if "id" in line.values or not has_work:
            raise BadInput("`job submit` needs /id:ID, /jobfile:FILE or a command.", "Give one.")
        job = native.job_from(args)
        start = len(job.tasks) - 1 if line.command else 0
        job.tasks[start:] = [_with_ccs_meaning(line, task) for task in job.tasks[start:]]
    elif args["file"] or native.task_terms_from(args):
        raise BadInput("/id takes job options only.", f"Add tasks with `job add {job_word}`.")
    with line.connect() as connection:
        if job_word is None:
            accepted = submission.create_job(connection, _finish_job(line, args, job, connection))
        else:
            job_id = ids.job_id(str(job_word), connection)
            changes, clear = _changes(line, job_id, args.terms(JobSpec), connection)
            if clear:
                connection.call(requests.ModifyJob(job_id, changes, clear))
            accepted = submission.submit_job(
                connection, job_id, changes if given_terms(changes) else None
            )
        ids.remember_job(accepted.job.id, connection)
        if args["wait"]:
            from hpcnode.cli.jobs.waiting import wait_and_print

            output.warn(accepted.warnings)
            return wait_and_print(connection, accepted.job, as_json=line.json)
    _announce(line, accepted, f"Job has been submitted. ID: {accepted.job.id}.")
    return 0


_OF_ORDERING = {"priority", "holduntil", "scheduler"}


def _changes(
    line: CcsLine, job_id: int, given: Terms, connection: Connection
) -> tuple[JobSpec, list[str]]:
    """The terms to set in a job that the head holds, and those to leave out from now on."""
    if not given.keys() - ORDERING_TERMS and line.values.keys() <= _OF_ORDERING:
        # These need none of the job's present terms, which an operator may not read.
        is_lifted = "holduntil" in line.values and line["holduntil"] is None
        return JobSpec(**given), ["hold_until"] if is_lifted else []
    job = connection.call(requests.ExportJob(job_id, with_tasks=False))
    terms = given | _size_changes(line, replace(job, **given), given)
    if "holduntil" in line.values and line["holduntil"] is None:
        terms["hold_until"] = None
    for name, option in (("job_env", "jobenv"), ("extended", "customproperties")):
        if line[option]:
            changes = given.get(name, {}) | line[option]
            terms[name] = options.with_table_changes(getattr(job, name), changes) or None
    if line["addexcludednodes"] or line["removeexcludednodes"] or line["clearexcludednodes"]:
        added = [*(job.excluded_nodes or ()), *(line["addexcludednodes"] or ())]
        excluded = list(dict.fromkeys(ids.node_names(added, connection)))
        dropped = ids.as_known(line["removeexcludednodes"] or (), excluded)
        kept = [] if line["clearexcludednodes"] else [n for n in excluded if n not in dropped]
        terms["excluded_nodes"] = kept or None
    clear = [n for n, value in terms.items() if value is None and getattr(job, n) is not None]
    return _with_known_names(JobSpec(**terms), connection), clear


def modify(line: CcsLine) -> None:
    line.at_most_one("addexcludednodes", "removeexcludednodes", "clearexcludednodes")
    if not line.native and line.values.keys() <= {"scheduler"}:
        raise BadInput("No change is given.", "For example: job modify 7 /priority:Lowest")
    args = _native_args(line, line.operands[0])
    _put_job_terms(line, args)
    with line.connect() as connection:
        job = ids.job_id(line.operands[0], connection)
        changes, clear = _changes(line, job, args.terms(JobSpec), connection)
        clear += [find_term(JobSpec, key).name for key in args["clear"] or ()]
        if clear or given_terms(changes):
            accepted = connection.call(requests.ModifyJob(job, changes, clear))
        else:
            accepted = Accepted(connection.call(requests.ViewJob(job)))
    output.warn(accepted.warnings)
    if line.json:
        output.print_json(accepted.job)


_FILES = {"jobfile": FILE, "taskfile": FILE}
_EXCLUSIONS = {
    "addexcludednodes": kinds.NAMES,
    "removeexcludednodes": kinds.NAMES,
    "clearexcludednodes": kinds.FLAG,
}

VERBS = [
    Verb(
        "job new",
        "Make a job to add tasks to.",
        new,
        options={**JOB_OPTIONS, "jobfile": FILE},
        refused=NEVER_HONOURED | ONLY_FOR_TASKS,
        takes_native_options=True,
    ),
    Verb(
        "job add",
        "Add a task to a job, even a running one.",
        add,
        "ID [COMMAND...]",
        {**TASK_OPTIONS, "taskfile": FILE},
        takes_native_options=True,
    ),
    Verb(
        "job submit",
        "Queue a command, a job file, or the job with /id.",
        submit,
        "[COMMAND...]",
        {"id": WORD, **_FILES, **JOB_OPTIONS, **TASK_OPTIONS, **CREDENTIALS},
        NEVER_HONOURED,
        takes_native_options=True,
    ),
    Verb(
        "job modify",
        "Change a job's terms.",
        modify,
        "ID",
        {**JOB_OPTIONS, **_EXCLUSIONS, **CREDENTIALS},
        NEVER_HONOURED | ONLY_FOR_TASKS,
        takes_native_options=True,
    ),
    Verb("job clone", "Copy a job into a new one that is not submitted.", clone, "ID"),
]
