"""Usage: scancel [OPTION...] [JOB[_INDEX]...]"""

import os

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.filters import check_users, select
from hpcnode.cli.compat.slurm.head import HeadConnection, outlive
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.rows import read_states
from hpcnode.cli.compat.slurm.variables import read_variables
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, NotFound, NotPermitted, Refused
from hpcnode.model.sweep import Sweep
from hpcnode.model.text import portable
from hpcnode.protocol import requests

OPTIONS = Options(
    """u,user= me n,name= jobname= A,account= p,partition= w,nodelist= t,state= M,clusters=
    q,qos= wckey= s,signal= b,batch f,full Q,quiet""",
    lists="user state",
)
_VARIABLES = """
    SCANCEL_ACCOUNT:account SCANCEL_BATCH:batch SCANCEL_FULL:full SCANCEL_NAME:name
    SCANCEL_PARTITION:partition SCANCEL_QOS:qos SCANCEL_STATE:state SCANCEL_USER:user
    SCANCEL_WCKEY:wckey SLURM_CLUSTERS:clusters
"""
_FILTERS = ("user", "name", "account", "partition", "nodelist", "state", "qos", "wckey")


def run(words: list[str]) -> int:
    typed, operands = OPTIONS.parse(words, anywhere=True)
    if "jobname" in typed:
        typed["name"] = typed["jobname"]
    given = _from_environment().overlaid_with(typed)
    ids, signal = values.parse_operands(operands), given.read("signal", kinds.SIGNAL.read)
    is_filtered = "me" in given or not given.keys().isdisjoint(_FILTERS)
    _check_filters(given, ids)
    if any(named.step for named in ids):
        raise BadInput("A single step cannot be cancelled.", "Signal its srun, or cancel the job.")
    to = "all" if "full" in given else "main" if "batch" in given else "steps"
    status = 0
    with HeadConnection() as head:
        head.check_cluster(given)
        for target in _matching(head, given, ids) if is_filtered else (i.target for i in ids):
            try:
                if signal is None or (signal == "KILL" and to != "main"):
                    outlive(target.job)
                    head.call(requests.Cancel(target, force=signal == "KILL"))
                else:
                    head.call(requests.SendSignal(target, signal, to))
            except Refused as error:
                # As in Slurm, a job that is already over is no error.
                is_fault = isinstance(error, NotPermitted) or (signal and not is_filtered)
                if is_fault or (isinstance(error, NotFound) and "quiet" not in given):
                    known = "Invalid job id specified. " if isinstance(error, NotFound) else ""
                    complain("scancel", f"Kill job error on job id {target.job}: {known}{error}")
                    status = 1 if is_fault else status
    return status


def _from_environment() -> Given:
    if os.environ.get("SCANCEL_INTERACTIVE", "0").lower() not in ("0", "f", "false"):
        raise BadInput(
            "SCANCEL_INTERACTIVE is set, but hpcnode cannot ask before each job.", "Unset it."
        )
    return read_variables("scancel", OPTIONS, _VARIABLES)


def _check_filters(given: Given, ids: list[values.JobId]) -> None:
    """An empty filter, as from a variable that was never set, matches no job."""
    empty = [name for name in _FILTERS if given.selection(name) == []]
    if not (ids or "me" in given or any(map(given.names, _FILTERS))):
        raise BadInput("No job identification provided.", "Give a job's id, or --me.")
    for name in empty:
        said = f"{given.label(name)} is empty, so no job matches."
        if name in ("user", "state"):  # Slurm fails for only these two.
            raise BadInput(said)
        complain("scancel", said, "warning")


def _matching(
    head: HeadConnection, given: Given, ids: list[values.JobId]
) -> list[requests.Instances]:
    check_users(head, given)
    if not ids and "user" not in given:
        cluster = head.cluster
        if not (cluster.is_admin or cluster.is_operator):
            given["me"] = ""
    states = read_states(given.get("state", "all")) & {"PENDING", "RUNNING"}
    names = None
    if "name" in given:  # one name, commas and all
        names = [portable(given["name"])] if given.names("name") else []
    chosen: dict[int, list[range]] = {}
    for row in select(head, given, ids or None, states, names=names):
        indices = chosen.setdefault(row.job.id, [])
        if row.index is not None:
            indices.append(range(row.index, row.index + 1))
    # The newest go first, so that none starts because a job that it waited for has ended.
    named = (values.JobId(job, Sweep.of(some) if some else None) for job, some in chosen.items())
    return [one.target for one in named][::-1]
