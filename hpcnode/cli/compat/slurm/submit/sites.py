"""--clusters: a batch job that runs at a linked site, where none of the user's files are."""

from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.model.execution import batch_logs
from hpcnode.model.specs import JobSpec

# What is hidden stays there.
SETUP = """
mkdir -p .slurm || exit 1
export SLURM_SUBMIT_DIR="$PWD" HPCNODE_SCRATCH="$PWD/.slurm" SLURM_TMPDIR="$PWD/.slurm"
"""


def choose(given: Given, head: HeadConnection) -> tuple[str, list[str]]:
    """The site, if any, and the warnings. Of a list, this cluster is preferred."""
    names = given.names("clusters")
    if not names or "all" in names or head.cluster.name in names:
        return "", []
    linked = head.linked_sites()
    if site := next((name for name in names if name in linked), ""):
        return site, []
    return "", [f"{given.label('clusters')} changes nothing here. The job runs on this cluster."]


def send(job: JobSpec, site: str) -> list[str]:
    """Gives the warnings."""
    job.site, task = site, job.tasks[0]
    task.stage_out = ["**/*"]
    # The node would write the log's last line to a folder of this site's.
    task.extended = {n: v for n, v in (task.extended or {}).items() if n != batch_logs.LOG}
    return [
        f"At site {site} the job starts in an empty folder. "
        "`hpcnode job wait` brings back its log and all else that it writes there."
    ]
