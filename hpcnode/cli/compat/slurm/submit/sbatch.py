"""Usage: sbatch [OPTION...] [SCRIPT [ARGUMENT...]]"""

import os
import re
import shlex

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.submit import mail, prologue, screening, sites, terms
from hpcnode.cli.compat.slurm.submit.catalogue import JobOptions
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from hpcnode.cli.compat.slurm.variables import allocation_variables, named_after, read_variables
from hpcnode.client import submission
from hpcnode.model import limits
from hpcnode.model.errors import BadInput
from hpcnode.model.execution import batch_logs
from hpcnode.model.specs import JobSpec
from hpcnode.model.text import portable, quoted
from hpcnode.model.units import parse_count

OPTIONS = JobOptions("sbatch")

_VARIABLES = (
    allocation_variables("SBATCH")
    + named_after("SBATCH", "batch error export get-user-env ignore-pbs input job-name open-mode")
    + named_after("SBATCH", "output requeue no-requeue wait")
    + "SBATCH_ARRAY_INX:array"
)
_UNSUPPORTED = "SLURM_UMASK SLURM_STEP_KILLED_MSG_NODE_ID"
_PBS_VARIABLES = """
export PBS_O_WORKDIR="$SLURM_SUBMIT_DIR"
[ -z "$HPCNODE_INDEX" ] || export PBS_ARRAYID="$HPCNODE_INDEX" PBS_ARRAY_INDEX="$HPCNODE_INDEX"
"""
_LONGEST_COMMAND = 4096  # as `scontrol show job` prints it


def run(words: list[str]) -> int:
    typed, operands = OPTIONS.parse_command_line(words)
    script = _script(typed, operands)
    given = Given() if "wrap" in typed else directives(script)
    from_env = read_variables("sbatch", OPTIONS, _VARIABLES, unsupported=_UNSUPPORTED)
    outside = from_env.overlaid_with(typed)
    reads_others = {*given, *outside}.isdisjoint(("ignore-pbs", "wrap"))
    if has_pbs := reads_others and bool(re.search(r"(?m)^#PBS\s", script)):
        from hpcnode.cli.compat.slurm.submit import pbs

        given = given.overlaid_with(pbs.directives(script))
    if reads_others and re.search(r"(?m)^#BSUB\s", script):  # Slurm would obey them.
        complain("sbatch", "#BSUB lines are not read. Write them as #SBATCH.", "warning")
    given = given.overlaid_with(outside)
    screening.screen(OPTIONS, given)
    default = os.path.basename(operands[0]) if operands else "wrap" if "wrap" in typed else "sbatch"
    given["job-name"] = given.get("job-name") or default
    with HeadConnection() as head:
        site, hints = sites.choose(given, head)
        setup = (sites.SETUP if site else "") + (_PBS_VARIABLES if has_pbs else "")
        job = _job(given, script, operands, head, setup)
        warnings = mail.ask_for(job, given, head) + terms.export_warnings(given)
        warnings += sites.send(job, site) if site else hints
        if "test-only" in given:
            return screening.report_test("sbatch")
        accepted = submission.create_job(head, job)
        number = accepted.job.id
        if "quiet" not in given:
            for warning in (*warnings, *accepted.warnings):
                complain("sbatch", warning, "warning")
        if "parsable" in given or "quiet" not in given:
            print(number if "parsable" in given else f"Submitted batch job {number}", flush=True)
        return _wait(head, number) if "wait" in given else 0


