"""`job resubmit`: the same job again, with a change."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option, term_options
from hpcnode.cli.jobs import submit, targets, waiting
from hpcnode.client import submission
from hpcnode.model import kinds
from hpcnode.model.specs import JobSpec, TaskSpec

_FIXED_IN_TASKS = ("name", "depend", "depend_each", "kind", "stage_in")


def resubmit(args: Args) -> int:
    with args.connect() as cluster:
        accepted = submission.resubmit(
            cluster.connection,
            targets.job_id(args.operands[0]),
            JobSpec(**args.terms(JobSpec)),
            TaskSpec(**args.terms(TaskSpec)),
            clear=args["clear"] or [],
            failed_only=bool(args["failed"]),
        )
        if args["wait"]:
            output.warn(accepted.warnings)
            return waiting.wait_and_print(cluster.connection, accepted.job, as_json=args.json)
    submit.announce(args, accepted, f"Submitted job {accepted.job.id}.", str(accepted.job.id))
    return 0


COMMANDS = [
    Command(
        "job resubmit",
        "Submit a copy of one of your jobs, with other terms.",
        resubmit,
        operands="JOB",
        options=[
            Option("failed", "Only what Failed or was Cancelled, under the same indices."),
            Option("wait", "Wait for the job, print its output, and fail if it does.", short="w"),
            Option("clear", "Leave these job terms out.", kinds.NAMES),
            *term_options(JobSpec, "Job terms", without=["secret", "app"]),
            *term_options(TaskSpec, "Task terms", without=_FIXED_IN_TASKS),
        ],
        details="""The copy has the first job's folder, environment and staged inputs. Task terms
        apply to each task. `job requeue` keeps the job's id instead, and changes no term.""",
        example="hpcnode job resubmit 7 --failed --memory 16G",
    ),
]
