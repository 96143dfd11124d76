"""The environment variables that stand for options. Each is obeyed, or named in a warning."""

import os
import re

from hpcnode.cli.compat.slurm import complain
from hpcnode.cli.compat.slurm.options import Given, Options

_FILTERING = ("squeue", "sinfo", "scancel")
_NOT_FILTERS = ("format", "Format", "clusters")
# With one cluster and no hidden partitions or nodes, what these ask for always holds.
_ALWAYS_SO = re.compile(
    r"S(QUEUE|ACCT|INFO|CONTROL)_(ALL|LOCAL|FEDERATION|SIB|SIBLING|FUTURE)|SCANCEL_CTLD"
)
# What follows SBATCH_ or SALLOC_, where it is the option's name in capitals.
_OF_AN_ALLOCATION = """
    account acctg-freq clusters constraint container container-id core-spec cpus-per-gpu delay-boot
    distribution exclusive gpu-bind gpu-freq gpus gpus-per-node gpus-per-task gres gres-flags hint
    mem-bind mem-per-cpu mem-per-gpu network no-kill overcommit partition power profile qos
    reservation signal spread-job thread-spec threads-per-core tres-bind tres-per-task use-min-nodes
    wait-all-nodes wckey
"""
_SPELLED_OTHERWISE = """
    BURST_BUFFER:bb DEBUG:verbose MEM_PER_NODE:mem REQ_SWITCH:switches WAIT4SWITCH:switches
    SEGMENT_SIZE:segment TIMELIMIT:time
"""


def named_after(prefix: str, options: str) -> str:
    """Words for a table, for the variables that are named after their options."""
    return "".join(f"{prefix}_{n.upper().replace('-', '_')}:{n} " for n in options.split())


def allocation_variables(prefix: str) -> str:
    """The table that sbatch and salloc share. Of two variables for an option, the later wins."""
    others = "".join(f"{prefix}_{entry} " for entry in _SPELLED_OTHERWISE.split())
    return named_after("SLURM", "clusters hint") + named_after(prefix, _OF_AN_ALLOCATION) + others


def read_variables(command: str, options: Options, table: str, *, unsupported: str = "") -> Given:
    """The options that the environment sets. `table` has words such as `SBATCH_QOS:qos`.

    Any other variable with the command's prefix gets a warning, as do those in `unsupported`.
    An empty value counts as none, except that an empty filter matches nothing.
    """
    known = dict(entry.split(":") for entry in table.split())
    given = Given()
    for variable, name in known.items():
        if (value := os.environ.get(variable)) is None:
            continue
        if options.needs_value(name):
            if value or (command in _FILTERING and name not in _NOT_FILTERS):
                given.put(name, value, variable)
        elif _is_on(value):
            given.put(name, "", variable)
        elif options.may_have_value(name) and not _is_off(value):
            given.put(name, value, variable)
    others = {*unsupported.split(), "SLURM_DEBUG_FLAGS"}
    for variable in sorted(os.environ.keys() - known.keys()):
        is_for_it = variable.startswith(f"{command.upper()}_") or variable in others
        if is_for_it and not _ALWAYS_SO.fullmatch(variable):
            warn_ignored(command, variable)
    return given


def warn_ignored(command: str, variable: str) -> None:
    complain(command, f"{variable} is not supported by hpcnode, and is ignored.", "warning")


def _is_on(value: str) -> bool:
    return bool(re.fullmatch(r"|yes|true|t|-?0*[1-9][0-9]*", value, re.IGNORECASE))


def _is_off(value: str) -> bool:
    return bool(re.fullmatch(r"no|false|f|0+", value, re.IGNORECASE))
