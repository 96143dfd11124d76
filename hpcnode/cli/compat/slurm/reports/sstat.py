"""Usage: sstat [OPTION...] -j JOB[,JOB...]

A running job has one row, its batch step, with what all its processes use now."""

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.cli.compat.slurm.options import Options
from hpcnode.cli.compat.slurm.reports.columns import Columns, ColumnTable
from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.views import JobStats, JobView
from hpcnode.protocol.gpus import ReadJobStats
from hpcnode.protocol.requests import ViewJob

OPTIONS = Options(
    "j,jobs= a,allsteps o,format= fields= n,noheader p,parsable P,parsable2 e,helpformat noconvert",
    lists="jobs format",
)

Sample = tuple[JobView, JobStats]


def _in_use(sample: Sample) -> str:
    stats = sample[1]
    text = f"cpu={stats.cores_busy:.2f},mem={stats.memory_bytes >> 10}K"
    if stats.gpus:
        text += f",gres/gpumem={stats.gpu_memory_bytes >> 20}M"
        text += f",gres/gpuutil={100 * stats.gpus_busy:.0f}"
    return text


_FIELDS: Columns[Sample] = {
    "JobID": (-12, lambda sample: f"{sample[0].id}.batch"),
    # The batch step is one task, so its mean is its largest.
    **dict.fromkeys(("MaxRSS", "AveRSS"), (10, lambda s: f"{s[1].memory_bytes >> 10}K")),
    "NTasks": (8, lambda _: 1),
    "Nodelist": (20, lambda sample: format_hosts(sample[0].nodes)),
    "AllocTRES": (20, lambda sample: f"cpu={sample[1].cores},node={len(sample[0].nodes)}"),
    "TRESUsageNow": (40, _in_use),
    # Scripts ask for these beside the others. As in Slurm, what is not measured is blank.
    **dict.fromkeys(
        ("AveCPU", "MinCPU", "MaxVMSize", "AveVMSize", "MaxPages", "AvePages", "MaxRSSNode"),
        (10, lambda _: ""),
    ),
    **dict.fromkeys(
        ("MaxDiskRead", "AveDiskRead", "MaxDiskWrite", "AveDiskWrite"), (12, lambda _: "")
    ),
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
    if named.indices or named.step not in ("", "batch"):
        raise Refused("Only a whole job or array is measured.", f"Name it as {named.job}.")
    stats = head.call(ReadJobStats(named.job))
    if stats.unmeasured_nodes:
        complain("sstat", f"No figures from {format_hosts(stats.unmeasured_nodes)}.", "warning")
    return head.call(ViewJob(named.job)), stats
