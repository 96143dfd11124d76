"""The #PBS lines of a script, as the options of sbatch that they stand for."""

import re
import shlex

from hpcnode.cli.compat.slurm import complain
from hpcnode.cli.compat.slurm.options import Given, Options
from hpcnode.model.errors import BadInput
from hpcnode.model.text import quoted
from hpcnode.model.units import parse_count

_OPTIONS = Options(
    """
    A,account= e,error= o,output= N,job-name= q,partition= t,array= J,range= M,mail-user= d,chdir=
    h,hold l,resources= m,mail= a,start= p,priority= r,rerun= v,variables= V,all W,attributes=
    j,join= S,shell= k,keep= c,checkpoint= C,prefix= u,user= P,project= I,interactive z,silent
    """,
    lists="resources attributes variables",
)
_SAME = ("account", "error", "output", "job-name", "partition", "array", "mail-user", "chdir")
_RESOURCES = {
    **dict.fromkeys(("walltime", "cput", "pcput"), "time"),
    **dict.fromkeys(("ngpus", "gpus", "naccelerators"), "gpus-per-node"),
    **dict.fromkeys(("mpiprocs", "mppnppn"), "ntasks-per-node"),
    **dict.fromkeys(("procs", "mppwidth"), "ntasks"),
    "mem": "mem",
    "pmem": "mem-per-cpu",
    "file": "tmp",
    "ncpus": "mincpus",
    "select": "nodes",
    "mppdepth": "cpus-per-task",
    "nice": "nice",
    "proc": "constraint",
}
_MAIL = {"a": "FAIL", "b": "BEGIN", "e": "END", "n": "NONE"}
_COMMANDS_READ = 100  # Slurm looks no further for these lines.


def directives(script: str) -> Given:
    given, commands = Given(), 0
    for number, line in enumerate(script.split("\n"), 1):
        commands += not line.startswith("#")
        if commands > _COMMANDS_READ:
            break
        if not re.match(r"#PBS\s", line):
            continue
        try:
            found = _OPTIONS.parse_alone(shlex.split(line[len("#PBS") :], comments=True))
            for name, value in found.items():
                for option, text in _translate(name, value, given).items():
                    given.put(option, text, f"#PBS on line {number}")
        except (ValueError, BadInput) as error:
            cause = error.cause if isinstance(error, BadInput) else f"{error}."
            remedy = "Write it as #SBATCH, or give --ignore-pbs."
            raise BadInput(f"Line {number} of the script: {cause}", remedy) from None
    return given


def _translate(name: str, value: str, earlier: Given) -> dict[str, str]:
    if name in (*_SAME, "hold"):
        return {name: value}
    if name == "resources":
        return _resources(value)
    if name == "attributes" and value.startswith("depend="):
        return {"dependency": value.removeprefix("depend=")}
    if name == "variables":
        return {"export": f"{earlier.get('export', 'ALL')},{value}"}
    if name == "start":
        return {"begin": _start_time(value)}
    simple = {
        "range": {"array": value},
        "priority": {"nice": value},
        "mail": {"mail-type": ",".join(_MAIL[letter] for letter in value if letter in _MAIL)},
        "rerun": {"no-requeue" if value == "n" else "requeue": ""},
        "all": {},  # These two are so by default.
        "join": {},
    }
    if name not in simple:
        _ignore(f"{name} {value}".strip())
    return simple.get(name, {})


def _start_time(text: str) -> str:
    """PBS writes [CCYYMMDD]hhmm[.SS]. Any other form is left to be read as --begin."""
    if not (found := re.fullmatch(r"(?:(\d{4})(\d\d)(\d\d))?(\d\d)(\d\d)(?:\.(\d\d))?", text)):
        return text
    day = "{}-{}-{}T".format(*found.groups()) if found[1] else ""
    return f"{day}{found[4]}:{found[5]}:{found[6] or '00'}"


def _resources(text: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for entry in text.split(","):
        if entry.startswith("nodes="):
            options |= _nodes(entry.removeprefix("nodes="))
            continue
        if "+" in entry:
            raise BadInput(f"{quoted(entry)} asks for nodes of several kinds.")
        for part in entry.split(":") if entry.startswith("select=") else [entry]:
            name, _, value = part.partition("=")
            if name in _RESOURCES:
                options[_RESOURCES[name]] = value
            elif part.lower() == "accelerator=true":
                options.setdefault("gpus-per-node", "1")
            else:
                _ignore(part)
    if "select=" in text and options.keys() >= {"mincpus", "ntasks-per-node"}:
        cpus, tasks = (parse_count(options[n], least=1) for n in ("mincpus", "ntasks-per-node"))
        options |= {"cpus-per-task": str(cpus // tasks)} if cpus > tasks else {}
    return options


def _nodes(text: str) -> dict[str, str]:
    """As in `2:ppn=8:gpus=1` or `ash+birch`."""
    options, hosts, nodes, tasks = {}, [], 0, 0
    for chunk in text.split("+"):
        first, *properties = chunk.split(":")
        count = parse_count(first) if first.isdigit() else 1
        hosts += [] if first.isdigit() else [first]
        nodes += count
        for name, _, value in (part.partition("=") for part in properties):
            if name == "ppn":
                tasks += count * parse_count(value)
            elif name == "gpus":
                options["gpus-per-node"] = value
            else:
                _ignore(name)
    counted = {"nodes": str(nodes), "ntasks": str(tasks or ""), "nodelist": ",".join(hosts)}
    return options | {name: value for name, value in counted.items() if value}


def _ignore(what: str) -> None:
    complain("sbatch", f"{quoted(what)} in a #PBS line changes nothing here.", "warning")
