"""Usage: sprio [OPTION...]

PRIORITY counts down the queue, to 1 for its last job. SITE is the job's level, from 0 to 4.
As in Slurm, a job that is held or waits for another is left out."""

from typing import NamedTuple

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.filters import check_users, select
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Options
from hpcnode.cli.compat.slurm.reports.sshare import fair_shares
from hpcnode.cli.compat.slurm.rows import Row
from hpcnode.cli.compat.slurm.tables import Field, FormatTable
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.client import watching
from hpcnode.model.states import State
from hpcnode.protocol.admin.limit_views import ListProjects
from hpcnode.protocol.requests import ListJobs, ListParams

OPTIONS = Options(
    "j,jobs= u,user= p,partition= M,clusters= h,noheader l,long o,format= S,sort=",
    lists="jobs user",
)


class RankedJob(NamedTuple):
    row: Row
    priority: int
    fair_share: float


_FIELDS: list[Field[RankedJob]] = [
    Field("i", "JobID", "JOBID", lambda job: job.row.job.id),
    Field("r", "Partition", "PARTITION", lambda job: job.row.partition),
    Field("u", "User", "USER", lambda job: job.row.job.owner),
    Field("o", "Account", "ACCOUNT", lambda job: job.row.job.project),
    Field("Y", "Priority", "PRIORITY", lambda job: job.priority),
    Field("S", "Site", "SITE", lambda job: job.row.job.priority.rank),
    *(Field[RankedJob](c, "FairShare", "FAIRSHARE", lambda j: f"{j.fair_share:.6f}") for c in "fF"),
]


def run(words: list[str]) -> None:
    variables = "SPRIO_FORMAT:format SLURM_CLUSTERS:clusters"
    given = read_variables("sprio", OPTIONS, variables).overlaid_with(OPTIONS.parse_alone(words))
    who = "%.8u %.8o " if "long" in given else "%.8u " if "user" in given else ""
    table = FormatTable(_FIELDS, given, f"%.15i %9r {who}%.10Y %.10S %.10F")
    with HeadConnection() as head:
        check_users(head, given)
        queued = watching.list_jobs(head, ListJobs(states=[State.QUEUED]), None)
        places = {job.id: job.queue_position for job in queued if job.queue_position}
        last = max(places.values(), default=0)
        projects = head.call(ListProjects()) if head.call(ListParams())["fair_share"] else []
        factors = {(share.account, share.user): share.factor for share in fair_shares(projects)}
        declared = {project.name for project in projects}
        jobs = []
        ids = given.read("jobs", values.parse_ids)
        for row in select(head, given, ids, {"PENDING"}, folded=True):
            if place := places.pop(row.job.id, None):
                account = row.job.project if row.job.project in declared else ""
                factor = factors.get((account, row.job.owner), 1.0) if projects else 0.0
                jobs.append(RankedJob(row, last + 1 - place, factor))
        table.print(jobs)
