"""Usage: sbcast [OPTION...] SOURCE DESTINATION

It copies a file to each node of a job. A path in $SLURM_TMPDIR means each node's own."""

import os
import stat

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.options import Options
from hpcnode.client.inside import steps
from hpcnode.model.errors import BadInput
from hpcnode.model.text import portable, quoted
from hpcnode.protocol.steps import StepSpec

OPTIONS = Options("f,force p,preserve j,jobid=")

# The copy gets its name only when it is whole. Where nodes share the folder, it may be the source.
_RECEIVE = """
path=${1:+$HPCNODE_SCRATCH/}$2 force=$3 size=$4 mode=$5 time=$6
[ -d "$path" ] && { echo "$path is a folder. Name a file in it." >&2; exit 1; }
[ -z "$force" ] && [ -e "$path" ] && { echo "$path exists. -f replaces it." >&2; exit 1; }
part=$(mktemp "$path.XXXXXX") || exit
cat > "$part" && [ "$(wc -c < "$part")" -eq "$size" ] && chmod "$mode" "$part" &&
    touch -d "$time" "$part" && mv -f "$part" "$path" || { rm -f "$part"; exit 1; }
"""


def run(words: list[str]) -> int:
    given, operands = OPTIONS.parse(words, anywhere=True)
    if len(operands) != 2 or not all(operands):
        raise BadInput("Two files are needed.", "Write it like `sbcast data $SLURM_TMPDIR/data`.")
    if not (job := given.get("jobid", os.environ.get("SLURM_JOB_ID"))):
        raise BadInput("No job identification provided.", "Call it inside a job, or give --jobid.")
    named, (source, path) = values.JobId.parse(job), map(os.path.abspath, operands)
    if named.step:
        raise BadInput("A file goes to all the nodes of a job.", f"Name it as {named.job}.")
    if operands[1].endswith("/"):
        path = os.path.join(path, os.path.basename(source))
    scratch = os.environ.get("HPCNODE_SCRATCH")
    in_scratch = "yes" if scratch and path.startswith(f"{scratch}/") else ""
    path = path.removeprefix(f"{scratch}/") if in_scratch else path
    with os.fdopen(_open(source), "rb") as file, HeadConnection() as head:
        facts = os.fstat(file.fileno())
        argv = ["/bin/sh", "-c", _RECEIVE, "sbcast", in_scratch, portable(path)]
        argv += ["yes" * ("force" in given), str(facts.st_size), f"{facts.st_mode & 0o777:o}"]
        argv.append(f"@{facts.st_mtime:.6f}" if "preserve" in given else "now")
        index = named.indices.index_at(0) if named.indices else None
        attempt = steps.find_attempt(head, named.job, None, index)
        placed = [(node, StepSpec(argv=argv, anywhere=True)) for node, _ in attempt.nodes]
        endings = steps.run_steps(head, attempt, placed, stdin=file.fileno(), feeds_all=True)
    for ending in filter(steps.has_failed, endings):
        complain("sbcast", f"{ending.node}: The file was not copied. {ending.message}".rstrip())
    return int(any(map(steps.has_failed, endings)))


def _open(source: str) -> int:
    try:
        if stat.S_ISREG(os.stat(source).st_mode):
            return os.open(source, os.O_RDONLY)
    except OSError as error:
        raise BadInput(f"{quoted(source)}: {error.strerror}.", "Check the path.") from None
    raise BadInput(f"{quoted(source)} is not a plain file.", "Pack a folder with tar first.")
