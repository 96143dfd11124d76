"""Usage: sstat [OPTION...] -j JOB[,JOB...]

A running job has one row, its batch step, with what all its processes use now."""

from typing import NamedTuple

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.cli.compat.slurm.options import Options
from hpcnode.cli.compat.slurm.reports.columns import UNMEASURED, Columns, ColumnTable
from hpcnode.cli.compat.slurm.rows import rows_of
from hpcnode.cli.compat.slurm.step_rows import recorded_steps, srun_rows
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.states import State
from hpcnode.model.views import JobStats
from hpcnode.protocol.gpus import ReadJobStats
from hpcnode.protocol.requests import ViewJob

OPTIONS = Options(
    "j,jobs= a,allsteps o,format= fields= n,noheader p,parsable P,parsable2 e,helpformat noconvert",
    lists="jobs format",
)


class Sample(NamedTuple):
    id: str
    nodes: list[str]
    stats: JobStats
    is_one_task: bool  # one script, which has run no srun


def _cpu_time(sample: Sample) -> str:
    """That of a rank which has ended is not in the figure, and so it is shown only without any."""
    is_known = sample.is_one_task and not sample.stats.unmeasured_nodes
    return values.format_time(sample.stats.cpu_seconds, padded=True) if is_known else ""


def _total(sample: Sample) -> str:
    cpu = _cpu_time(sample)
    return f"cpu={cpu},{_memory_and_gpus(sample.stats)}" if cpu else _memory_and_gpus(sample.stats)


def _memory_and_gpus(stats: JobStats) -> str:
    text = f"mem={stats.memory_bytes >> 10}K"
    if stats.gpus:
        text += f",gres/gpumem={stats.gpu_memory_bytes >> 20}M"
        text += f",gres/gpuutil={100 * stats.gpus_busy:.0f}"
    return text


_FIELDS: Columns[Sample] = {
    "JobID": (-12, lambda sample: f"{sample.id}.batch"),
    # The batch step is one task, so its mean is its largest.
    **dict.fromkeys(("MaxRSS", "AveRSS"), (10, lambda s: f"{s.stats.memory_bytes >> 10}K")),
    "NTasks": (8, lambda _: 1),
    "Nodelist": (20, lambda sample: format_hosts(sample.nodes)),
    "AllocTRES": (20, lambda sample: f"cpu={sample.stats.cores},node={len(sample.nodes)}"),
    "TRESUsageNow": (40, lambda s: f"cpu={s.stats.cores_busy:.2f},{_memory_and_gpus(s.stats)}"),
    **dict.fromkeys(("AveCPU", "MinCPU"), (10, _cpu_time)),
    "TRESUsageInTot": (40, _total),
    **UNMEASURED,
}


def run(words: list[str]) -> int:
    given, operands = OPTIONS.parse(words, anywhere=True)
    if "helpformat" in given:
        print("\n".join(sorted(_FIELDS)))
        return 0
    if "fields" in given:
        given.put("format", given["fields"], "--fields")
    table = ColumnTable(_FIELDS, given, "JobID,MaxRSS,AveRSS,NTasks,Nodelist,TRESUsageNow")
    ids = [*(given.read("jobs", values.parse_ids) or ()), *values.parse_operands(operands)]
    if not ids:
        raise BadInput("No job identification provided.", "Write it like `sstat -j 7`.")
    samples = []
    with HeadConnection() as head:
        for named in ids:
            try:
                samples.append(_measure(head, named))
            except Refused as error:
                complain("sstat", error)
    table.print(samples)
    return int(len(samples) < len(ids))


def _measure(head: HeadConnection, named: values.JobId) -> Sample:
    if named.step not in ("", "batch"):
        raise Refused("A step is measured only with its job.", f"Name it as {named.job}.")
    stats = head.call(ReadJobStats(named.job))
    if stats.unmeasured_nodes:
        complain("sstat", f"No figures from {format_hosts(stats.unmeasured_nodes)}.", "warning")
    job = head.call(ViewJob(named.job))
    rows = [row for row in rows_of(head, job, [State.RUNNING]) if row.state == "RUNNING"]
    if named.indices and not (len(rows) == 1 and named.covers(rows[0].index)):
        raise Refused(
            "An element is measured only while it is the one that runs.",
            f"Name the whole array, {named.job}.",
        )
    is_one_task = len(rows) == 1 and not any(srun_rows(rows[0], recorded_steps(head, rows)))
    return Sample(rows[0].id if named.indices else str(job.id), job.nodes, stats, is_one_task)
