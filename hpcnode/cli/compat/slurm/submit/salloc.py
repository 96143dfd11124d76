"""Usage: salloc [OPTION...] [COMMAND...]

The command, or your shell, runs on the job's first node. The job ends with it."""

import os
import shlex

from hpcnode.cli.compat.slurm import complain
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.submit import attaching, mail, own_shell, screening, terms
from hpcnode.cli.compat.slurm.submit.catalogue import JobOptions
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from hpcnode.cli.compat.slurm.variables import allocation_variables, read_variables
from hpcnode.model.text import portable

OPTIONS = JobOptions("salloc")

_VARIABLES = allocation_variables("SALLOC") + (
    "SALLOC_BELL:bell SALLOC_NO_BELL:no-bell SALLOC_IMMEDIATE:immediate "
    "SALLOC_KILL_CMD:kill-command"
)


def run(words: list[str]) -> int:
    typed, command = OPTIONS.parse_command_line(words)
    given = read_variables("salloc", OPTIONS, _VARIABLES).overlaid_with(typed)
    screening.screen(OPTIONS, given)
    default = os.path.basename(command[0]) if command else "interactive"
    given["job-name"] = given.get("job-name") or default
    command = command or [os.environ.get("SHELL") or "/bin/sh"]
    with HeadConnection() as head:
        job, code = attaching.new_job(given, TaskLayout(given), command[0], head)
        task = job.tasks[0]
        if "quiet" not in given:
            code += 'echo "salloc: Granted job allocation $SLURM_JOB_ID" >&2\n'
        task.script = portable(f"{code}set -- {shlex.join(command)}\n{own_shell.give_way()}")
        for warning in mail.ask_for(job, given, head) + terms.export_warnings(given):
            complain("salloc", warning, "warning")
        return attaching.run("salloc", head, job, given, pty=os.isatty(0) and os.isatty(1))
