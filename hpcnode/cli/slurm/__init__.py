"""Slurm's commands, translated onto the client. Nothing outside this package knows of Slurm."""

import gc
import io
import sys
from importlib import import_module

from hpcnode.model.errors import BadInput, HpcnodeError, suggest
from hpcnode.model.text import printable, quoted
from hpcnode.version import VERSION

_MODULES = {
    **{n: n for n in ("sbatch", "srun", "squeue", "sacct", "sinfo", "scancel", "scontrol")},
    **dict.fromkeys(("sacctmgr", "sshare"), "accounts"),
}
# Programs read the second word to choose their options.
RELEASE = "22.05.8"


def main(argv: list[str]) -> int:
    """Run a line that starts with a command's name. As in Slurm, every error exits with 1."""
    name, words = argv[0] if argv else "", argv[1:]
    if name not in _MODULES:
        raise BadInput(f"{quoted(name)} is not one of the Slurm commands.", suggest(name, _MODULES))
    if words[:1] in (["--version"], ["-V"]):
        print(f"slurm {RELEASE} (hpcnode {VERSION})")
        return 0
    # Imports make many objects and no garbage, so looking for it would only slow the start.
    gc.disable()
    try:
        module = import_module(f"{__name__}.{_MODULES[name]}")
    finally:
        gc.freeze()
        gc.enable()
    if words[:1] in (["--help"], ["--usage"]):
        print(f"{module.__doc__}\n\n{module.OPTIONS.help()}".strip())
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(module.run(words) or 0)
    except HpcnodeError as error:
        complain(name, error)
        return 1


def complain(command: str, error: object, level: str = "error") -> None:
    print(f"{command}: {level}: {printable(str(error))}", file=sys.stderr)
