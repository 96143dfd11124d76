"""Usage: seff JOB[_INDEX]...

It tells how much of its CPUs and memory a job used."""

from collections.abc import Iterator

from hpcnode.cli.compat.slurm import values
from hpcnode.cli.compat.slurm.accounts import account_of
from hpcnode.cli.compat.slurm.filters import select
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.cli.compat.slurm.rows import CODES, Row
from hpcnode.model.errors import BadInput, NotFound
from hpcnode.model.text import printable

OPTIONS = Options("")


def run(words: list[str]) -> None:
    ids = values.parse_operands(OPTIONS.parse(words, anywhere=True)[1])
    if not ids:
        raise BadInput("No job identification provided.", "Write it like `seff 7`.")
    with HeadConnection() as head:
        cluster = head.cluster.name
        gap = ""
        for named in ids:
            rows = list(select(head, Given(), [named], set(CODES)))
            if not rows:
                raise NotFound("Job not found.", "`sacct` lists the jobs.")
            for row in rows:
                print(gap + "\n".join(map(printable, _report(row, cluster))))
                gap = "\n"


def _report(row: Row, cluster: str) -> Iterator[str]:
    yield f"Job ID: {row.number}"
    if row.index is not None:
        yield f"Array Job ID: {row.id}"
    yield f"Cluster: {cluster}"
    yield f"User/Group: {row.job.owner}/{account_of(row.job.owner).group or 'unknown'}"
    has_ended = row.own.state.has_ended
    yield f"State: {row.state}" + (f" (exit code {row.exit_code[0]})" if has_ended else "")
    nodes = max(len(row.nodes), 1)
    if row.cpus.isdecimal() and row.cpus != "1":
        yield f"Nodes: {nodes}"
        yield f"Cores per node: {int(row.cpus) // nodes}"
    else:
        yield f"Cores: {row.cpus}"
    if not has_ended or not (used := row.usage).attempts:
        hint = " `sstat` shows its use now." if row.state == "RUNNING" else ""
        yield f"Efficiency not available for jobs in the {row.state} state.{hint}"
        return
    held = values.format_time(used.core_seconds, padded=True)
    yield f"CPU Utilized: {values.format_time(used.cpu_seconds, padded=True)}"
    yield f"CPU Efficiency: {_percent(used.cpu_seconds, used.core_seconds)} of {held} core-walltime"
    yield f"Job Wall-clock time: {values.format_time(row.elapsed, padded=True)}"
    yield f"Memory Utilized: {_size(used.peak_memory_bytes)}"
    limit = row.own.memory_bytes or 0  # on each node, as the peak is
    share = _percent(used.peak_memory_bytes, limit)
    yield f"Memory Efficiency: {share} of {_size(limit * nodes)} ({_size(limit)}/node)"


def _percent(part: float, whole: float) -> str:
    return f"{100 * part / whole if whole else 0:.2f}%"


def _size(size: int) -> str:
    unit, power = ("TB", 40) if size >> 40 else ("GB", 30) if size >> 30 else ("MB", 20)
    return f"{size / 2**power:.2f} {unit}"
