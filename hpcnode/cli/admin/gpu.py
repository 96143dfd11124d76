"""`gpu list` and `job stats`: what is in use now."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command
from hpcnode.cli.jobs import targets
from hpcnode.model.units import rough_size
from hpcnode.model.views import GpuView


def list_gpus(args: Args) -> None:
    with args.connect() as cluster:
        gpus = cluster.gpus(*args.operands)
    if args.json:
        output.print_json(gpus)
    elif gpus or not output.is_terminal():
        headings = ("Node", "Id", "Model", "Memory", "Used", "Busy", "State", "Jobs", "Message")
        output.print_table(headings, map(_row, gpus), cut=("Id", "Model", "Jobs"))
    else:
        output.say("No node has a GPU.")


def _row(gpu: GpuView) -> list[object]:
    sizes = (
        None if n is None else rough_size(n) for n in (gpu.memory_bytes, gpu.memory_used_bytes)
    )
    busy = None if gpu.busy is None else f"{gpu.busy:.0%}"
    return [gpu.node, gpu.id, gpu.model, *sizes, busy, gpu.state, gpu.jobs, gpu.message]


def show_stats(args: Args) -> None:
    id = targets.job_id(args.operands[0])
    with args.connect() as cluster:
        stats = cluster.job(id).stats()
    if args.json:
        output.print_json(stats)
        return
    output.print_fields(
        {
            "Job": stats.id,
            "Cores": f"{stats.cores_busy:.1f} busy of {stats.cores}",
            "Memory": rough_size(stats.memory_bytes),
            "GPUs": f"{stats.gpus_busy:.2f} busy of {stats.gpus:g}" if stats.gpus else None,
            "GPU memory": rough_size(stats.gpu_memory_bytes) if stats.gpus else None,
            "Not measured": stats.unmeasured_nodes or None,
        }
    )


COMMANDS = [
    Command(
        "gpu list",
        "List the GPUs, with their use and their jobs.",
        list_gpus,
        operands="[NODE...]",
        example="hpcnode gpu list",
    ),
    Command(
        "job stats",
        "Show the cores, memory and GPUs that a running job uses now.",
        show_stats,
        operands="JOB",
        example="hpcnode job stats 12",
    ),
]
