"""Usage: scancel [OPTION...] [JOB[_INDEX]...]"""

from hpcnode.cli.slurm import complain, values
from hpcnode.cli.slurm.head import Head, outlive
from hpcnode.cli.slurm.options import Given, Options
from hpcnode.cli.slurm.rows import read_states, select
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput, NotFound, NotPermitted, Refused
from hpcnode.model.sweep import Sweep
from hpcnode.wire import requests

OPTIONS = Options(
    """u,user= me n,name= jobname= A,account= p,partition= w,nodelist= t,state= M,clusters=
    s,signal= b,batch f,full Q,quiet"""
)
_FILTERS = ("user", "me", "name", "account", "partition", "nodelist", "state")


def run(words: list[str]) -> int:
    given, operands = OPTIONS.parse(words, anywhere=True)
    if "jobname" in given:
        given["name"] = given["jobname"]
    ids, signal = values.parse_ids(",".join(operands)), given.read("signal", kinds.SIGNAL.read)
    is_filtered = any(given.get(name) for name in _FILTERS) or "me" in given
    if not ids and not is_filtered:
        raise BadInput("No job identification provided.", "Give a job's id, or --me.")
    if any(named.step for named in ids):
        raise BadInput("A single step cannot be cancelled.", "Signal its srun, or cancel the job.")
    to = "all" if "full" in given else "main" if "batch" in given else "steps"
    status = 0
    with Head() as head:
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
                    complain("scancel", error)
                    status = 1 if is_fault else status
    return status


def _matching(head: Head, given: Given, ids: list[values.JobId]) -> list[requests.Instances]:
    if not ids and "user" not in given and not head.call(requests.ViewCluster()).is_admin:
        given["me"] = ""
    states = read_states(given.names("state") or ["all"]) & {"PENDING", "RUNNING"}
    chosen: dict[int, list[range]] = {}
    for row in select(head, given, ids, states):
        indices = chosen.setdefault(row.job.id, [])
        if row.index is not None:
            indices.append(range(row.index, row.index + 1))
    # The newest go first, so that none starts because a job that it waited for has ended.
    named = (values.JobId(job, Sweep.of(some) if some else None) for job, some in chosen.items())
    return [one.target for one in named][::-1]