def _script(typed: Given, operands: list[str]) -> str:
    if "wrap" in typed:
        if operands:
            raise BadInput("--wrap takes the place of a script.", "Quote the whole command.")
        return f"#!/bin/sh\n{typed['wrap']}\n"
    from hpcnode.formats import files

    path = operands[0] if operands else "-"
    data = files.read_bytes(path, limits.SCRIPT_BYTES // 2, "script")
    script = files.decode_text(data, files.label_of(path), keep_bytes=True)
    if not re.match(r"#![ \t]*\S", script):
        raise BadInput(
            f"{files.label_of(path)} does not look like a batch script.",
            "Its first line must name an interpreter, as in #!/bin/sh. For a command, use --wrap.",
        )
    return script


def directives(script: str) -> Given:
    """The #SBATCH lines before the first command."""
    given = Given()
    for number, line in enumerate(script.split("\n"), 1):
        if line.strip()[:1] not in ("", "#"):
            break
        if not (prefix := re.match(r"#SBATCH(?=\s|-|$)|#SLURM(?=\s+-)", line)):
            continue
        try:
            text = re.sub(r"(?<!\\)\\$", "", line[prefix.end() :])  # It continues nothing.
            found, rest = OPTIONS.parse(shlex.split(text, comments=True))
            if rest or "wrap" in found:
                raise BadInput(f"{quoted([*rest, '--wrap'][0])} is not an option for a script.")
        except ValueError as error:
            raise BadInput(f"Line {number} of the script: {error}.") from None
        except BadInput as error:
            raise BadInput(f"Line {number} of the script: {error.cause}", error.remedy) from None
        for name, value in found.items():
            adds = name == "mail-type" and name in given
            given.put(name, f"{given[name]},{value}" if adds else value)
    return given


def _job(
    given: Given, script: str, operands: list[str], head: HeadConnection, setup: str
) -> JobSpec:
    shape = TaskLayout(given)
    job = terms.job_for(given, shape, head, is_batch=True)
    task = job.tasks[0]
    terms.set_environment(task, given)
    if given.last_of("requeue", "no-requeue") == "no-requeue":
        task.rerunnable = False
    if "array" in given:
        task.sweep = given.read("array", lambda text: values.parse_indices(text.partition("%")[0]))
        task.max_parallel = given.read("array", _throttle)
        job.runtime, task.runtime = (
            None,
            job.runtime or task.runtime,
        )  # each element has the whole time
    _record_files(job, given, operands)
    # The arguments are part of the script, since a command may not start with an empty word.
    code = prologue.variables(given, shape, job) + prologue.streams(given)
    code += prologue.deadline(given) + setup
    if "wrap" in given:
        code += prologue.wrapped(given["wrap"], job)
    else:
        code += f"set -- {shlex.join(operands[1:])}\n{prologue.script(script)}"
    task.script = portable(code)
    return job


def _record_files(job: JobSpec, given: Given, operands: list[str]) -> None:
    """For scontrol and squeue to show, and for the node to write the log's last line."""
    patterns = prologue.stream_patterns(given)
    facts = {f"slurm.{name}": portable(pattern) for name, pattern in patterns.items()}
    facts[batch_logs.JOB_NAME] = portable(given["job-name"])
    facts["slurm.requeue"] = str(int(job.tasks[0].rerunnable is not False))
    if operands:
        command = " ".join((os.path.abspath(operands[0]), *operands[1:]))
        facts["slurm.command"] = portable(command[:_LONGEST_COMMAND])
    of_an_array = {batch_logs.HAS_OFFSET: "1"} if job.tasks[0].sweep else {}
    job.extended = (job.extended or {}) | facts | of_an_array
    job.tasks[0].extended = (job.tasks[0].extended or {}) | {
        batch_logs.LOG: facts["slurm.error"],
        batch_logs.WORKDIR: job.extended[batch_logs.WORKDIR],
        batch_logs.JOB_NAME: facts[batch_logs.JOB_NAME],
        **of_an_array,
    }


def _throttle(array: str) -> int | None:
    return parse_count(array.partition("%")[2] or "0") or None


def _wait(head: HeadConnection, job: int) -> int:
    """The highest exit code of the job's scripts; 1 for one that was ended in another way."""
    from hpcnode.cli.compat.slurm.rows import rows_of
    from hpcnode.cli.jobs.fetch import after_wait
    from hpcnode.client.watching import wait_for_job

    view = wait_for_job(head, job)
    if not after_wait(head, view):
        return 1
    rows = rows_of(head, view)
    return max(row.exit_code[0] or int(row.state != "COMPLETED") for row in rows)
